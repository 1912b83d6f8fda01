"""`ctc_beam_search`."""

import functools

import jax
from jax.typing import ArrayLike

from jax_miops.ops.ctc_beam import arguments, batch
from jax_miops.ops.ctc_beam.primitives import Search
from jax_miops.ops.ctc_beam.results import Hypotheses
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
    """Finds each row's best transcripts, with an optional language model and hot words.

        scores = ctc_scores + lm_weight * lm_scores + word_bonus * words + the phrases' bonuses

    Args:
      logits: `[*batch, T, C]`.
      blank: By default the vocabulary's, or 0.
      beam_size: How many hypotheses to keep, up to 256. By default it is 32, and doubles where a
        model's `lm_weight` passes 0.5, 0.75 and 1.
      beam_threshold: Whatever lies this many nats below the best may be dropped. It grows
        to allow for a larger weight, bonus or unknown score.
      lm: A `LanguageModel`. Without one there is no word bonus.
      unknown_score: With None, a word that the model lacks costs what its spelling does. With a
        number it is the model's `<unk>`, and `lm_scores` gains that number.
      phrases: `Phrases`.
      max_labels: The width of `labels`. If no call of a stream gives it, there is always room.
      state: That of the result for the frames before these.

    Returns:
      The `nbest` best, best first. An unused entry has length 0 and score `-inf`. A row with NaN
      or `+inf` in a real frame has length -1 and NaN scores. No gradient flows.

    The best path here is two blanks, but three paths spell `[1]`:

    >>> logits = jnp.log(jnp.array([[0.6, 0.4], [0.6, 0.4]]))
    >>> best = jax_miops.ctc_beam_search(logits, nbest=2)
    >>> best.labels.tolist(), [f"{p:.2f}" for p in jnp.exp(best.scores)]
    ([[1, -1], [-1, -1]], ['0.64', '0.36'])
    """
    weights = (lm_weight, word_bonus, unknown_score, beam_threshold)
    sizes = (beam_size, nbest)
    parsed = arguments.parse(
        logits, input_lengths, blank, apply_softmax, *sizes, weights, lm, phrases, max_labels, state
    )
    return _search(*parsed)


@functools.partial(jax.jit, static_argnums=1)
def _search(inputs: arguments.Inputs, options: arguments.Options) -> Hypotheses:
    return batch.run(Search(options=options), inputs, options)
