"""The call of greedy decoding's kernel. src/ctc_greedy/signature.cc has its signature."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jax_miops._core.batches import Operands, Role, with_leading_axes
from jax_miops._core.custom_call import Target
from jax_miops._core.primitive import Kernel
from jax_miops._core.types import Result, Shaped
from jax_miops.ops.ctc.primitives import own_axes
from jax_miops.ops.ctc_greedy import reference


class Decode(Kernel):
    target = "miops_ctc_greedy"
    operands = Operands(logits=Role.BROADCAST, lengths=Role.BATCHED)

    blank: int

    def results(self, logits: Shaped, lengths: Shaped) -> list[Result]:
        rows = lengths.shape[:-1]
        return [Result((*rows, logits.shape[-2]), jnp.int32), Result(rows, jnp.int32)]

    def call(self, target: Target, logits: jax.Array, lengths: jax.Array) -> list[jax.Array]:
        rows = lengths.shape[:-1]
        for_each_frame = Result((*rows, logits.shape[-2]), jnp.int32)
        labels, counts, _ = target.call(
            [logits, lengths],
            [for_each_frame, Result(lengths.shape, jnp.int32), for_each_frame],
            {"blank": self.blank, **own_axes("logit_axes", logits, rows)},
            split_rank=len(rows),
        )
        return [labels, counts[..., 0]]

    def twin(self, logits: jax.Array, lengths: jax.Array) -> Sequence[jax.Array]:
        logits = with_leading_axes(logits, lengths.shape[:-1])
        return reference.best_labels(logits, lengths, self.blank)
