"""`dropout` and `dropout_mask`, and dropout's gradient."""

import functools
from collections.abc import Callable, Sequence

import jax
from jax.typing import ArrayLike

from jax_miops._core.arguments import as_flag, weak_like
from jax_miops._core.forward_mode import with_forward_mode
from jax_miops._core.implementation import (
    Implementation,
    allow_xla,
    wants_reference,
)
from jax_miops._core.mesh import run_on_mesh, run_with_out_sharding, spec_of
from jax_miops._core.types import Shape
from jax_miops.ops.dropout import arguments, reference
from jax_miops.ops.dropout.arguments import Draws, Generator, OutSharding
from jax_miops.ops.dropout.masked import apply_mask
from jax_miops.ops.dropout.packing import Packing
from jax_miops.ops.dropout.primitives import draw_and_apply, draw_bits, draw_mask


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
    """Zeroes each element with probability `rate`, and scales the others by `1 / (1 - rate)`.

    Args:
      key: One JAX random key, typed or raw.
      x: The array.
      rate: A scalar in [0, 1], which may be traced.
      broadcast_dims: Axes along which the mask is shared.
      generator: `"philox"`, `"threefry"` for Flax's mask, or `"xorwow"` for MIOpen's.
      fuse: Keep one bit an element and let XLA apply it inside the neighbouring fusion. That is
        faster within a model. By default the backward pass draws the mask again from the key.
      implementation: `"kernel"`, `"xla"` for the reference, or `"auto"` for the quicker.

    >>> jax_miops.dropout(jax.random.key(0), jnp.ones(4), 0.5)
    Array([0., 2., 2., 2.], dtype=float32)
    """
    fuse = as_flag("fuse", fuse)
    if wants_reference(implementation):
        return reference.dropout(key, x, rate, broadcast_dims=broadcast_dims, generator=generator)
    array, draws, scale, mask_shape = arguments.parse(key, x, rate, broadcast_dims, generator)
    if fuse:
        allow_xla(implementation, "with fuse=True, XLA applies the mask in both passes")
    if not draws.has_kernel:
        allow_xla(
            implementation,
            "the threefry kernel needs JAX's default kind of key and settings, and a rate of at "
            "least 32 bits",
        )
    return _dropout(array, draws, scale, mask_shape, fuse, implementation)


def dropout_mask(
    key: ArrayLike,
    shape: Sequence[int],
    rate: ArrayLike,
    *,
    generator: Generator = "philox",
    out_sharding: OutSharding = None,
) -> jax.Array:
    """The elements that `dropout` keeps of an array of this shape.

    >>> jax_miops.dropout_mask(jax.random.key(0), (4,), 0.5)
    Array([False,  True,  True,  True], dtype=bool)
    """
    return _dropout_mask(*arguments.parse_for_mask(key, shape, rate, generator, out_sharding))


@functools.partial(jax.jit, static_argnums=(1, 2))
def _dropout_mask(draws: Draws, shape: Shape, out_sharding: OutSharding) -> jax.Array:
    return run_with_out_sharding(lambda draws: draw_mask(draws, shape), out_sharding, draws)


@functools.partial(jax.jit, static_argnums=(3, 4, 5))
def _dropout(
    x: jax.Array,
    draws: Draws,
    scale: jax.Array,
    mask_shape: Shape,
    fuse: bool,
    implementation: Implementation,
) -> jax.Array:
    packing = Packing.of(mask_shape)

    def redraw(x: jax.Array, draws: Draws, scale: jax.Array, is_backward: bool) -> jax.Array:
        if draws.has_kernel and draws.generator != "xorwow" and mask_shape == x.shape:
            return draw_and_apply(x, draws, scale, is_backward, implementation)
        return apply_mask(x, draw_mask(draws, mask_shape, is_backward, implementation), scale)

    def unpack(x: jax.Array, bits: jax.Array, scale: jax.Array, is_backward: bool) -> jax.Array:
        return apply_mask(x, packing.unpack(bits), scale)

    def body(x: jax.Array, draws: Draws, scale: jax.Array) -> jax.Array:
        drop = with_forward_mode(functools.partial(_drop, unpack if fuse else redraw))
        return drop(x, draw_bits(draws, packing) if fuse else draws, scale)

    return weak_like(run_on_mesh(body, spec_of(x), x, draws, scale), x)


# The mask as it is saved for the backward pass: its draws, or its bits.
_Mask = Draws | jax.Array
_Apply = Callable[..., jax.Array]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _drop(apply: _Apply, x: jax.Array, mask: _Mask, scale: jax.Array) -> jax.Array:
    """Dropout is its own transpose, so this calls `apply` on `x`, and later on the cotangent."""
    return apply(x, mask, scale, is_backward=False)


def _forward(
    apply: _Apply, x: jax.Array, mask: _Mask, scale: jax.Array
) -> tuple[jax.Array, tuple[_Mask, jax.Array]]:
    return apply(x, mask, scale, is_backward=False), (mask, scale)


def _backward(
    apply: _Apply, saved: tuple[_Mask, jax.Array], cotangent: jax.Array
) -> tuple[jax.Array, None, None]:
    return apply(cotangent, *saved, is_backward=True), None, None


_drop.defvjp(_forward, _backward)
