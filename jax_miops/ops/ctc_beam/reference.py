"""Beam search in plain, slow Python, which JAX reaches through a callback."""

import functools
import itertools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_miops._core.batches import with_leading_axes
from jax_miops.ops.ctc_beam import arguments, batch, search
from jax_miops.ops.ctc_beam.results import Hypotheses
from jax_miops.ops.ctc_beam.scorer import Scorer, Weights
from jax_miops.ops.ctc_beam.state import Hypothesis
from jax_miops.ops.ctc_beam.tables import ModelTables, PhraseTables


def ctc_beam_search(
    logits: ArrayLike,
    input_lengths: ArrayLike | None = None,
    *,
    blank: int | None = None,
    apply_softmax: bool = True,
    beam_size: int | None = None,
    beam_threshold: ArrayLike = arguments.BEAM_THRESHOLD,
    nbest: int = 1,
    lm: ModelTables | None = None,
    lm_weight: ArrayLike = 0.5,
    word_bonus: ArrayLike = 1.5,
    unknown_score: ArrayLike | None = None,
    phrases: PhraseTables | None = None,
    max_labels: int | None = None,
    state: ArrayLike | None = None,
) -> Hypotheses:
    """The reference for `jax_miops.ctc_beam_search`."""
    weights = (lm_weight, word_bonus, unknown_score, beam_threshold)
    sizes = (beam_size, nbest)
    parsed = arguments.parse(
        logits, input_lengths, blank, apply_softmax, *sizes, weights, lm, phrases, max_labels, state
    )
    return _search(*parsed)


@functools.partial(jax.jit, static_argnums=1)
def _search(inputs: arguments.Inputs, options: arguments.Options) -> Hypotheses:
    return batch.run(functools.partial(search_on_host, options), inputs, options)


def search_on_host(
    options: arguments.Options, weights: jax.Array, logits: jax.Array, *others: jax.Array
) -> Sequence[jax.Array]:
    """Takes the kernel's operands, and gives its results."""
    logits = with_leading_axes(logits, weights.shape[:-1]).astype(weights.dtype)
    lengths, labels, scores, state = batch.result_types(weights, options)
    # A callback may run on a thread that has x64 off, so floats travel as 32-bit words.
    real = weights.dtype
    words = jax.ShapeDtypeStruct((*scores.shape, real.itemsize // 4), jnp.uint32)
    types = [jax.ShapeDtypeStruct(*lengths), jax.ShapeDtypeStruct(*labels), words]
    results = jax.pure_callback(
        functools.partial(_search_rows, options, real),
        [*types, jax.ShapeDtypeStruct(*state)],
        weights.view(jnp.uint32),
        logits.view(jnp.uint32),
        *others,
        vmap_method="sequential",
    )
    results[2] = results[2].view(real)[..., 0]
    return results


def _search_rows(
    options: arguments.Options, real: np.dtype, *operands: jax.Array
) -> list[np.ndarray]:
    weights, logits, frames, given, *tables = map(np.asarray, operands)
    weights, logits = weights.view(real), logits.view(real)
    results = [np.full(shape, -1, dtype) for shape, dtype in batch.result_types(weights, options)]
    for row in np.ndindex(weights.shape[:-1]):
        beam_size = int(weights[row][4]) if options.has_beam_sizes else options.slots
        row_weights = Weights._make([*weights[row][:4].tolist(), min(beam_size, options.slots)])
        scorer = Scorer(tables, options, row_weights)
        beam = _search_row(logits[row], frames[row].item(), given[row], scorer, options)
        _write_row(beam, scorer, *(result[row] for result in results))
    results[2] = results[2][..., None].view(np.uint32)
    return results


def _search_row(
    logits: np.ndarray, length: int, state: np.ndarray, scorer: Scorer, options: arguments.Options
) -> list[Hypothesis] | None:
    """Returns None for an invalid row."""
    order = options.model.order if options.model else 0
    used = scorer.weights.beam_size if state.any() else 1
    given = [Hypothesis.read(words, order) for words in state[:used]]
    are_numbers = not math.isnan(given[0].total) and (logits[:length] < np.inf).all()
    if not (are_numbers and 0 <= length <= len(logits) and scorer.weights.are_valid()):
        return None
    beam = [
        each._replace(labels=each.labels[: options.max_labels])
        if each.length > 0
        else each._replace(in_label=-math.inf, last=-1, text=scorer.start())
        for each in itertools.takewhile(lambda each: each.total > -math.inf, given)
    ]
    for frame in logits[:length]:
        tokens = search.Frame.of(frame, scorer, options)
        beam = search.step(beam, tokens, scorer, options)
    return beam


def _write_row(
    beam: list[Hypothesis] | None,
    scorer: Scorer,
    lengths: np.ndarray,
    labels: np.ndarray,
    scores: np.ndarray,
    state: np.ndarray,
) -> None:
    none = Hypothesis(math.nan if beam is None else -math.inf)
    for words, each in itertools.zip_longest(state, beam or [], fillvalue=none):
        Hypothesis.write(each, np.asarray(words))
    if beam is None:
        scores[:] = np.nan
        return
    lengths[:], scores[:] = 0, (-np.inf, -np.inf, 0)
    for nth, (each, score, lm_score) in enumerate(search.endings(beam, scorer)[: len(lengths)]):
        lengths[nth] = each.length
        labels[nth, : len(each.labels)] = each.labels
        with np.errstate(over="ignore"):
            scores[nth] = score, each.total, lm_score
