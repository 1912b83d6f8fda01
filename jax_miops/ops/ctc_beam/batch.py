"""From checked arguments to a search's operands, and from its results to `Hypotheses`."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from jax_miops._core.arguments import compute_dtype
from jax_miops._core.mesh import run_on_mesh, spec_of
from jax_miops._core.types import Result, Shaped
from jax_miops.ops.ctc_beam.arguments import Inputs, Options
from jax_miops.ops.ctc_beam.results import Hypotheses
from jax_miops.ops.ctc_beam.state import HYPOTHESIS_WORDS


def result_types(weights: Shaped, options: Options) -> list[Result]:
    """Of the lengths, the labels, the three scores and the state."""
    rows = weights.shape[:-1]
    return [
        Result((*rows, options.nbest), jnp.int32),
        Result((*rows, options.nbest, options.max_labels), jnp.int32),
        Result((*rows, options.nbest, 3), weights.dtype),
        Result((*rows, options.beam_size, HYPOTHESIS_WORDS + options.max_labels), jnp.int32),
    ]


def run(search: Callable[..., Sequence[jax.Array]], inputs: Inputs) -> Hypotheses:
    """Under `jit`, calls `search(weights, logits, lengths, state, *tables)`."""

    def body(inputs: Inputs) -> Hypotheses:
        rows, real = inputs.logits.shape[:-2], compute_dtype(inputs.logits.dtype)
        four = jnp.stack([weight.astype(real) for weight in inputs.weights])
        weights, state = jnp.broadcast_to(four, (*rows, 4)), inputs.state
        if state is None:  # All zeros starts a search.
            state = jnp.zeros_like(inputs.lengths, shape=(*rows, 1, HYPOTHESIS_WORDS))
        lengths, labels, scores, state = search(
            weights, inputs.logits, inputs.lengths, state, *inputs.tables
        )
        return Hypotheses(labels, lengths, scores[..., 0], scores[..., 1], scores[..., 2], state)

    inputs = jax.lax.stop_gradient(inputs)
    return run_on_mesh(body, spec_of(jnp.asarray(inputs.logits))[:-2], inputs)
