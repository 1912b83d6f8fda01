"""The calls of the recurrence's kernels. src/recurrent/signature.cc has their signatures."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jax_miops._core.batches import Operands, Role
from jax_miops._core.custom_call import Target
from jax_miops._core.primitive import Kernel
from jax_miops._core.types import Result, Shaped
from jax_miops.ops.recurrent import scans
from jax_miops.ops.recurrent.arguments import GATES, Options

MOST_UNITS = 1024
_MOST_POSITIONS = 2**30  # Of rows, times steps, times directions.
# The CPU's kernel needs a vector of units. XLA shares a wide product among more threads.
_WIDTHS_ON_CPU = range(4, 513)
# On a GPU they are quicker beyond this many rows, for layers up to each width. Measured on an H100.
_MOST_ROWS = {64: 8192, 256: 1024, 512: 256, MOST_UNITS: 16}
_MOST_ROWS_ON_MATRIX_CORES = {256: 3072, 512: 640, 640: 384, MOST_UNITS: 128}


def why_no_kernel(weights: Shaped) -> str | None:
    width = weights.shape[-2]
    if weights.dtype == jnp.float64:
        return "the recurrent kernels have no float64"
    if jax.export.is_symbolic_dim(width) or width > MOST_UNITS:
        return f"the recurrent kernels take at most {MOST_UNITS} units, got {width}"
    return None


class _Recurrence(Kernel):
    """Both passes' operands start with a sequence, the lengths, a carry and the weights."""

    options: Options

    def is_exact(self, weights: Shaped) -> bool:
        return self.options.needs_float32_products and weights.dtype == jnp.float32

    def suits_xla(self, target: Target, *operands: Shaped) -> bool:
        sequence, lengths, _, weights, _ = operands
        positions = math.prod(sequence.shape[:-1])
        is_too_long = not jax.export.is_symbolic_dim(positions) and positions > _MOST_POSITIONS
        if why_no_kernel(weights) or is_too_long:
            return True
        width, rows = weights.shape[-2], math.prod(lengths.shape)
        if not target.is_gpu:
            return width not in _WIDTHS_ON_CPU
        if jax.export.is_symbolic_dim(rows):
            return False
        exact = int(self.is_exact(weights))
        on_matrix_cores = target.module.recurrent_uses_matrix_cores(width=width, exact=exact)
        limits = _MOST_ROWS_ON_MATRIX_CORES if on_matrix_cores else _MOST_ROWS
        return rows / target.devices > next(n for widest, n in limits.items() if width <= widest)

    def call(self, target: Target, *operands: jax.Array) -> Sequence[jax.Array]:
        _, lengths, _, weights, _ = operands
        batch, exact = lengths.shape[:-1], int(self.is_exact(weights))
        directions, width, _ = weights.shape
        sizes = {"width": width, "directions": directions, "exact": exact}
        sizes["backward"] = int(self.target.endswith("_bwd"))
        is_split = target.can_split(each.shape for each in operands)
        shards = target.most_shards(batch) if is_split else (1,) * len(batch)
        packed = Result((*shards, target.module.recurrent_packed_words(**sizes)), jnp.uint32)
        rings = Result((*batch, target.module.recurrent_ring_words(**sizes)), jnp.uint32)
        cell = list(GATES).index(self.options.cell)
        attributes = {"cell": cell, "reverse": int(self.options.reverse), "exact": exact}
        wanted = self.results(*operands)
        results = target.call(
            operands, [*wanted[:2], packed, rings, *wanted[2:]], attributes, split_rank=len(batch)
        )
        return [*results[:2], *results[4:]]


def _for_each_step(sequence: Shaped, carry: Shaped, count: int) -> Result:
    """An array with that many values for each unit."""
    return Result((*sequence.shape[:-1], count * carry.shape[-1]), sequence.dtype)


class Forward(_Recurrence):
    target = "miops_recurrent"
    operands = Operands(
        projected=Role.BATCHED,
        lengths=Role.BATCHED,
        carry=Role.BATCHED,
        weights=Role.SHARED,
        bias=Role.SHARED,
    )

    saves: bool

    def results(
        self, projected: Shaped, lengths: Shaped, carry: Shaped, *_: Shaped
    ) -> list[Result]:
        y = _for_each_step(projected, carry, 1)
        factors = _for_each_step(projected, carry, scans.FACTORS[self.options.cell])
        return [y, Result(carry.shape, carry.dtype), *([factors, y] if self.saves else [])]

    def twin(self, *operands: jax.Array) -> Sequence[jax.Array]:
        return scans.forward(self.options, self.saves, *operands)


class Backward(_Recurrence):
    """Its twin can start from the saved factors, since `Forward`'s gives their derivatives."""

    target = "miops_recurrent_bwd"
    operands = Operands(
        dy=Role.BATCHED,
        lengths=Role.BATCHED,
        d_carry=Role.BATCHED,
        weights=Role.SHARED,
        factors=Role.BATCHED,
    )
    linear_in = ("dy", "d_carry")

    def results(self, dy: Shaped, lengths: Shaped, d_carry: Shaped, *_: Shaped) -> list[Result]:
        gates = _for_each_step(dy, d_carry, GATES[self.options.cell])
        d_product = [gates] if self.options.cell == "gru" else []
        return [gates, Result(d_carry.shape, d_carry.dtype), *d_product]

    def twin(self, *operands: jax.Array) -> Sequence[jax.Array]:
        return scans.backward(self.options, *operands)
