"""The calls of dropout's kernels. src/dropout has their signatures.

Each kernel has a second target for the backward pass. Under one name, XLA would merge the two
calls and keep the mask alive between them.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jax_miops._core.batches import (
    Operands,
    Role,
    are_many_and_short,
    full_shape,
    over_leading_axes,
    with_leading_axes,
)
from jax_miops._core.custom_call import Attributes, Target
from jax_miops._core.implementation import (
    Implementation,
)
from jax_miops._core.primitive import Kernel
from jax_miops._core.shard_grid import ShardGrid
from jax_miops._core.types import Result, Shape, Shaped
from jax_miops.ops.dropout import reference
from jax_miops.ops.dropout.arguments import GENERATORS, Draws, Generator
from jax_miops.ops.dropout.packing import Packing


def draw_and_apply(
    x: jax.Array, draws: Draws, scale: jax.Array, is_backward: bool, implementation: Implementation
) -> jax.Array:
    kind = ApplyBackward if is_backward else Apply
    kernel = kind(
        generator=draws.generator, uniform_bits=draws.uniform_bits, implementation=implementation
    )
    return kernel(x, draws.key, draws.cutoff, scale)[0]


def draw_mask(
    draws: Draws, shape: Shape, is_backward: bool = False, implementation: Implementation = "auto"
) -> jax.Array:
    if not draws.has_kernel:
        return reference.keep_mask(draws, shape)
    # The XORWOW kernel's threads are 16,384 elements apart, so it writes a byte for each.
    packing = Packing(shape, shape, 1) if draws.generator == "xorwow" else Packing.of(shape)
    kind = MaskBackward if is_backward else Mask
    return packing.unpack(_draw_bytes(kind, draws, packing, implementation))


def draw_bits(draws: Draws, packing: Packing) -> jax.Array:
    if draws.has_kernel and draws.generator != "xorwow":
        return _draw_bytes(Mask, draws, packing)
    return packing.pack(draw_mask(draws, packing.mask_shape))


def _draw_bytes(
    kind: type["Mask"], draws: Draws, packing: Packing, implementation: Implementation = "auto"
) -> jax.Array:
    kernel = kind(
        generator=draws.generator,
        uniform_bits=draws.uniform_bits,
        packing=packing,
        implementation=implementation,
    )
    return kernel(draws.key, draws.cutoff)[0]


class _Drawing(Kernel):
    generator: Generator
    uniform_bits: int

    @property
    def attributes(self) -> Attributes:
        return {"generator": GENERATORS.index(self.generator), "uniform_bits": self.uniform_bits}

    def draws(self, key: jax.Array, cutoff: jax.Array) -> Draws:
        return Draws(key, cutoff, self.generator, self.uniform_bits)


class Apply(_Drawing):
    target = "miops_dropout"
    operands = Operands(x=Role.BROADCAST, key=Role.BATCHED, cutoff=Role.BATCHED, scale=Role.BATCHED)
    linear_in = ("x",)

    def results(self, x: Shaped, key: Shaped, cutoff: Shaped, scale: Shaped) -> list[Result]:
        return [Result(cutoff.shape + x.shape[self.batch_rank :], x.dtype)]

    def call(
        self, target: Target, x: jax.Array, key: jax.Array, cutoff: jax.Array, scale: jax.Array
    ) -> list[jax.Array]:
        if x.shape[: self.batch_rank] != cutoff.shape:
            # Examples share x, so a kernel draws their masks and XLA reads x in place.
            return self._apply(self._kernel_mask, x, key, cutoff, scale)
        grid = ShardGrid(target, x.shape, self.batch_rank)
        operands = [x[..., None], *map(grid.per_example, (key, cutoff, scale))]
        (dropped,) = grid.call(operands, [Result((*x.shape, 1), x.dtype)], self.attributes)
        return [dropped[..., 0]]

    def suits_xla(self, target: Target, x: Shaped, key: Shaped, cutoff: Shaped, _: Shaped) -> bool:
        """A GPU's kernel draws twice where a pack meets two examples."""
        if x.shape[: self.batch_rank] != cutoff.shape:
            return False
        most_elements = 7
        if self.generator == "threefry":
            most_elements = 4096 if target.is_gpu else 0
        return are_many_and_short(x.shape, self.batch_rank, most_elements)

    def twin(self, *operands: jax.Array) -> list[jax.Array]:
        return self._apply(reference.keep_mask, *operands)

    def transpose(
        self, cotangents: list[jax.Array], x: Shaped, *per_example: jax.Array
    ) -> list[jax.Array]:
        opposite = Apply if isinstance(self, ApplyBackward) else ApplyBackward
        return self.sibling(opposite)(*cotangents, *per_example)

    def _kernel_mask(self, draws: Draws, shape: Shape) -> jax.Array:
        return draw_mask(draws, shape, isinstance(self, ApplyBackward), self.implementation)

    def _apply(
        self, mask_of: Callable[[Draws, Shape], jax.Array], x: jax.Array, *per_example: jax.Array
    ) -> list[jax.Array]:
        def of_example(
            x: jax.Array, key: jax.Array, cutoff: jax.Array, scale: jax.Array
        ) -> jax.Array:
            return reference.scale_what_is_kept(x, mask_of(self.draws(key, cutoff), x.shape), scale)

        x = with_leading_axes(x, full_shape(per_example, self.batch_rank))
        return [over_leading_axes(of_example, self.batch_rank)(x, *per_example)]


class ApplyBackward(Apply):
    target = "miops_dropout_bwd"


class Mask(_Drawing):
    target = "miops_dropout_mask"
    operands = Operands(key=Role.BATCHED, cutoff=Role.BATCHED)

    packing: Packing

    def results(self, key: Shaped, cutoff: Shaped) -> list[Result]:
        return [Result(cutoff.shape + self.packing.byte_shape, jnp.uint8)]

    def call(self, target: Target, key: jax.Array, cutoff: jax.Array) -> list[jax.Array]:
        ((shape, dtype),) = self.results(key, cutoff)
        grid = ShardGrid(target, shape, self.batch_rank)
        operands = [grid.per_example(key), grid.per_example(cutoff)]
        attributes = {**self.attributes, "bits_per_byte": self.packing.bits_per_byte}
        (packed,) = grid.call(operands, [Result((*shape, 1), dtype)], attributes)
        return [packed[..., 0]]

    def twin(self, key: jax.Array, cutoff: jax.Array) -> list[jax.Array]:
        def of_example(key: jax.Array, cutoff: jax.Array) -> jax.Array:
            keep = reference.keep_mask(self.draws(key, cutoff), self.packing.mask_shape)
            return self.packing.pack(keep)

        return [over_leading_axes(of_example, self.batch_rank)(key, cutoff)]


class MaskBackward(Mask):
    target = "miops_dropout_mask_bwd"
