"""Concatenation."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jax_miops._arguments import cat as arguments
from jax_miops._custom_call import Result, Shape, custom_call
from jax_miops._mesh import run_on_mesh, spec_of
from jax_miops._primitive import define_primitive


def cat(arrays: Sequence[ArrayLike], axis: int | None = 0) -> jax.Array:
    """Joins arrays along an axis, with the value and dtype of `jnp.concatenate`.

    >>> jax_miops.cat([jnp.zeros((2, 1)), jnp.ones((2, 2))], axis=-1)
    Array([[0., 1., 1.],
           [0., 1., 1.]], dtype=float32)
    """
    return _cat(*arguments.parse(arrays, axis))


@functools.partial(jax.jit, static_argnums=1)
def _cat(parts: list[jax.Array], axis: int) -> jax.Array:
    dtype = parts[0].dtype
    if not jnp.issubdtype(dtype, jax.dtypes.extended):
        dtype = jnp.result_type(*parts)
    if jnp.issubdtype(dtype, jax.dtypes.extended) or jax.dtypes.itemsize_bits(dtype) < 8:
        return jnp.concatenate(parts, axis)
    parts = [part.astype(dtype) for part in parts if part.shape[axis] != 0] or [
        parts[0].astype(dtype)
    ]
    sizes = tuple(part.shape[axis] for part in parts)
    spec = max(map(spec_of, parts), key=any)
    return run_on_mesh(functools.partial(_join, axis, sizes), spec, *parts)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _join(axis: int, sizes: Shape, *parts: jax.Array) -> jax.Array:
    return _join_p(*parts, axis=axis)[0]


_join.defvjp(
    lambda axis, sizes, *parts: (_join_p(*parts, axis=axis)[0], None),
    lambda axis, sizes, _, cotangent: tuple(_split_p(cotangent, axis=axis, sizes=sizes)),
)


def _resized(array: Any, axis: int, size: int) -> Result:
    return Result((*array.shape[:axis], size, *array.shape[axis + 1 :]), array.dtype)


def _join_results(*parts: Any, axis: int, batch_rank: int) -> list[Result]:
    axis += batch_rank
    return [_resized(parts[0], axis, sum(part.shape[axis] for part in parts))]


def _split_results(joined: Any, *, axis: int, sizes: Shape, batch_rank: int) -> list[Result]:
    return [_resized(joined, batch_rank + axis, size) for size in sizes]


def _join_twin(*parts: jax.Array, axis: int, batch_rank: int) -> list[jax.Array]:
    return [jnp.concatenate(parts, batch_rank + axis)]


def _split_twin(joined: jax.Array, *, axis: int, sizes: Shape, batch_rank: int) -> Any:
    return jax.lax.split(joined, sizes, batch_rank + axis)


def _define(target: str, results: Any, twin: Any) -> Any:
    def kernel(*operands: jax.Array, devices: int, **params: Any) -> Sequence[jax.Array]:
        axis = params["batch_rank"] + params["axis"]
        # The kernel needs the later axes whole, and we cannot tell yet whether they are sharded.
        if devices > 1 and math.prod(operands[0].shape[axis + 1 :]) != 1:
            return twin(*operands, **params)
        shapes = results(*operands, **params)
        return custom_call(
            target, operands, shapes, {"axis": axis}, split_rank=axis, devices=devices
        )

    return define_primitive(target, results=results, kernel=kernel, twin=twin)


_join_p: Any = _define("miops_cat", _join_results, _join_twin)
_split_p: Any = _define("miops_cat_bwd", _split_results, _split_twin)
