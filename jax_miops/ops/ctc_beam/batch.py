"""From checked arguments to a search's operands, and from its results to `Hypotheses`."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jax_miops._core.arguments import compute_dtype
from jax_miops._core.mesh import run_on_mesh, spec_of
from jax_miops._core.types import Result, Shaped
from jax_miops.ops.ctc_beam import default_beam
from jax_miops.ops.ctc_beam.arguments import THRESHOLD_FOR_RULES, Inputs, Options
from jax_miops.ops.ctc_beam.results import Hypotheses
from jax_miops.ops.ctc_beam.state import HYPOTHESIS_WORDS

# A class that is a phrase's whole bonus behind can still win, if the model prefers it by this much.
_BONUS_MARGIN = 2.0
# With more weight, a word's score jumps further when it closes or leaves the model's words.
_WEIGHT_THAT_THRESHOLD_SUITS = 0.75


def result_types(weights: Shaped, options: Options) -> list[Result]:
    """Of the lengths, the labels, the three scores and the state."""
    rows = weights.shape[:-1]
    return [
        Result((*rows, options.nbest), jnp.int32),
        Result((*rows, options.nbest, options.max_labels), jnp.int32),
        Result((*rows, options.nbest, 3), weights.dtype),
        Result((*rows, options.slots, HYPOTHESIS_WORDS + options.max_labels), jnp.int32),
    ]


def run(search: Callable[..., Sequence[jax.Array]], inputs: Inputs, options: Options) -> Hypotheses:
    """Under `jit`, calls `search(weights, logits, lengths, state, *tables)`."""

    def body(inputs: Inputs) -> Hypotheses:
        rows, real = inputs.logits.shape[:-2], compute_dtype(inputs.logits.dtype)
        lm_weight, word_bonus, unknown_score, threshold = (w.astype(real) for w in inputs.weights)
        penalty = lm_weight * unknown_score if options.model else 0
        if options.model:
            threshold *= jnp.maximum(1, lm_weight / _WEIGHT_THAT_THRESHOLD_SUITS)
        threshold = _widened(threshold, penalty, inputs.largest_bonus)
        scalars = [lm_weight, word_bonus, unknown_score, threshold]
        if options.has_beam_sizes:
            in_effect = lm_weight if options.model else jnp.zeros_like(lm_weight)
            scalars.append(default_beam.for_weight(in_effect))
        weights, state = jnp.broadcast_to(jnp.stack(scalars), (*rows, len(scalars))), inputs.state
        if state is None:  # All zeros starts a search.
            state = jnp.zeros_like(inputs.lengths, shape=(*rows, 1, HYPOTHESIS_WORDS))
        lengths, labels, scores, state = search(
            weights, inputs.logits, inputs.lengths, state.view(jnp.int32), *inputs.tables
        )
        state = state.view(options.state_dtype)
        return Hypotheses(labels, lengths, scores[..., 0], scores[..., 1], scores[..., 2], state)

    inputs = jax.lax.stop_gradient(inputs)
    return run_on_mesh(body, spec_of(jnp.asarray(inputs.logits))[:-2], inputs)


def _widened(
    threshold: ArrayLike, penalty: ArrayLike, largest_bonus: jax.Array | None
) -> jax.Array:
    """Keeps a hypothesis until it has had its bonus, or its rivals their penalty."""
    needed = jnp.nan_to_num(jnp.abs(penalty))  # A weight of 0 times -inf costs nothing.
    if largest_bonus is not None:
        needed = jnp.maximum(needed, largest_bonus + _BONUS_MARGIN)
    widened = jnp.maximum(threshold, jnp.minimum(needed, THRESHOLD_FOR_RULES))
    return jnp.where(jnp.less(threshold, 0), threshold, widened)  # An invalid one stays so.
