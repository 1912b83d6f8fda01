"""Dropout masks, drawn by a kernel and packed into bytes."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jax_miops._arguments.common import over_leading_axes
from jax_miops._arguments.dropout import GENERATORS, Draws
from jax_miops._custom_call import Attribute, Result, Shape, ShardGrid
from jax_miops._primitive import define_primitive
from jax_miops.reference._dropout import keep_mask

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
        ways = math.gcd(shape[axis], devices)
        if ways > _MOST_WAYS:
            ways = math.gcd(ways, _MOST_WAYS)
        bits = math.gcd(shape[axis] // ways, 8)
        if bits < 8 and devices == 1:
            return cls(shape, (-(-math.prod(shape) // 8),), 8)
        return cls(shape, (*shape[:axis], shape[axis] // bits), bits)

    def pack(self, keep: jax.Array) -> jax.Array:
        padding = math.prod(self.byte_shape) * self.bits_per_byte - keep.size
        if padding != 0:
            keep = jnp.pad(keep.reshape(-1), (0, padding))
        bits = keep.reshape(*self.byte_shape, self.bits_per_byte).astype(jnp.uint8)
        return (bits << self._positions()).sum(-1, dtype=jnp.uint8)

    def unpack(self, packed: jax.Array) -> jax.Array:
        keep = packed[..., None] >> self._positions() & 1 != 0
        if keep.size != math.prod(self.mask_shape):
            keep = jax.lax.slice(keep.reshape(-1), [0], [math.prod(self.mask_shape)])
        return keep.reshape(self.mask_shape)

    def _positions(self) -> jax.Array:
        shape = (*self.byte_shape, self.bits_per_byte)
        return jax.lax.broadcasted_iota(jnp.uint8, shape, len(shape) - 1)


def mask(draws: Draws, shape: Shape, is_backward: bool = False) -> jax.Array:
    if not draws.has_kernel:
        return keep_mask(draws, shape)
    # The XORWOW kernel's threads are 16,384 elements apart, so it writes a byte for each.
    packing = Packing(shape, shape, 1) if draws.generator == "xorwow" else Packing.of(shape)
    return packing.unpack(_bind(_backward_p if is_backward else _forward_p, draws, packing))


def draw(draws: Draws, packing: Packing) -> jax.Array:
    if draws.has_kernel and draws.generator != "xorwow":
        return _bind(_forward_p, draws, packing)
    return packing.pack(mask(draws, packing.mask_shape))


def params_of(draws: Draws) -> dict[str, Any]:
    return {"generator": draws.generator, "uniform_bits": draws.uniform_bits}


def attributes_of(generator: str, uniform_bits: int) -> dict[str, Attribute]:
    return {"generator": GENERATORS.index(generator), "uniform_bits": uniform_bits}


def _bind(primitive: Any, draws: Draws, packing: Packing) -> jax.Array:
    return primitive(draws.key, draws.cutoff, packing=packing, **params_of(draws))[0]


def _results(key: Any, cutoff: Any, *, packing: Packing, **_: Any) -> list[Result]:
    return [Result(cutoff.shape + packing.byte_shape, jnp.uint8)]


def _twin(*operands: jax.Array, packing: Packing, batch_rank: int, **params: Any) -> Any:
    def of_example(key: jax.Array, cutoff: jax.Array) -> jax.Array:
        return packing.pack(keep_mask(Draws(key, cutoff, **params), packing.mask_shape))

    return [over_leading_axes(of_example, batch_rank)(*operands)]


def _define(target: str) -> Any:
    def kernel(
        *operands: jax.Array, packing: Packing, batch_rank: int, devices: int, **params: Any
    ) -> list[jax.Array]:
        ((shape, dtype),) = _results(*operands, packing=packing)
        grid = ShardGrid(shape, batch_rank, devices)
        attributes = {**attributes_of(**params), "bits_per_byte": packing.bits_per_byte}
        scalars = [grid.per_example(operand) for operand in operands]
        return [grid.call(target, scalars, [Result((*shape, 1), dtype)], attributes)[0][..., 0]]

    return define_primitive(target, results=_results, kernel=kernel, twin=_twin)


_forward_p = _define("miops_dropout_mask")
_backward_p = _define("miops_dropout_mask_bwd")
