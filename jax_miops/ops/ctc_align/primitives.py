"""The call of alignment's kernel. src/ctc_align/signature.cc has its signature."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jax_miops._core.arguments import compute_dtype
from jax_miops._core.custom_call import Target
from jax_miops._core.primitive import Kernel
from jax_miops._core.types import Result, Shaped
from jax_miops._sequence.operands import BATCH_OPERANDS, own_axes, unshared
from jax_miops.ops.ctc_align import reference


class Align(Kernel):
    target = "miops_ctc_align"
    operands = BATCH_OPERANDS

    blank: int
    apply_softmax: bool

    def results(self, logits: Shaped, labels: Shaped, *lengths: Shaped) -> list[Result]:
        shape = (*labels.shape[:-1], logits.shape[-2])
        return [Result(shape, jnp.int32), Result(shape, compute_dtype(logits.dtype))]

    def call(self, target: Target, *batch: jax.Array) -> list[jax.Array]:
        logits, labels, *_ = batch
        rows, frames, label_width = labels.shape[:-1], logits.shape[-2], labels.shape[-1]
        real_bytes = compute_dtype(logits.dtype).itemsize
        scratch_words = [
            target.module.ctc_align_softmax_words(
                frames=frames, real_bytes=real_bytes, apply_softmax=self.apply_softmax
            ),
            target.module.ctc_align_move_words(frames=frames, label_width=label_width),
            target.module.ctc_align_seam_words(frames=frames, label_width=label_width),
        ]
        scratch = [Result((*rows, words), jnp.uint32) for words in scratch_words]
        options = {"blank": self.blank, "apply_softmax": self.apply_softmax}
        path, log_probs, *_ = target.call(
            batch,
            [*self.results(*batch), *scratch],
            {**options, **own_axes("logit_axes", logits, rows)},
            split_rank=len(rows),
        )
        return [path, log_probs]

    def twin(self, *batch: jax.Array) -> Sequence[jax.Array]:
        return reference.best_path(unshared(*batch), self.blank, self.apply_softmax)
