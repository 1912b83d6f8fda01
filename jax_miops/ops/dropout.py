"""Dropout. A kernel draws and applies the mask, or writes its bits for XLA to apply."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jax_miops._arguments import common
from jax_miops._arguments import dropout as arguments
from jax_miops._arguments.dropout import Draws
from jax_miops._custom_call import Result, Shape, ShardGrid
from jax_miops._mesh import run_on_mesh, spec_of
from jax_miops._primitive import define_primitive
from jax_miops.ops import dropout_bits
from jax_miops.reference._dropout import OutSharding, apply_mask, keep_mask, sharded_mask


def dropout(
    key: ArrayLike,
    x: ArrayLike,
    rate: ArrayLike,
    *,
    broadcast_dims: Sequence[int] = (),
    generator: str = "philox",
    fuse: bool = False,
) -> jax.Array:
    """Zeroes each element with probability `rate`, and scales the others by `1 / (1 - rate)`.

    Args:
      key: One JAX random key, typed or raw.
      x: The array.
      rate: A scalar in [0, 1], which may be traced.
      broadcast_dims: Axes along which the mask is shared.
      generator: `"philox"`, `"threefry"` for Flax's mask, or `"xorwow"` for MIOpen's.
      fuse: Keep one bit an element and let XLA apply it inside the neighbouring fusion. That is
        faster within a model. By default the backward pass draws the mask again from the key.

    >>> jax_miops.dropout(jax.random.key(0), jnp.ones(4), 0.5)
    Array([0., 2., 2., 2.], dtype=float32)
    """
    parsed = arguments.parse(key, x, rate, broadcast_dims, generator)
    return _dropout(*parsed, common.as_flag("fuse", fuse))


def dropout_mask(
    key: ArrayLike,
    shape: Sequence[int],
    rate: ArrayLike,
    *,
    generator: str = "philox",
    out_sharding: OutSharding = None,
) -> jax.Array:
    """The elements that `dropout` keeps of an array of this shape.

    >>> jax_miops.dropout_mask(jax.random.key(0), (4,), 0.5)
    Array([False,  True,  True,  True], dtype=bool)
    """
    return sharded_mask(dropout_bits.mask, key, shape, rate, generator, out_sharding)


def layer_dropout(
    layer: Any, next_key: Callable[[], jax.Array], x: jax.Array, rate: ArrayLike | None
) -> jax.Array:
    """What both Flax layers do in training. Like Flax's own, they take no key at rate 0 or 1."""
    rate = arguments.parse_rate(layer.rate if rate is None else rate)
    if not common.is_traced(rate) and rate in (0, 1):
        return x if rate == 0 else jnp.zeros_like(x)
    options = {name: getattr(layer, name) for name in ("broadcast_dims", "generator", "fuse")}
    return dropout(next_key(), x, rate, **options)


@functools.partial(jax.jit, static_argnums=(3, 4))
def _dropout(x: jax.Array, draws: Draws, scale: jax.Array, mask_shape: Shape, fuse: bool) -> Any:
    def redraw(is_backward: bool, x: jax.Array, draws: Draws, scale: jax.Array) -> jax.Array:
        if draws.has_kernel and draws.generator != "xorwow" and mask_shape == x.shape:
            primitive = _backward_p if is_backward else _forward_p
            return primitive(x, draws.key, draws.cutoff, scale, **dropout_bits.params_of(draws))[0]
        return apply_mask(x, dropout_bits.mask(draws, mask_shape, is_backward), scale)

    def unpack(is_backward: bool, x: jax.Array, bits: jax.Array, scale: jax.Array) -> jax.Array:
        return apply_mask(x, packing.unpack(bits), scale)

    def body(x: jax.Array, draws: Draws, scale: jax.Array) -> jax.Array:
        if fuse:
            return _self_transposed(unpack, x, dropout_bits.draw(draws, packing), scale)
        return _self_transposed(redraw, x, draws, scale)

    packing = dropout_bits.Packing.of(mask_shape)
    return run_on_mesh(body, spec_of(x), x, draws, scale)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _self_transposed(apply: Callable[..., jax.Array], x: jax.Array, mask: Any, scale: Any) -> Any:
    """Calls `apply` on `x`, and later on the cotangent. Only `mask` and `scale` are saved."""
    return apply(False, x, mask, scale)


_self_transposed.defvjp(
    lambda apply, x, *saved: (apply(False, x, *saved), saved),
    lambda apply, saved, cotangent: (apply(True, cotangent, *saved), None, None),
)


def _twin(*operands: jax.Array, batch_rank: int, **params: Any) -> list[jax.Array]:
    def of_example(x: jax.Array, key: jax.Array, cutoff: jax.Array, scale: jax.Array) -> jax.Array:
        return apply_mask(x, keep_mask(Draws(key, cutoff, **params), x.shape), scale)

    return [common.over_leading_axes(of_example, batch_rank)(*operands)]


def _define(target: str) -> Any:
    def kernel(
        x: jax.Array, *scalars: jax.Array, batch_rank: int, devices: int, **params: Any
    ) -> Any:
        grid = ShardGrid(x.shape, batch_rank, devices)
        operands = [x[..., None], *map(grid.per_example, scalars)]
        results = [Result((*x.shape, 1), x.dtype)]
        return [
            grid.call(target, operands, results, dropout_bits.attributes_of(**params))[0][..., 0]
        ]

    return define_primitive(
        target, results=lambda x, *_, **__: [Result(x.shape, x.dtype)], kernel=kernel, twin=_twin
    )


_forward_p = _define("miops_dropout")
_backward_p = _define("miops_dropout_bwd")
