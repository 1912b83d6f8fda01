"""The calls of soft margin's kernels. src/soft_margin has their signatures."""

import itertools
import math
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp

from jax_miops._core.arguments import compute_dtype
from jax_miops._core.batches import (
    Operands,
    Role,
    are_many_and_short,
    full_shape,
    whole_axes,
    with_trailing_axes,
)
from jax_miops._core.custom_call import Attributes, Target
from jax_miops._core.primitive import Kernel
from jax_miops._core.shard_grid import ShardGrid
from jax_miops._core.types import Result, Shape, Shaped
from jax_miops.ops.soft_margin import reference
from jax_miops.ops.soft_margin.arguments import REDUCTIONS, Reduction


def _is_scattered(shape: Shape, whole: Shape) -> bool:
    """Whether an operand is broadcast over a large array in short runs, and not as a matrix."""
    if any(map(jax.export.is_symbolic_dim, whole)) or math.prod(whole) < 2**20:
        return False
    axes = [(own == size, size) for own, size in zip(shape, whole, strict=True) if size != 1]
    merged = [
        math.prod(size for _, size in alike)
        for _, alike in itertools.groupby(axes, key=lambda axis: axis[0])
    ]
    return len(merged) > 2 and merged[-1] < 64 and merged[-1] % 8 != 0


class Reducing(Kernel):
    """Here `where` is the mask if there is one."""

    reduction: Reduction

    def attributes(self, y: jax.Array, *where: jax.Array) -> Attributes:
        reduction = "sum" if self.reduction == "mean" and where else self.reduction
        attributes: dict[str, int | Shape] = {
            "reduction": REDUCTIONS.index(reduction),
            "zero_label_is_nan": 1,
        }
        for name, operand in zip(("y_axes", "where_axes"), (y, *where), strict=False):
            # The unit axis that is appended for the grid counts too, so the list is never empty.
            attributes[name] = (*whole_axes(operand.shape), operand.ndim)
        return attributes

    def over_count(self, values: jax.Array, x: jax.Array, *where: jax.Array) -> jax.Array:
        """With a mask the kernels take no mean, so each example's value is divided by its count."""
        if self.reduction != "mean" or not where:
            return values
        (mask,), axes = where, range(self.batch_rank, x.ndim)
        repeats = math.prod(x.shape[axis] for axis in axes if mask.shape[axis] == 1)
        count = mask.sum(axes, values.dtype) * jnp.asarray(1.0 * repeats, values.dtype)
        return values / jnp.maximum(count, 1)

    def shape_of(self, x: Shaped, *others: Shaped) -> Shape:
        """That of x, if each example had its own."""
        return full_shape([x, *others], self.batch_rank) + x.shape[self.batch_rank :]

    def reference_loss(self, x: jax.Array, y: jax.Array, *where: jax.Array) -> jax.Array:
        return reference.loss(self.reduction, self.batch_rank, x, y, *where)

    def sums_and_scratch(self, target: Target, grid: ShardGrid, x: jax.Array) -> list[Result]:
        cells, real = grid.example_shape, compute_dtype(x.dtype)
        room = target.module.soft_margin_partial_sums(devices=target.devices, sums=math.prod(cells))
        return [Result((*cells, 1), real), Result((*cells, room), real)]

    def over_shards(self, sums: jax.Array) -> jax.Array:
        return sums.sum(range(self.batch_rank, sums.ndim))


class Loss(Reducing):
    target = "miops_soft_margin"
    operands = Operands(x=Role.BROADCAST, y=Role.BROADCAST, where=Role.BROADCAST)

    def results(self, x: Shaped, *others: Shaped) -> list[Result]:
        shape = self.shape_of(x, *others)
        if self.reduction == "none":
            return [Result(shape, x.dtype)]
        return [Result(shape[: self.batch_rank], compute_dtype(x.dtype))]

    def suits_xla(self, target: Target, x: Shaped, *broadcast: Shaped) -> bool:
        """A GPU gives each example's sum a block, and finds a scattered label in many steps."""
        if self.shape_of(x, *broadcast) != x.shape:  # Examples share x, which XLA reads in place.
            return True
        most_elements = 16384 if target.is_gpu else 1
        if self.reduction != "none" and are_many_and_short(x.shape, self.batch_rank, most_elements):
            return True
        return target.is_gpu and any(_is_scattered(each.shape, x.shape) for each in broadcast)

    def call(self, target: Target, x: jax.Array, *others: jax.Array) -> list[jax.Array]:
        x = jnp.broadcast_to(x, self.shape_of(x, *others))
        grid = ShardGrid(target, x.shape, self.batch_rank)
        operands, attributes = [each[..., None] for each in (x, *others)], self.attributes(*others)
        if self.reduction == "none":
            (losses,) = grid.call(operands, [Result((*x.shape, 1), x.dtype)], attributes)
            return [losses[..., 0]]
        sums, _ = grid.call(operands, self.sums_and_scratch(target, grid, x), attributes)
        return [self.over_count(self.over_shards(sums), x, *others[1:])]

    def twin(self, x: jax.Array, *others: jax.Array) -> list[jax.Array]:
        return [self.reference_loss(jnp.broadcast_to(x, self.shape_of(x, *others)), *others)]

    def tangents(
        self,
        operands: Sequence[jax.Array],
        results: Sequence[jax.Array],
        directions: Mapping[int, jax.Array],
    ) -> Sequence[jax.Array]:
        """Under `grad` of `jvp`, the loss's own derivative is still a first one."""
        if list(directions) != [0]:  # The labels move too.
            return super().tangents(operands, results, directions)
        x, y, *where = operands
        direction = jnp.broadcast_to(directions[0], self.shape_of(*operands))
        return self.sibling(Gradient).transpose([direction], x, y, results[0], *where)


