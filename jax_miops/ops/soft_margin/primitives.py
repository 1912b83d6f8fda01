"""The calls of soft margin's kernels. src/soft_margin has their signatures."""

import itertools
import math
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp

from jax_miops._core.arguments import compute_dtype
from jax_miops._core.batches import Operands, Role, are_many_and_short, full_shape, whole_axes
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


class _Reducing(Kernel):
    """Here `where` is the mask if there is one. With a mask the kernels take no mean."""

    reduction: Reduction

    def attributes(self, y: jax.Array, *where: jax.Array) -> Attributes:
        attributes: dict[str, int | Shape] = {"reduction": REDUCTIONS.index(self.reduction)}
        for name, operand in zip(("y_axes", "where_axes"), (y, *where), strict=False):
            # The unit axis that is appended for the grid counts too, so the list is never empty.
            attributes[name] = (*whole_axes(operand.shape), operand.ndim)
        return attributes

    def shape_of(self, x: Shaped, *others: Shaped) -> Shape:
        """That of x, if each example had its own."""
        return full_shape([x, *others], self.batch_rank) + x.shape[self.batch_rank :]

    def suits_xla(self, target: Target, x: Shaped, *broadcast: Shaped) -> bool:
        """A GPU gives each example's sum a block, and finds a scattered label in many steps."""
        most_elements = 16384 if target.is_gpu else 1
        if self.reduction != "none" and are_many_and_short(x.shape, self.batch_rank, most_elements):
            return True
        return target.is_gpu and any(_is_scattered(each.shape, x.shape) for each in broadcast)

    def reference_loss(self, x: jax.Array, y: jax.Array, *where: jax.Array) -> jax.Array:
        return reference.loss(self.reduction, self.batch_rank, x, y, *where)

    def sums_and_scratch(self, target: Target, grid: ShardGrid, x: jax.Array) -> list[Result]:
        cells, real = grid.example_shape, compute_dtype(x.dtype)
        room = target.module.soft_margin_partial_sums(devices=target.devices, sums=math.prod(cells))
        return [Result((*cells, 1), real), Result((*cells, room), real)]

    def over_shards(self, sums: jax.Array) -> jax.Array:
        return sums.sum(range(self.batch_rank, sums.ndim))


class Loss(_Reducing):
    target = "miops_soft_margin"
    operands = Operands(x=Role.BROADCAST, y=Role.BROADCAST, where=Role.BROADCAST)

    def results(self, x: Shaped, *others: Shaped) -> list[Result]:
        shape = self.shape_of(x, *others)
        if self.reduction == "none":
            return [Result(shape, x.dtype)]
        return [Result(shape[: self.batch_rank], compute_dtype(x.dtype))]

    def call(self, target: Target, x: jax.Array, *others: jax.Array) -> list[jax.Array]:
        if self.shape_of(x, *others) != x.shape:  # Examples share x, which XLA reads in place.
            return self.twin(x, *others)
        if self.suits_xla(target, x, *others):
            return self.twin(x, *others)
        grid = ShardGrid(target, x.shape, self.batch_rank)
        operands, attributes = [each[..., None] for each in (x, *others)], self.attributes(*others)
        if self.reduction == "none":
            (losses,) = grid.call(operands, [Result((*x.shape, 1), x.dtype)], attributes)
            return [losses[..., 0]]
        sums, _ = grid.call(operands, self.sums_and_scratch(target, grid, x), attributes)
        return [self.over_shards(sums)]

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
        gradient = Gradient(reduction=self.reduction, batch_rank=self.batch_rank)
        return gradient.transpose([direction], x, y, results[0], *where)


class Gradient(_Reducing):
    target = "miops_soft_margin_bwd"
    operands = Operands(
        x=Role.BROADCAST, y=Role.BROADCAST, cotangent=Role.BATCHED, where=Role.BROADCAST
    )
    linear_in = "cotangent"

    def results(self, x: Shaped, *others: Shaped) -> list[Result]:
        return [Result(self.shape_of(x, *others), x.dtype)]

    def call(
        self, target: Target, x: jax.Array, y: jax.Array, cotangent: jax.Array, *where: jax.Array
    ) -> Sequence[jax.Array]:
        if self.shape_of(x, y, *where) != x.shape:
            return self.twin(x, y, cotangent, *where)
        if self.shape_of(x, cotangent) != x.shape:  # As in a Jacobian: one x, and many cotangents.
            real = compute_dtype(x.dtype)
            cotangent = cotangent.reshape(cotangent.shape + (1,) * (x.ndim - cotangent.ndim))
            gradient = self._times_slope(cotangent, x.astype(real), y.astype(real), *where)
            return [self._weighted(gradient).astype(x.dtype)]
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
        terms = self._weighted(self._times_slope(direction, x, y, *where))
        return [terms.sum(range(self.batch_rank, x.ndim))]

    def _times_slope(
        self, factor: jax.Array, x: jax.Array, y: jax.Array, *where: jax.Array
    ) -> jax.Array:
        """Each element's own derivative from the kernel, times `factor`, not yet rounded."""
        real = compute_dtype(x.dtype)
        ones = jnp.ones_like(x, real, self.shape_of(x, y, *where)[: self.batch_rank])
        (slope,) = Gradient(reduction="sum", batch_rank=self.batch_rank)(x, y, ones, *where)
        product = slope.astype(real) * factor.astype(real)
        return jnp.where(where[0], product, 0) if where else product

    def _weighted(self, terms: jax.Array) -> jax.Array:
        count = math.prod(terms.shape[self.batch_rank :])
        return terms / (1.0 * count) if self.reduction == "mean" else terms


class LossAndGradient(_Reducing):
    """The gradient kernel, which adds up the losses of a sum or a mean on its way."""

    target = Gradient.target
    operands = Gradient.operands

    def alone(self, result: int) -> Kernel:
        return (Loss, Gradient)[result](reduction=self.reduction, batch_rank=self.batch_rank)

    def results(self, *operands: Shaped) -> list[Result]:
        return [*self.alone(0).results(*operands), *self.alone(1).results(*operands)]

    def call(
        self, target: Target, x: jax.Array, y: jax.Array, cotangent: jax.Array, *where: jax.Array
    ) -> list[jax.Array]:
        if self.shape_of(x, cotangent) != x.shape:  # Examples share x, which XLA reads in place.
            return self.twin(x, y, cotangent, *where)
        if self.suits_xla(target, x, y, *where):
            return self.twin(x, y, cotangent, *where)
        grid = ShardGrid(target, x.shape, self.batch_rank)
        masks = [mask[..., None] for mask in where]
        gradient, sums, _ = grid.call(
            [x[..., None], y[..., None], grid.per_example(cotangent), *masks],
            [Result((*x.shape, 1), x.dtype), *self.sums_and_scratch(target, grid, x)],
            self.attributes(y, *where),
        )
        return [self.over_shards(sums), gradient[..., 0]]

    def twin(
        self, x: jax.Array, y: jax.Array, cotangent: jax.Array, *where: jax.Array
    ) -> list[jax.Array]:
        x = jnp.broadcast_to(x, self.shape_of(x, cotangent))
        loss, pull_back = jax.vjp(lambda x: self.reference_loss(x, y, *where), x)
        return [loss, *pull_back(cotangent)]
