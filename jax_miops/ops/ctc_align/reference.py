"""Forced alignment in jnp."""

import functools
import itertools

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jax_miops._core.arguments import compute_dtype
from jax_miops._core.batches import over_leading_axes
from jax_miops._core.implementation import (
    Implementation,
    check_implementation,
)
from jax_miops._core.mesh import run_on_mesh, spec_of
from jax_miops._sequence.arguments import Batch
from jax_miops._sequence.lattice import Lattice, shift
from jax_miops.ops.ctc_align import arguments
from jax_miops.ops.ctc_align.results import Alignment, Span


def ctc_align(
    logits: ArrayLike,
    labels: ArrayLike,
    input_lengths: ArrayLike | None = None,
    label_lengths: ArrayLike | None = None,
    *,
    blank: int = 0,
    apply_softmax: bool = True,
    implementation: Implementation = "auto",
) -> Alignment:
    """The reference for `jax_miops.ctc_align`. It adds scores in float64 only under x64."""
    check_implementation(implementation)
    parsed = arguments.parse(logits, labels, input_lengths, label_lengths, blank, apply_softmax)
    return align_batch(*parsed)


@functools.partial(jax.jit, static_argnums=(1, 2))
def align_batch(batch: Batch, blank: int, apply_softmax: bool) -> Alignment:
    def body(batch: Batch) -> Alignment:
        return best_path(batch, blank, apply_softmax)

    return run_on_mesh(body, spec_of(batch.logits)[:-2], jax.lax.stop_gradient(batch))


def best_path(batch: Batch, blank: int, apply_softmax: bool) -> Alignment:
    def of_row(row: Batch) -> Alignment:
        lattice = Lattice.of(row, blank, apply_softmax)
        logits = row.logits.astype(compute_dtype(row.logits.dtype))
        states, is_feasible = _viterbi(logits.astype(float), lattice)
        path = lattice.classes[states]
        scores = jax.nn.log_softmax(logits) if apply_softmax else logits
        log_probs = jnp.take_along_axis(scores, path[:, None], axis=-1)[:, 0]
        log_probs = jnp.where(is_feasible, log_probs, -jnp.inf)
        log_probs = jnp.where(lattice.is_invalid, jnp.nan, log_probs)
        path = jnp.where(lattice.is_real & is_feasible & ~lattice.is_invalid, path, -1)
        return Alignment(path, jnp.where(lattice.is_real, log_probs, 0))

    return over_leading_axes(of_row, batch.labels.ndim - 1)(batch)


def _viterbi(logits: jax.Array, lattice: Lattice) -> tuple[jax.Array, jax.Array]:
    """Each frame's state on the best path, and whether there is one. Ties go to the later state."""

    def advance(best: jax.Array, frame: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        scores, is_real = frame
        skipped = jnp.where(lattice.can_skip, shift(best, 2, -jnp.inf), -jnp.inf)
        sources = jnp.stack([best, shift(best, 1, -jnp.inf), skipped])
        moves = jnp.where(is_real, sources.argmax(0).astype(jnp.int8), 0)
        return jnp.where(is_real, sources.max(0) + scores[lattice.classes], best), moves

    def retreat(state: jax.Array, moves: jax.Array) -> tuple[jax.Array, jax.Array]:
        return state - moves[state].astype(state.dtype), state

    start = jnp.full_like(lattice.classes, -jnp.inf, logits.dtype).at[0].set(0)
    best, moves = jax.lax.scan(advance, start, (logits, lattice.is_real))
    endings = jnp.stack([best, shift(best, 1, -jnp.inf)])[:, lattice.last]
    end = lattice.last - endings.argmax().astype(jnp.int32)
    return jax.lax.scan(retreat, end, moves, reverse=True)[1], endings.max() > -jnp.inf


def ctc_spans(path: ArrayLike, log_probs: ArrayLike, *, blank: int = 0) -> list[Span]:
    """The reference for `jax_miops.ctc_spans`."""
    classes, probabilities = arguments.parse_path(path, log_probs, blank)
    spans, start = [], 0
    for label, run in itertools.groupby(classes.tolist()):
        end = start + len(list(run))
        if label not in (blank, -1):
            spans.append(Span(label, start, end, float(probabilities[start:end].mean())))
        start = end
    return spans
