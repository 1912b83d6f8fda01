"""The calls of the transducer's kernels. src/transducer/signature.cc has their signatures."""

import functools
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp

from jax_miops._core.arguments import compute_dtype
from jax_miops._core.batches import Operands, Role, over_leading_axes
from jax_miops._core.custom_call import Attributes, Target
from jax_miops._core.primitive import Kernel
from jax_miops._core.types import Result, Shape, Shaped
from jax_miops.ops.transducer import cells, lattice
from jax_miops.ops.transducer.arguments import Options, Transcripts

_LENGTHS = Operands(input_lengths=Role.BATCHED, label_lengths=Role.BATCHED)
_CELLS = Operands(logits=Role.BATCHED, labels=Role.BATCHED, **_LENGTHS)
_CELL_AXES = (-3, -2, -1)


class _OfCells(Kernel):
    options: Options

    def attributes(self, **others: float) -> Attributes:
        return {
            "blank": self.options.blank,
            "apply_softmax": self.options.apply_softmax,
            "duration_count": len(self.options.durations),
            **others,
        }


class Arcs(_OfCells):
    """Gives each cell's arcs, and its softmax for the gradient kernel."""

    target = "miops_transducer_arcs"
    operands = _CELLS

    def results(self, logits: Shaped, *transcripts: Shaped) -> list[Result]:
        sizes = cells.FIRST_DURATION + len(self.options.durations), 2
        return [Result((*logits.shape[:-1], size), compute_dtype(logits.dtype)) for size in sizes]

    def call(self, target: Target, *operands: jax.Array) -> list[jax.Array]:
        attributes = self.attributes(sigma=self.options.sigma)
        return target.call(operands, self.results(*operands), attributes, operands[0].ndim - 3)

    def twin(self, logits: jax.Array, *transcripts: jax.Array) -> list[jax.Array]:
        return [cells.arcs_of(logits, Transcripts(*transcripts), self.options)]

    def tangents(
        self,
        operands: Sequence[jax.Array],
        results: Sequence[jax.Array],
        directions: Mapping[int, jax.Array],
    ) -> Sequence[jax.Array]:
        """FastEmit scales every derivative of a label's score, and so these too."""
        (tangent,) = super().tangents(operands, results, directions)
        is_label = (
            jax.lax.broadcasted_iota(jnp.int32, tangent.shape, tangent.ndim - 1) == cells.LABEL
        )
        return [jnp.where(is_label, tangent * (1 + self.options.fastemit), tangent)]


class Gradient(_OfCells):
    target = "miops_transducer_bwd"
    operands = Operands(
        **_CELLS, softmaxes=Role.BATCHED, occupancy=Role.BATCHED, cotangent=Role.BATCHED
    )
    linear_in = ("cotangent",)

    def results(self, logits: Shaped, *others: Shaped) -> list[Result]:
        return [Result(logits.shape, logits.dtype)]

    def call(self, target: Target, *operands: jax.Array) -> list[jax.Array]:
        *others, cotangent = operands
        attributes = self.attributes(fastemit=self.options.fastemit)
        results = self.results(*operands)
        return target.call([*others, cotangent[..., None]], results, attributes, cotangent.ndim)

    def twin(self, logits: jax.Array, *others: jax.Array) -> list[jax.Array]:
        *transcripts, _, occupancy, cotangent = others
        checked = Transcripts(*transcripts)
        return [cells.gradient_of(logits, checked, occupancy, cotangent, self.options)]

    def transpose(self, directions: list[jax.Array], *operands: jax.Array) -> list[jax.Array]:
        """A row's tangent is its gradient, in full precision, times the direction."""
        logits, labels, *lengths, softmaxes, occupancy, _ = operands
        real = occupancy.dtype
        ones = jnp.ones_like(lengths[0][..., 0], real)
        (gradient,) = self(logits.astype(real), labels, *lengths, softmaxes, occupancy, ones)
        direction = jnp.where(cells.real_cells(logits, *lengths), directions[0].astype(real), 0)
        return [(gradient * direction).sum(_CELL_AXES)]


class _OfArcs(Kernel):
    operands = Operands(arcs=Role.BATCHED, **_LENGTHS)

    options: Options

    def attributes(self, **others: float) -> Attributes:
        return {"durations": self.options.durations, **others} if self.options.durations else others

    def first_results(self, arcs: Shaped) -> list[Result]:
        """The loss, the totals and the betas."""
        rows = arcs.shape[:-3]
        return [Result((*rows, 1), arcs.dtype), _doubles(rows), _doubles(arcs.shape[:-1])]


class Loss(_OfArcs):
    target = "miops_transducer"

    saves: bool = False  # Whether to return the occupancy, after the loss.

    def results(self, arcs: Shaped, *lengths: Shaped) -> list[Result]:
        loss = Result(arcs.shape[:-3], arcs.dtype)
        return [loss, Result(arcs.shape, arcs.dtype)] if self.saves else [loss]

    def call(self, target: Target, arcs: jax.Array, *lengths: jax.Array) -> list[jax.Array]:
        results = self.first_results(arcs)
        if self.saves:
            results += [_doubles(arcs.shape[:-1]), Result(arcs.shape, arcs.dtype)]
        attributes = self.attributes(
            least_loss=self.options.least_loss, infeasible_loss=self.options.infeasible_loss
        )
        loss, *others = target.call([arcs, *lengths], results, attributes, arcs.ndim - 3)
        return [loss[..., 0], others[-1]] if self.saves else [loss[..., 0]]

    def twin(self, arcs: jax.Array, *lengths: jax.Array) -> list[jax.Array]:
        def of_row(arcs: jax.Array, frames: jax.Array, labels: jax.Array) -> list[jax.Array]:
            if self.saves:
                return list(lattice.loss_and_occupancy(arcs, frames, labels, self.options))
            return [lattice.loss(arcs, frames, labels, self.options)]

        return over_leading_axes(of_row, arcs.ndim - 3)(arcs, *lengths)

    def tangents(
        self,
        operands: Sequence[jax.Array],
        results: Sequence[jax.Array],
        directions: Mapping[int, jax.Array],
    ) -> Sequence[jax.Array]:
        """Under `grad` of `jvp`, the loss's own derivative is still a first one."""
        occupancy = results[1] if self.saves else self.sibling(Loss, saves=True)(*operands)[1]
        of_loss = -(occupancy * directions[0]).sum(_CELL_AXES)
        return [of_loss, *super().tangents(operands, results, directions)[1:]]


class Align(_OfArcs):
    target = "miops_transducer_align"

    def results(self, arcs: Shaped, *lengths: Shaped) -> list[Result]:
        *rows, _, columns, _ = arcs.shape
        return [Result((*rows,), arcs.dtype), Result((*rows, columns - 1), jnp.int32)]

    def call(self, target: Target, arcs: jax.Array, *lengths: jax.Array) -> list[jax.Array]:
        results = [*self.first_results(arcs), self.results(arcs)[1]]
        loss, *_, frames = target.call([arcs, *lengths], results, self.attributes(), arcs.ndim - 3)
        return [-loss[..., 0], frames]

    def twin(self, arcs: jax.Array, *lengths: jax.Array) -> list[jax.Array]:
        of_row = functools.partial(lattice.best_path, durations=self.options.durations)
        frames, scores = over_leading_axes(of_row, arcs.ndim - 3)(arcs, *lengths)
        return [scores, frames]


def _doubles(shape: Shape) -> Result:
    """Scratch, as pairs of words, since JAX may have no 64-bit types."""
    return Result((*shape, 2), jnp.uint32)
