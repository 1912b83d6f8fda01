"""The call of greedy decoding's kernel. src/ctc_greedy/signature.cc has its signature."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jax_miops._core.batches import Operands, Role, are_many_and_short, with_leading_axes
from jax_miops._core.custom_call import Target
from jax_miops._core.primitive import Kernel
from jax_miops._core.types import Result, Shaped
from jax_miops._sequence.operands import own_axes
from jax_miops.ops.ctc_greedy import reference


class Decode(Kernel):
    target = "miops_ctc_greedy"
    operands = Operands(logits=Role.BROADCAST, lengths=Role.BATCHED)

    blank: int

    def results(self, logits: Shaped, lengths: Shaped) -> list[Result]:
        rows = lengths.shape[:-1]
        return [Result((*rows, logits.shape[-2]), jnp.int32), Result(rows, jnp.int32)]

    def call(self, target: Target, logits: jax.Array, lengths: jax.Array) -> Sequence[jax.Array]:
        rows = lengths.shape[:-1]
        for_each_frame = Result((*rows, logits.shape[-2]), jnp.int32)
        labels, counts, _ = target.call(
            [logits, lengths],
            [for_each_frame, Result(lengths.shape, jnp.int32), for_each_frame],
            {"blank": self.blank, **own_axes("logit_axes", logits, rows)},
            split_rank=len(rows),
        )
        return [labels, counts[..., 0]]

    def suits_xla(self, target: Target, logits: Shaped, lengths: Shaped) -> bool:
        shape = (*lengths.shape[:-1], *logits.shape[-2:])
        most_frames, most_logits = (128, 4096) if target.is_gpu else (1, 16)
        rank = len(shape) - 2
        has_few_logits = are_many_and_short(shape, rank, most_logits)
        return has_few_logits and are_many_and_short(shape[:-1], rank, most_frames)

    def twin(self, logits: jax.Array, lengths: jax.Array) -> Sequence[jax.Array]:
        logits = with_leading_axes(logits, lengths.shape[:-1])
        return reference.best_labels(logits, lengths, self.blank)
