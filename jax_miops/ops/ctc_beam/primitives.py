"""The call of beam search's kernel. src/ctc_beam/signature.cc has its signature."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jax_miops._core.batches import Operands, Role
from jax_miops._core.custom_call import Target
from jax_miops._core.primitive import Kernel
from jax_miops._core.types import Result, Shaped
from jax_miops._sequence.operands import own_axes
from jax_miops.ops.ctc_beam import reference
from jax_miops.ops.ctc_beam.arguments import Options
from jax_miops.ops.ctc_beam.batch import result_types
from jax_miops.ops.ctc_beam.tables import LAYOUT


class Search(Kernel):
    target = "miops_ctc_beam"
    # The weights come first since they are never empty: a chunk of no frames still needs a search.
    operands = Operands(
        weights=Role.BATCHED,
        logits=Role.BROADCAST,
        lengths=Role.BATCHED,
        state=Role.BATCHED,
        tables=Role.SHARED,
    )

    options: Options

    def results(self, weights: Shaped, *others: Shaped) -> list[Result]:
        return result_types(weights, self.options)

    def call(self, target: Target, *operands: jax.Array) -> list[jax.Array]:
        weights, logits, *_ = operands
        rows, (frames, classes), options = weights.shape[:-1], logits.shape[-2:], self.options
        sizes = {"frames": frames, "classes": classes, "beam_size": options.beam_size}
        token_sizes = {"real_bytes": weights.dtype.itemsize, "has_phrases": options.has_phrases}
        scratch_words = [
            target.module.ctc_beam_link_words(**sizes),
            target.module.ctc_beam_token_words(**sizes, **token_sizes),
            target.module.ctc_beam_beam_words(**sizes),
        ]
        scratch = [Result((*rows, words), jnp.uint32) for words in scratch_words]
        attributes = {
            "blank": options.blank,
            "apply_softmax": options.apply_softmax,
            "layout": LAYOUT,
            "spells_unknown": options.spells_unknown,
            "has_phrases": options.has_phrases,
            "has_cased_phrases": options.has_cased_phrases,
            **(options.model._asdict() if options.model else {"order": 0}),
            **own_axes("logit_axes", logits, rows),
        }
        results = self.results(weights)
        return target.call(operands, results + scratch, attributes, len(rows))[: len(results)]

    def twin(self, *operands: jax.Array) -> Sequence[jax.Array]:
        return reference.search_on_host(self.options, *operands)
