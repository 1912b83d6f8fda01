"""From frames to labels. These need no kernel, so the package exports them as they are."""

import functools
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_miops._arguments import common
from jax_miops._arguments import ctc as arguments
from jax_miops._mesh import run_on_mesh, spec_of


class Decoding(NamedTuple):
    labels: jax.Array  # Packed left and padded with -1.
    lengths: jax.Array


class Span(NamedTuple):
    label: int
    start: int
    end: int  # Exclusive.
    score: float  # The mean probability of its frames.


def ctc_greedy_decode(
    logits: ArrayLike, input_lengths: ArrayLike | None = None, *, blank: int = 0
) -> Decoding:
    """Takes each frame's best class, merges repeats and removes blanks.

    Returns:
      `[*batch, T]` labels and their `[*batch]` lengths. Under `jit`, a row whose input length is
      out of range gets length -1.

    >>> jax_miops.ctc_greedy_decode(jax.nn.one_hot(jnp.array([2, 2, 0, 2, 1]), 3))
    Decoding(labels=Array([ 2,  2,  1, -1, -1], dtype=int32), lengths=Array(3, dtype=int32))
    """
    scores, blank = arguments.parse_logits(logits, blank)
    *rows, frames, _ = scores.shape
    lengths = arguments.parse_lengths("input_lengths", input_lengths, tuple(rows), frames)
    return _greedy_decode(scores, lengths, blank)


@functools.partial(jax.jit, static_argnums=2)
def _greedy_decode(logits: jax.Array, lengths: jax.Array, blank: int) -> Decoding:
    def of_row(logits: jax.Array, length: jax.Array) -> Decoding:
        best, frames = logits.argmax(-1).astype(jnp.int32), logits.shape[0]
        is_valid = (length[0] >= 0) & (length[0] <= frames)
        starts = (best != blank) & (best != jnp.pad(best, (1, 0), constant_values=blank)[:-1])
        starts &= is_valid & (jnp.arange(frames, dtype=jnp.int32) < length[0])
        places = jnp.where(starts, starts.cumsum(dtype=jnp.int32) - 1, frames)
        labels = jnp.full_like(best, -1).at[places].set(best, mode="drop")
        return Decoding(labels, jnp.where(is_valid, starts.sum(dtype=jnp.int32), -1))

    body = common.over_leading_axes(of_row, logits.ndim - 2)
    return run_on_mesh(body, spec_of(logits)[:-2], logits, lengths)


def ctc_spans(path: ArrayLike, log_probs: ArrayLike, *, blank: int = 0) -> list[Span]:
    """The frames of each label in one row of an alignment. This runs on the host.

    >>> jax_miops.ctc_spans([0, 7, 7, 0, 3, -1], [0, 0, 0, 0, 0, 0])
    [Span(label=7, start=1, end=3, score=1.0), Span(label=3, start=4, end=5, score=1.0)]
    """
    classes, scores = common.as_array("path", path), common.as_array("log_probs", log_probs)
    if common.is_traced(classes) or common.is_traced(scores):
        raise TypeError("path and log_probs must be concrete, got a tracer: call this outside jit")
    if classes.ndim != 1 or scores.shape != classes.shape:
        raise ValueError(
            f"path and log_probs must both have shape [T], got {classes.shape} and {scores.shape}"
        )
    if classes.size and not jnp.issubdtype(classes.dtype, jnp.integer):
        raise TypeError(f"path must hold integers, got {classes.dtype}")
    if common.as_integer("blank", blank) < 0:
        raise ValueError(f"blank must be the class itself here, such as C - 1, got {blank}")
    probabilities = np.exp(np.asarray(scores, np.float64))
    spans, start = [], 0
    for label, run in itertools.groupby(classes.tolist()):
        end = start + len(list(run))
        if label not in (blank, -1):
            spans.append(Span(label, start, end, float(probabilities[start:end].mean())))
        start = end
    return spans
