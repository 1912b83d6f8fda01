"""The calls of the CTC loss's kernels. src/ctc/signature.cc has their signatures."""

import math
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp

from jax_miops._core import native
from jax_miops._core.arguments import compute_dtype
from jax_miops._core.batches import Operands, Role
from jax_miops._core.custom_call import Attributes, Layouts, Target
from jax_miops._core.primitive import Kernel
from jax_miops._core.types import Result, Shape, Shaped
from jax_miops._sequence.operands import BATCH_OPERANDS, own_axes, unshared
from jax_miops.ops.ctc import reference
from jax_miops.ops.ctc.arguments import LossOptions

_SAVED_OPERANDS = Operands(frame_stats=Role.BATCHED, row_stats=Role.BATCHED, occupancy=Role.BATCHED)
_SIZES = native.modules["cpu"]  # What is saved has the same size on every platform.


class _OfBatch(Kernel):
    options: LossOptions
    # The logits are still `[*batch, T, C]`, but were transposed from `[T, B, C]`. The call asks
    # for them in that order of memory, so that XLA moves nothing.
    time_major: bool = False

    def attributes(self, logits: Shaped, labels: Shaped) -> Attributes:
        layout = {"time_major": 1} if self.time_major else {}
        sharing = own_axes("logit_axes", logits, labels.shape[:-1])
        return {**self.options._asdict(), **layout, **sharing}

    def layouts(self, logits: Shaped, operands: Shape = (0,), results: Shape = ()) -> Layouts:
        """For a call whose arrays at these positions are like the logits."""
        if not self.time_major:
            return Layouts()
        *batch_axes, frame_axis, class_axis = range(len(logits.shape))
        order = (frame_axis, *batch_axes, class_axis)
        return Layouts(tuple((i, order) for i in operands), tuple((i, order) for i in results))

    def reference_loss(self, logits: jax.Array, *targets: jax.Array) -> jax.Array:
        return reference.loss(unshared(logits, *targets), self.options)


class Loss(_OfBatch):
    target = "miops_ctc"
    operands = BATCH_OPERANDS

    saves: bool = False  # Whether to return what the derivatives need, after the loss.

    def results(self, logits: Shaped, labels: Shaped, *lengths: Shaped) -> list[Result]:
        loss = Result(labels.shape[:-1], compute_dtype(logits.dtype))
        return [loss, *_saved_results(logits, labels)] if self.saves else [loss]

    def call(self, target: Target, *batch: jax.Array) -> list[jax.Array]:
        logits, labels, *_ = batch
        rows, real = labels.shape[:-1], compute_dtype(logits.dtype)
        frame_stats, row_stats, occupancy = _saved_results(logits, labels)
        values = target.module.ctc_scratch_values(
            rows=math.prod(rows) // target.devices,  # A shard has at least these.
            frames=logits.shape[-2],
            classes=logits.shape[-1],
            label_width=labels.shape[-1],
            real_bytes=real.itemsize,
            saves=self.saves,
        )
        scratch = Result((*rows, values, 2), occupancy.dtype)
        results = [Result((*rows, 1), real), frame_stats, row_stats, scratch]
        if self.saves:
            results.append(occupancy)
        attributes = self.attributes(logits, labels)
        arrays = target.call(batch, results, attributes, len(rows), self.layouts(logits))
        loss, saved = arrays[0][..., 0], [*arrays[1:3], *arrays[4:]]
        return [loss, *saved] if self.saves else [loss]

    def twin(self, *batch: jax.Array) -> list[jax.Array]:
        return [self.reference_loss(*batch)]

    def tangents(
        self,
        operands: Sequence[jax.Array],
        results: Sequence[jax.Array],
        directions: Mapping[int, jax.Array],
    ) -> Sequence[jax.Array]:
        """Under `grad` of `jvp`, the loss's own derivative is still a first one."""
        if not self.saves:
            results = self.sibling(Loss, saves=True)(*operands)
        tangent = self.sibling(Tangent)
        return tangent(*operands, directions[0], *results[1:])


