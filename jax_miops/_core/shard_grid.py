"""Lets an elementwise kernel be split along every axis, and still know where its shard lies."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jax_miops._core.custom_call import Attributes, Target
from jax_miops._core.types import Result, Shape


class ShardGrid:
    """src/elementwise/shard.h describes the scheme. On one device the grid is a single cell."""

    def __init__(self, target: Target, shape: Shape, batch_rank: int) -> None:
        self._target, self._shape, self._batch_rank = target, shape, batch_rank
        self._is_split = target.can_split([shape]) and len(shape) > 0
        self._cells = target.most_shards(shape) if self._is_split else (1,) * len(shape)
        # What an array with one value for each example needs, to give every shard a copy.
        self.example_shape = shape[:batch_rank] + self._cells[batch_rank:]

    def per_example(self, operand: jax.Array) -> jax.Array:
        """Prepares an operand that has a scalar or a vector for each example."""
        length = operand.shape[-1] if operand.ndim > self._batch_rank else 1
        ones = (1,) * (len(self._shape) - self._batch_rank)
        spaced = operand.reshape(*self._shape[: self._batch_rank], *ones, length)
        return jnp.broadcast_to(spaced, (*self.example_shape, length))

    def call(
        self, operands: Sequence[jax.Array], results: Sequence[Result], attributes: Attributes
    ) -> list[jax.Array]:
        """Every operand and result has the array's axes and one more."""
        attributes = {**attributes, "batch_rank": self._batch_rank}
        if self._is_split:
            cells = (*self._cells, 1)
            axes = [jax.lax.broadcasted_iota(jnp.uint32, cells, i) for i in range(len(cells))]
            operands = [*operands, jnp.stack(axes, axis=-1)]
            attributes["whole_shape"] = (*self._shape, 1)
        return self._target.call(operands, results, attributes, split_rank=len(self._shape))
