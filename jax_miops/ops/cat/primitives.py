"""The calls of cat's kernels. src/cat has their signatures."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jax_miops._core.batches import (
    Operands,
    Role,
    are_many_and_short,
    full_shape,
    with_leading_axes,
)
from jax_miops._core.custom_call import Target
from jax_miops._core.primitive import Kernel
from jax_miops._core.types import Result, Shape, Shaped


def _is_widened_by_xla(dtype: DTypeLike) -> bool:
    """Whether XLA's CPU backend converts this type to a wider one just to copy it."""
    if dtype == jnp.bfloat16:
        return jax.__version_info__ < (0, 11, 2)
    return jnp.issubdtype(dtype, jnp.floating) and jnp.dtype(dtype).itemsize == 1


class _AlongAxis(Kernel):
    axis: int  # Within one example.

    @property
    def joined_axis(self) -> int:
        return self.batch_rank + self.axis

    def resized(self, shape: Shape, size: int) -> Shape:
        return (*shape[: self.joined_axis], size, *shape[self.joined_axis + 1 :])

    def suits_xla(self, target: Target, *operands: Shaped) -> bool:
        # The kernel needs the later axes whole, and we cannot tell yet whether they are sharded.
        return target.devices > 1 and math.prod(operands[0].shape[self.joined_axis + 1 :]) != 1

    def call(self, target: Target, *operands: jax.Array) -> Sequence[jax.Array]:
        axis, examples = self.joined_axis, full_shape(operands, self.batch_rank)
        whole = [with_leading_axes(operand, examples) for operand in operands]
        return target.call(whole, self.results(*whole), {"axis": axis}, split_rank=axis)


class Join(_AlongAxis):
    target = "miops_cat"
    operands = Operands(parts=Role.BROADCAST)
    linear_in = ("parts",)

    def sizes(self, parts: Sequence[Shaped]) -> Shape:
        return tuple(part.shape[self.joined_axis] for part in parts)

    def results(self, *parts: Shaped) -> list[Result]:
        shape = full_shape(parts, self.batch_rank) + parts[0].shape[self.batch_rank :]
        return [Result(self.resized(shape, sum(self.sizes(parts))), parts[0].dtype)]

    def suits_xla(self, target: Target, *parts: Shaped) -> bool:
        # The kernel needs a copy of a part for each example that shares it, and XLA does not.
        is_shared = len({part.shape[: self.batch_rank] for part in parts}) > 1
        is_narrow = not target.is_gpu and self.are_narrow_and_cached(parts)
        return is_shared or is_narrow or super().suits_xla(target, *parts)

    def are_narrow_and_cached(self, parts: Sequence[Shaped]) -> bool:
        """XLA unrolls a row of a few narrow parts, which shows while the result is in the cache."""
        ((shape, dtype),) = self.results(*parts)
        if len(parts) > 16 or not are_many_and_short(shape, self.joined_axis, 128):
            return False
        itemsize = jnp.dtype(dtype).itemsize
        # The kernel has loops of its own for these, which beat XLA's on small types.
        is_tiny = math.prod(shape[self.joined_axis :]) <= max(4, len(parts))
        if _is_widened_by_xla(dtype) or (is_tiny and itemsize < 4):
            return False
        return math.prod(shape) * itemsize <= 2**24

    def twin(self, *parts: jax.Array) -> list[jax.Array]:
        examples = full_shape(parts, self.batch_rank)
        return [jnp.concatenate([with_leading_axes(x, examples) for x in parts], self.joined_axis)]

    def transpose(self, cotangents: list[jax.Array], *parts: Shaped) -> list[jax.Array]:
        return self.sibling(Split, sizes=self.sizes(parts))(*cotangents)


class Split(_AlongAxis):
    target = "miops_cat_bwd"
    operands = Operands(joined=Role.BATCHED)
    linear_in = ("joined",)

    sizes: Shape

    def results(self, joined: Shaped) -> list[Result]:
        return [Result(self.resized(joined.shape, size), joined.dtype) for size in self.sizes]

    def twin(self, joined: jax.Array) -> Sequence[jax.Array]:
        return jax.lax.split(joined, self.sizes, self.joined_axis)

    def transpose(self, cotangents: list[jax.Array], joined: Shaped) -> list[jax.Array]:
        return self.sibling(Join)(*cotangents)