def _saved_results(logits: Shaped, labels: Shaped) -> list[Result]:
    (*rows, label_width), frames = labels.shape, logits.shape[-2]
    # The kernels leave gaps in their floats, which `jax.debug_nans` would read if it knew the type.
    word = jnp.uint64 if compute_dtype(logits.dtype) == jnp.float64 else jnp.uint32
    return [
        Result((*rows, frames, _SIZES.ctc_frame_stats_words()), word),
        Result((*rows, _SIZES.ctc_row_stats_words()), jnp.int32),
        Result((*rows, _SIZES.ctc_slots(frames=frames), label_width), word),
    ]


# What the loss kernel saved has no derivative, so the two twins below start again from the logits.
class Gradient(_OfBatch):
    target = "miops_ctc_bwd"
    operands = Operands(**BATCH_OPERANDS, cotangent=Role.BATCHED, **_SAVED_OPERANDS)
    linear_in = ("cotangent",)

    def results(self, logits: Shaped, labels: Shaped, *others: Shaped) -> list[Result]:
        return [Result((*labels.shape[:-1], *logits.shape[-2:]), logits.dtype)]

    def call(self, target: Target, *operands: jax.Array) -> list[jax.Array]:
        *batch, cotangent, frame_stats, row_stats, occupancy = operands
        return target.call(
            [*batch, cotangent[..., None], frame_stats, row_stats, occupancy],
            self.results(*operands),
            self.attributes(*batch[:2]),
            split_rank=cotangent.ndim,
            layouts=self.layouts(batch[0], results=(0,)),
        )

    def twin(self, *operands: jax.Array) -> Sequence[jax.Array]:
        *batch, cotangent, _, _, _ = operands
        logits, *targets = unshared(*batch)
        _, pull_back = jax.vjp(lambda x: self.reference_loss(x, *targets), logits)
        return pull_back(cotangent)

    def transpose(self, directions: list[jax.Array], *operands: jax.Array) -> list[jax.Array]:
        *batch, _, frame_stats, row_stats, occupancy = operands
        tangent = self.sibling(Tangent)
        return tangent(*batch, *directions, frame_stats, row_stats, occupancy)


class Tangent(_OfBatch):
    target = "miops_ctc_jvp"
    operands = Operands(**BATCH_OPERANDS, direction=Role.BROADCAST, **_SAVED_OPERANDS)
    linear_in = ("direction",)

    def results(self, logits: Shaped, labels: Shaped, *others: Shaped) -> list[Result]:
        return [Result(labels.shape[:-1], compute_dtype(logits.dtype))]

    def call(self, target: Target, *operands: jax.Array) -> list[jax.Array]:
        logits, labels, _, _, direction, *_ = operands
        ((rows, real),) = self.results(*operands)
        (of_each_frame,) = target.call(
            operands,
            [Result((*rows, logits.shape[-2]), real)],
            {**self.attributes(logits, labels), **own_axes("direction_axes", direction, rows)},
            split_rank=len(rows),
            layouts=self.layouts(logits, operands=(0, len(BATCH_OPERANDS))),
        )
        return [of_each_frame.sum(-1)]

    def twin(self, *operands: jax.Array) -> list[jax.Array]:
        *batch, direction, _, _, _ = operands
        logits, *targets = unshared(*batch)
        direction = jnp.broadcast_to(direction, logits.shape)
        return [jax.jvp(lambda x: self.reference_loss(x, *targets), (logits,), (direction,))[1]]

    def transpose(self, cotangents: list[jax.Array], *operands: jax.Array) -> list[jax.Array]:
        *batch, _, frame_stats, row_stats, occupancy = operands
        gradient = self.sibling(Gradient)
        return gradient(*batch, *cotangents, frame_stats, row_stats, occupancy)
