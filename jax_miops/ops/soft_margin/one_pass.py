"""A sum or a mean and its gradient, from one pass over x and y.

The forward pass cannot know its cotangent. So `LossAndGradient` also writes the unit gradient, for
a cotangent of 1, and in the backward pass `ScaledGradient` multiplies that by the true cotangent.
XLA drops a product with 1, and fuses any other into its consumer.

A program that never uses the loss has no pass to share, and one call of the gradient kernel is all
that it needs. Only the forward pass can tell, when JAX removes dead code, so it leaves a note for
the backward one. The unit gradient then goes unused, and XLA removes it.
"""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp

from jax_miops._core.arguments import compute_dtype
from jax_miops._core.batches import Operands, Role, with_trailing_axes
from jax_miops._core.custom_call import Target
from jax_miops._core.primitive import Kernel
from jax_miops._core.shard_grid import ShardGrid
from jax_miops._core.types import Result, Shaped
from jax_miops.ops.soft_margin.primitives import Gradient, Loss, Reducing


def _loss_is_unused(kernel: Reducing, x: Shaped) -> object:
    """The note. Calls that it cannot tell apart get the same gradients either way."""
    return "soft margin's loss is unused", kernel.reduction, x.shape, x.dtype


class UnitGradient(Reducing):
    """What is left of `LossAndGradient` without its loss."""

    target = Gradient.target
    operands = Loss.operands

    def results(self, x: Shaped, *others: Shaped) -> list[Result]:
        return [Result(self.shape_of(x, *others), x.dtype)]

    def ones(self, x: jax.Array, *others: jax.Array) -> jax.Array:
        examples = self.shape_of(x, *others)[: self.batch_rank]
        return jnp.ones_like(x, compute_dtype(x.dtype), examples)

    def call(
        self, target: Target, x: jax.Array, y: jax.Array, *where: jax.Array
    ) -> list[jax.Array]:
        target.notes.add(_loss_is_unused(self, x))
        return self.sibling(Gradient)(x, y, self.ones(x, y, *where), *where)

    def twin(self, x: jax.Array, y: jax.Array, *where: jax.Array) -> Sequence[jax.Array]:
        return self.sibling(Gradient).twin(x, y, self.ones(x, y, *where), *where)


class LossAndGradient(Reducing):
    """The gradient kernel, which adds up the losses on its way."""

    target = Gradient.target
    operands = Loss.operands

    def parts(self) -> tuple[Loss, UnitGradient]:
        return self.sibling(Loss), self.sibling(UnitGradient)

    def simplified(self, used: Sequence[bool], literals: Mapping[str, float]) -> Kernel:
        return self if all(used) else self.parts()[used.index(True)]

    def results(self, *operands: Shaped) -> list[Result]:
        return [result for part in self.parts() for result in part.results(*operands)]

    def suits_xla(self, target: Target, *operands: Shaped) -> bool:
        return self.sibling(Loss).suits_xla(target, *operands)

    def call(
        self, target: Target, x: jax.Array, y: jax.Array, *where: jax.Array
    ) -> list[jax.Array]:
        x = jnp.broadcast_to(x, self.shape_of(x, y, *where))
        # The handler takes a cotangent too.
        target = target._replace(roles=Gradient.operands.roles(3 + len(where)))
        grid = ShardGrid(target, x.shape, self.batch_rank)
        cotangent = self.over_count(self.sibling(UnitGradient).ones(x), x, *where)
        masks = [mask[..., None] for mask in where]
        gradient, sums, _ = grid.call(
            [x[..., None], y[..., None], grid.per_example(cotangent), *masks],
            [Result((*x.shape, 1), x.dtype), *self.sums_and_scratch(target, grid, x)],
            self.attributes(y, *where),
        )
        return [self.over_count(self.over_shards(sums), x, *where), gradient[..., 0]]

    def twin(self, *operands: jax.Array) -> list[jax.Array]:
        return [result for part in self.parts() for result in part.twin(*operands)]

    def tangents(
        self,
        operands: Sequence[jax.Array],
        results: Sequence[jax.Array],
        directions: Mapping[int, jax.Array],
    ) -> Sequence[jax.Array]:
        loss, gradient = self.parts()
        return [
            *loss.tangents(operands, results[:1], directions),
            *gradient.tangents(operands, results[1:], directions),
        ]


class ScaledGradient(Reducing):
    """`Gradient`, from the unit gradient where that is the quicker way."""

    target = Gradient.target
    operands = Operands(
        x=Role.BROADCAST,
        y=Role.BROADCAST,
        cotangent=Role.BATCHED,
        unit_gradient=Role.BROADCAST,
        where=Role.BROADCAST,
    )
    linear_in = ("cotangent",)

    # Rounded to float16, a unit gradient may underflow, which would defeat loss scaling.
    may_underflow: bool
    has_cotangent_of_one: bool = False

    def simplified(self, used: Sequence[bool], literals: Mapping[str, float]) -> Kernel:
        if literals.get("cotangent") == 1:
            return self.sibling(ScaledGradient, has_cotangent_of_one=True)
        return self.sibling(Gradient) if self.may_underflow else self

    def results(self, x: Shaped, *others: Shaped) -> list[Result]:
        return [Result(self.shape_of(x, *others), x.dtype)]

    def call(self, target: Target, *operands: jax.Array) -> Sequence[jax.Array]:
        x, y, cotangent, unit_gradient, *where = operands
        if self.has_cotangent_of_one:
            return [unit_gradient]
        if _loss_is_unused(self, x) in target.notes or self.may_underflow:
            return self.sibling(Gradient)(x, y, cotangent, *where)
        factor = with_trailing_axes(cotangent, x.ndim)
        scaled = _masked(unit_gradient.astype(factor.dtype) * factor, *where).astype(x.dtype)
        return [jnp.where(factor == 1, unit_gradient, scaled)]

    def twin(self, *operands: jax.Array) -> Sequence[jax.Array]:
        x, y, cotangent, _, *where = operands
        return self.sibling(Gradient).twin(x, y, cotangent, *where)

    def transpose(self, cotangents: list[jax.Array], *operands: jax.Array) -> list[jax.Array]:
        x, y, cotangent, unit_gradient, *where = operands
        if self.may_underflow:
            return self.sibling(Gradient).transpose(cotangents, x, y, cotangent, *where)
        (direction,), real = cotangents, compute_dtype(x.dtype)
        terms = _masked(unit_gradient.astype(real) * direction.astype(real), *where)
        return [terms.sum(range(self.batch_rank, x.ndim))]


def _masked(values: jax.Array, *where: jax.Array) -> jax.Array:
    return jnp.where(where[0], values, 0) if where else values
