"""Dropout in jnp."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jax_miops._core.arguments import as_flag, weak_like
from jax_miops._core.implementation import (
    Implementation,
    check_implementation,
)
from jax_miops._core.mesh import run_on_mesh, run_with_out_sharding, spec_of
from jax_miops._core.types import Shape
from jax_miops.ops.dropout import arguments
from jax_miops.ops.dropout.arguments import Draws, Generator, OutSharding
from jax_miops.ops.dropout.generators import philox_mask, xorwow_mask


def dropout(
    key: ArrayLike,
    x: ArrayLike,
    rate: ArrayLike,
    *,
    broadcast_dims: Sequence[int] = (),
    generator: Generator = "philox",
    fuse: bool = False,
    implementation: Implementation = "auto",
) -> jax.Array:
    """The reference for `jax_miops.dropout`. Here `fuse` changes nothing."""
    as_flag("fuse", fuse)
    check_implementation(implementation)
    return _dropout(*arguments.parse(key, x, rate, broadcast_dims, generator))


def dropout_mask(
    key: ArrayLike,
    shape: Sequence[int],
    rate: ArrayLike,
    *,
    generator: Generator = "philox",
    out_sharding: OutSharding = None,
) -> jax.Array:
    """The reference for `jax_miops.dropout_mask`."""
    return _dropout_mask(*arguments.parse_for_mask(key, shape, rate, generator, out_sharding))


def masked_dropout(x: ArrayLike, mask: ArrayLike, rate: ArrayLike) -> jax.Array:
    """The reference for `jax_miops.masked_dropout`."""
    return _masked_dropout(*arguments.parse_with_mask(x, mask, rate))


def keep_mask(draws: Draws, shape: Shape) -> jax.Array:
    if draws.generator == "philox":
        return philox_mask(draws.key, draws.cutoff, shape)
    if draws.generator == "xorwow":
        return xorwow_mask(draws.key, draws.cutoff, shape)
    key = jax.random.wrap_key_data(draws.key, impl=draws.other_impl or "threefry2x32")
    return jax.random.bernoulli(key, draws.cutoff, shape)


def scale_what_is_kept(x: jax.Array, keep: jax.Array, scale: jax.Array) -> jax.Array:
    """It drops and then scales, so a bad rate's NaN scale reaches every element."""
    kept = jnp.where(keep, x, 0)
    return (kept.astype(scale.dtype) * scale).astype(x.dtype)


@functools.partial(jax.jit, static_argnums=3)
def _dropout(x: jax.Array, draws: Draws, scale: jax.Array, mask_shape: Shape) -> jax.Array:
    def body(x: jax.Array, draws: Draws, scale: jax.Array) -> jax.Array:
        return scale_what_is_kept(x, keep_mask(draws, mask_shape), scale)

    return weak_like(run_on_mesh(body, spec_of(x), x, draws, scale), x)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _dropout_mask(draws: Draws, shape: Shape, out_sharding: OutSharding) -> jax.Array:
    return run_with_out_sharding(lambda draws: keep_mask(draws, shape), out_sharding, draws)


@jax.jit
def _masked_dropout(x: jax.Array, keep: jax.Array, scale: jax.Array) -> jax.Array:
    return weak_like(run_on_mesh(scale_what_is_kept, spec_of(x), x, keep, scale), x)
