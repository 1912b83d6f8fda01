"""The call of beam search's kernel. src/ctc_beam/signature.cc has its signature."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
from jax.core import ShapedArray

from jax_miops._core.batches import Operands, Role
from jax_miops._core.custom_call import Target
from jax_miops._core.primitive import Kernel
from jax_miops._core.types import Result, Shaped
from jax_miops._sequence.operands import own_axes
from jax_miops.ops.ctc_beam import reference
from jax_miops.ops.ctc_beam.arguments import Options
from jax_miops.ops.ctc_beam.batch import result_types
from jax_miops.ops.ctc_beam.state import HYPOTHESIS_WORDS
from jax_miops.ops.ctc_beam.tables import LAYOUT

_STATE = 3  # Its place among the results.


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
    returned: tuple[int, ...] = (0, 1, 2, _STATE)

    def results(self, weights: Shaped, *others: Shaped) -> list[Result]:
        results = result_types(weights, self.options)
        return [results[i] for i in self.returned]

    def simplified(self, used: Sequence[bool], literals: Mapping[str, float]) -> Kernel:
        return dataclasses.replace(self, returned=tuple(itertools.compress(self.returned, used)))

    def has_work(self, first_operand: ShapedArray, first_result: ShapedArray) -> bool:
        return first_operand.size != 0  # The first result that is used may be empty labels.

    def call(self, target: Target, *operands: jax.Array) -> list[jax.Array]:
        weights, logits, *_ = operands
        rows, (frames, classes), options = weights.shape[:-1], logits.shape[-2:], self.options
        sizes = {"frames": frames, "classes": classes, "beam_size": options.slots}
        token_sizes = sizes | {
            "beam_size": options.beam_for_tokens,
            "real_bytes": weights.dtype.itemsize,
            "has_phrases": options.has_phrases,
        }
        scratch_words = [
            target.module.ctc_beam_link_words(**sizes),
            target.module.ctc_beam_token_words(**token_sizes),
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
        types = result_types(weights, options)
        if _STATE not in self.returned:  # Its labels are most of what a search writes.
            types[_STATE] = Result((*rows, options.slots, HYPOTHESIS_WORDS), jnp.int32)
        results = target.call(operands, types + scratch, attributes, len(rows))
        return [results[i] for i in self.returned]

    def twin(self, *operands: jax.Array) -> Sequence[jax.Array]:
        results = reference.search_on_host(self.options, *operands)
        return [results[i] for i in self.returned]
