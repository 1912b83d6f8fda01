"""Dropout masks, packed into bytes."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jax_miops._core.types import Shape

# A last axis is hardly ever sharded more ways than this. If it is, XLA reshards the bytes.
_MOST_WAYS = 16


class Packing(NamedTuple):
    """How a mask's elements go into bytes, in row-major order and lowest bit first."""

    mask_shape: Shape
    byte_shape: Shape
    bits_per_byte: int

    @classmethod
    def of(cls, shape: Shape) -> "Packing":
        """The densest packing in which no byte straddles two shards."""
        mesh = jax.sharding.get_abstract_mesh()
        devices = jax.device_count()
        if not mesh.empty:
            devices = math.prod(n for axis, n in mesh.shape.items() if axis not in mesh.manual_axes)
        axis = max((i for i, size in enumerate(shape) if size != 1), default=None)
        if axis is None or jax.export.is_symbolic_dim(shape[axis]) or 0 in shape:
            return cls(shape, shape, 1)
        # A byte holds neighbours along the last long axis, which may be split this many ways.
        ways = math.gcd(shape[axis], devices)
        if ways > _MOST_WAYS:
            ways = math.gcd(ways, _MOST_WAYS)
        bits = math.gcd(shape[axis] // ways, 8)
        if bits < 8 and devices == 1:  # Nothing is split, so a byte may straddle rows.
            return cls(shape, ((math.prod(shape) + 7) // 8,), 8)
        return cls(shape, (*shape[:axis], shape[axis] // bits), bits)

    def pack(self, keep: jax.Array) -> jax.Array:
        padding = math.prod(self.byte_shape) * self.bits_per_byte - keep.size
        if padding != 0:
            keep = jnp.pad(keep.reshape(-1), (0, padding))
        bits = keep.reshape(*self.byte_shape, self.bits_per_byte).astype(jnp.uint8)
        return (bits << self._positions()).sum(-1, dtype=jnp.uint8)

    def unpack(self, packed: jax.Array) -> jax.Array:
        keep = (packed[..., None] >> self._positions()) & 1 != 0
        if keep.size != math.prod(self.mask_shape):
            keep = jax.lax.slice(keep.reshape(-1), [0], [math.prod(self.mask_shape)])
        return keep.reshape(self.mask_shape)

    def _positions(self) -> jax.Array:
        shape = (*self.byte_shape, self.bits_per_byte)
        return jax.lax.broadcasted_iota(jnp.uint8, shape, len(shape) - 1)
