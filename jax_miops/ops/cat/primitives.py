"""The calls of cat's kernels. src/cat has their signatures."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp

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


class _AlongAxis(Kernel):
    axis: int  # Within one example.

    @property
    def joined_axis(self) -> int:
        return self.batch_rank + self.axis

    def resized(self, shape: Shape, size: int) -> Shape:
        return (*shape[: self.joined_axis], size, *shape[self.joined_axis + 1 :])

    def call(self, target: Target, *operands: jax.Array) -> Sequence[jax.Array]:
        axis = self.joined_axis
        # The kernel needs the later axes whole, and we cannot tell yet whether they are sharded.
        may_be_split = target.devices > 1 and math.prod(operands[0].shape[axis + 1 :]) != 1
        # It also needs a copy of each part for each example, where XLA reads a part in place.
        examples = {operand.shape[: self.batch_rank] for operand in operands}
        if may_be_split or len(examples) > 1:
            return self.twin(*operands)
        return target.call(operands, self.results(*operands), {"axis": axis}, split_rank=axis)


class Join(_AlongAxis):
    target = "miops_cat"
    operands = Operands(parts=Role.BROADCAST)
    linear_in = "parts"

    def sizes(self, parts: Sequence[Shaped]) -> Shape:
        return tuple(part.shape[self.joined_axis] for part in parts)

    def results(self, *parts: Shaped) -> list[Result]:
        shape = full_shape(parts, self.batch_rank) + parts[0].shape[self.batch_rank :]
        return [Result(self.resized(shape, sum(self.sizes(parts))), parts[0].dtype)]

    def call(self, target: Target, *parts: jax.Array) -> Sequence[jax.Array]:
        if not target.is_gpu and self.suits_xla_on_a_cpu(parts):
            return self.twin(*parts)
        return super().call(target, *parts)

    def suits_xla_on_a_cpu(self, parts: Sequence[Shaped]) -> bool:
        """XLA unrolls a row of a few narrow parts, which shows while the result is in the cache.

        It is slow on types under 4 bytes.
        """
        ((shape, dtype),) = self.results(*parts)
        if len(parts) > 16 or not are_many_and_short(shape, self.joined_axis, 128):
            return False
        itemsize = jnp.dtype(dtype).itemsize
        return itemsize >= 4 and math.prod(shape) * itemsize <= 2**24

    def twin(self, *parts: jax.Array) -> list[jax.Array]:
        examples = full_shape(parts, self.batch_rank)
        return [jnp.concatenate([with_leading_axes(x, examples) for x in parts], self.joined_axis)]

    def transpose(self, cotangents: list[jax.Array], *parts: Shaped) -> list[jax.Array]:
        split = Split(axis=self.axis, sizes=self.sizes(parts), batch_rank=self.batch_rank)
        return split(*cotangents)


class Split(_AlongAxis):
    target = "miops_cat_bwd"
    operands = Operands(joined=Role.BATCHED)
    linear_in = "joined"

    sizes: Shape

    def results(self, joined: Shaped) -> list[Result]:
        return [Result(self.resized(joined.shape, size), joined.dtype) for size in self.sizes]

    def twin(self, joined: jax.Array) -> Sequence[jax.Array]:
        return jax.lax.split(joined, self.sizes, self.joined_axis)

    def transpose(self, cotangents: list[jax.Array], joined: Shaped) -> list[jax.Array]:
        return Join(axis=self.axis, batch_rank=self.batch_rank)(*cotangents)
