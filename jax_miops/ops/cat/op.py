"""`cat`, and its gradient."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jax_miops._core.arguments import weak_like
from jax_miops._core.forward_mode import with_forward_mode
from jax_miops._core.implementation import (
    Implementation,
    allow_xla,
    wants_reference,
)
from jax_miops._core.mesh import run_on_mesh, spec_of
from jax_miops._core.types import Shape
from jax_miops.ops.cat import arguments, reference
from jax_miops.ops.cat.primitives import Join, Split


def cat(
    arrays: Sequence[ArrayLike], axis: int | None = 0, *, implementation: Implementation = "auto"
) -> jax.Array:
    """Joins arrays along an axis, with the value and dtype of `jnp.concatenate`.

    >>> jax_miops.cat([jnp.zeros((2, 1)), jnp.ones((2, 2))], axis=-1)
    Array([[0., 1., 1.],
           [0., 1., 1.]], dtype=float32)
    """
    if wants_reference(implementation):
        return reference.cat(arrays, axis)
    if implementation == "auto" and arguments.is_one_array(arrays):
        return arguments.join_rows(arrays, axis)
    return _cat(*arguments.parse(arrays, axis), implementation)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _cat(parts: list[jax.Array], axis: int, implementation: Implementation) -> jax.Array:
    is_opaque = jnp.issubdtype(parts[0].dtype, jax.dtypes.extended)  # Such as random keys.
    dtype = parts[0].dtype if is_opaque else jnp.result_type(*parts)
    if is_opaque or jax.dtypes.itemsize_bits(dtype) < 8:
        allow_xla(implementation, f"cat's kernels copy whole bytes of numbers, and not {dtype}")
        return jnp.concatenate(parts, axis)
    filled = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    filled = [part.astype(dtype) for part in filled]
    sizes = tuple(part.shape[axis] for part in filled)
    spec = max(map(spec_of, filled), key=any)  # That of the first part that is sharded.
    kernel = Join(axis=axis, implementation=implementation)
    join = with_forward_mode(functools.partial(_join, kernel, sizes))
    return weak_like(run_on_mesh(join, spec, *filled), *parts)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _join(kernel: Join, sizes: Shape, *parts: jax.Array) -> jax.Array:
    return kernel(*parts)[0]


def _forward(kernel: Join, sizes: Shape, *parts: jax.Array) -> tuple[jax.Array, None]:
    return kernel(*parts)[0], None


def _backward(
    kernel: Join, sizes: Shape, saved: None, cotangent: jax.Array
) -> tuple[jax.Array, ...]:
    return tuple(kernel.sibling(Split, sizes=sizes)(cotangent))


_join.defvjp(_forward, _backward)
