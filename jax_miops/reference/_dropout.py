"""Dropout in jnp."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding, PartitionSpec
from jax.typing import ArrayLike

from jax_miops._arguments import common
from jax_miops._arguments import dropout as arguments
from jax_miops._arguments.dropout import Draws
from jax_miops._mesh import run_on_mesh, spec_of
from jax_miops.reference._generators import philox_mask, xorwow_mask

Shape = tuple[int, ...]
OutSharding = NamedSharding | PartitionSpec | None


def dropout(
    key: ArrayLike,
    x: ArrayLike,
    rate: ArrayLike,
    *,
    broadcast_dims: Sequence[int] = (),
    generator: str = "philox",
    fuse: bool = False,
) -> jax.Array:
    """The reference for `jax_miops.dropout`. Here `fuse` changes nothing."""
    common.as_flag("fuse", fuse)
    return _dropout(*arguments.parse(key, x, rate, broadcast_dims, generator))


def dropout_mask(
    key: ArrayLike,
    shape: Sequence[int],
    rate: ArrayLike,
    *,
    generator: str = "philox",
    out_sharding: OutSharding = None,
) -> jax.Array:
    """The reference for `jax_miops.dropout_mask`."""
    return sharded_mask(keep_mask, key, shape, rate, generator, out_sharding)


def masked_dropout(x: ArrayLike, mask: ArrayLike, rate: ArrayLike) -> jax.Array:
    """Dropout with a given mask, which must broadcast to `x`.

    This is plain jnp, which XLA fuses into its neighbours.

    >>> jax_miops.masked_dropout(jnp.ones(3), jnp.array([True, False, True]), 0.5)
    Array([2., 0., 2.], dtype=float32)
    """
    array = common.as_floats("x", x)
    scale = arguments.scale_of(arguments.parse_rate(rate), array.dtype)
    return _masked_dropout(array, arguments.parse_mask(array, mask), scale)


def keep_mask(draws: Draws, shape: Shape) -> jax.Array:
    if draws.generator == "philox":
        return philox_mask(draws.key, draws.cutoff, shape)
    if draws.generator == "xorwow":
        return xorwow_mask(draws.key, draws.cutoff, shape)
    key = draws.key
    if draws.has_kernel:
        key = jax.random.wrap_key_data(key, impl="threefry2x32")
    return jax.random.bernoulli(key, draws.cutoff, shape)


def apply_mask(x: jax.Array, keep: jax.Array, scale: jax.Array) -> jax.Array:
    return jnp.where(keep, x.astype(scale.dtype) * scale, 0).astype(x.dtype)


def sharded_mask(
    make: Callable[[Draws, Shape], jax.Array],
    key: ArrayLike,
    shape: Sequence[int],
    rate: ArrayLike,
    generator: str,
    out_sharding: OutSharding,
) -> jax.Array:
    """`dropout_mask`, around either way to make a mask."""
    draws = arguments.parse_draws(key, arguments.parse_rate(rate), generator)
    if not isinstance(out_sharding, OutSharding):
        raise TypeError(
            f"out_sharding must be a NamedSharding or a PartitionSpec, got {out_sharding!r}"
        )
    return _sharded_mask(draws, make, arguments.parse_shape(shape), out_sharding)


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def _sharded_mask(
    draws: Draws, make: Callable[..., jax.Array], shape: Shape, out: Any
) -> jax.Array:
    body = functools.partial(make, shape=shape)
    if out is None:
        return run_on_mesh(body, (), draws)
    mesh = jax.sharding.get_abstract_mesh() if isinstance(out, PartitionSpec) else out.mesh
    if mesh.empty:
        raise ValueError(f"out_sharding {out} needs a mesh: call jax.set_mesh first")
    if mesh.explicit_axes:
        return jax.sharding.auto_axes(body, axes=mesh.explicit_axes, out_sharding=out)(draws)
    return jax.lax.with_sharding_constraint(body(draws), out)


@functools.partial(jax.jit, static_argnums=3)
def _dropout(x: jax.Array, draws: Draws, scale: jax.Array, mask_shape: Shape) -> jax.Array:
    def body(x: jax.Array, draws: Draws, scale: jax.Array) -> jax.Array:
        return apply_mask(x, keep_mask(draws, mask_shape), scale)

    return run_on_mesh(body, spec_of(x), x, draws, scale)


@jax.jit
def _masked_dropout(x: jax.Array, keep: jax.Array, scale: jax.Array) -> jax.Array:
    # A bad traced rate shows as NaN everywhere, as it does in `dropout`.
    return run_on_mesh(apply_mask, spec_of(x), x, keep | jnp.isnan(scale), scale)