class Gradient(Reducing):
    target = "miops_soft_margin_bwd"
    operands = Operands(
        x=Role.BROADCAST, y=Role.BROADCAST, cotangent=Role.BATCHED, where=Role.BROADCAST
    )
    linear_in = ("cotangent",)

    def results(self, x: Shaped, *others: Shaped) -> list[Result]:
        return [Result(self.shape_of(x, *others), x.dtype)]

    def suits_xla(
        self, target: Target, x: Shaped, y: Shaped, cotangent: Shaped, *where: Shaped
    ) -> bool:
        return self.shape_of(x, y, *where) != x.shape  # Examples share x, which XLA reads in place.

    def call(
        self, target: Target, x: jax.Array, y: jax.Array, cotangent: jax.Array, *where: jax.Array
    ) -> Sequence[jax.Array]:
        x = jnp.broadcast_to(x, self.shape_of(x, y, *where))
        cotangent = self.over_count(cotangent, x, *where)
        if self.shape_of(x, cotangent) != x.shape:  # As in a Jacobian: one x, and many cotangents.
            real = compute_dtype(x.dtype)
            factor = with_trailing_axes(cotangent, x.ndim)
            gradient = self._times_slope(factor, x.astype(real), y.astype(real), *where)
            return [self._weighted(gradient, *where).astype(x.dtype)]
        grid = ShardGrid(target, x.shape, self.batch_rank)
        is_reduced = self.reduction != "none"
        cotangent = grid.per_example(cotangent) if is_reduced else cotangent[..., None]
        operands = [x[..., None], y[..., None], cotangent, *(mask[..., None] for mask in where)]
        results = [Result((*x.shape, 1), x.dtype)]
        (gradient,) = grid.call(operands, results, self.attributes(y, *where))
        return [gradient[..., 0]]

    def twin(
        self, x: jax.Array, y: jax.Array, cotangent: jax.Array, *where: jax.Array
    ) -> Sequence[jax.Array]:
        x = jnp.broadcast_to(x, self.shape_of(x, cotangent))
        _, pull_back = jax.vjp(lambda x: self.reference_loss(x, y, *where), x)
        return pull_back(cotangent)

    def transpose(
        self,
        cotangents: list[jax.Array],
        x: jax.Array,
        y: jax.Array,
        cotangent: Shaped,
        *where: jax.Array,
    ) -> list[jax.Array]:
        """The loss's tangent: its gradient times the direction, reduced as the loss is."""
        (direction,) = cotangents
        if self.reduction == "none":
            return self(x, y, direction, *where)
        terms = self._weighted(self._times_slope(direction, x, y, *where), *where)
        return [self.over_count(terms.sum(range(self.batch_rank, x.ndim)), x, *where)]

    def _times_slope(
        self, factor: jax.Array, x: jax.Array, y: jax.Array, *where: jax.Array
    ) -> jax.Array:
        """Each element's own derivative from the kernel, times `factor`, not yet rounded."""
        real = compute_dtype(x.dtype)
        ones = jnp.ones_like(x, real, self.shape_of(x, y, *where)[: self.batch_rank])
        (slope,) = self.sibling(Gradient, reduction="sum")(x, y, ones, *where)
        product = slope.astype(real) * factor.astype(real)
        return jnp.where(where[0], product, 0) if where else product

    def _weighted(self, terms: jax.Array, *where: jax.Array) -> jax.Array:
        count = math.prod(terms.shape[self.batch_rank :])
        return terms / (1.0 * count) if self.reduction == "mean" and not where else terms
