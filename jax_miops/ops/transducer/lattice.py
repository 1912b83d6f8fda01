"""One row's lattice in jnp: the backward recursion, a diagonal at a time, differentiated by JAX.

    beta(T, U) = 0        beta(m) = logsumexp over arcs m -> n of score(m -> n) + beta(n)

src/transducer/lattice.h says where the arcs lead. Here node (t, u) is column u of diagonal t + u.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_miops.ops.transducer.arguments import Options
from jax_miops.ops.transducer.cells import BLANK, FIRST_DURATION, LABEL, real_cells

# Stands for log 0. A true -inf would make second derivatives NaN.
_IMPOSSIBLE = -1e30
# A row with a greater loss counts as infeasible, as in the kernels.
_GREATEST_LOSS = 1e12


class Lattice(NamedTuple):
    """The arcs out of a node are in the order that breaks ties: labels first, and short first."""

    scores: jax.Array  # [diagonal, arc, column]
    frames_read: np.ndarray  # By each arc.
    labels_written: np.ndarray
    frames: jax.Array
    labels: jax.Array
    is_invalid: jax.Array

    @classmethod
    def of(
        cls, arcs: jax.Array, frames: jax.Array, labels: jax.Array, durations: tuple[int, ...]
    ) -> "Lattice":
        """The arcs are `[T, U + 1, 2 + D]`, and each length is `[1]`."""
        most_frames, columns, _ = arcs.shape
        is_invalid = (real_cells(arcs, frames, labels) & ~(arcs < jnp.inf)).any()
        frames, labels = frames[0], labels[0]
        is_invalid |= (frames < 0) | (frames > most_frames) | (labels < 0) | (labels >= columns)
        arcs = jnp.where((arcs > _IMPOSSIBLE) & (arcs < jnp.inf), arcs, _IMPOSSIBLE)

        scores = [arcs[..., LABEL], arcs[..., BLANK]]
        moves = [(0, 1), (1, 0)]
        if durations:
            kinds = [(i, w) for w in (1, 0) for i, d in enumerate(durations) if d + w > 0]
            scores = [_add(scores[1 - w], arcs[..., FIRST_DURATION + i]) for i, w in kinds]
            moves = [(durations[i], w) for i, w in kinds]
        read, written = np.array(moves, np.int32).T

        u = jnp.arange(columns, dtype=jnp.int32)[None]
        t = jnp.arange(most_frames + columns, dtype=jnp.int32)[:, None] - u
        padded = jnp.pad(jnp.stack(scores, -1), ((0, 1), (0, 0), (0, 0)))
        skewed = padded[t.clip(0, most_frames), u].swapaxes(1, 2)
        to_t, to_u = t[:, None] + read[None, :, None], u[None] + written[None, :, None]
        is_last = (written[None, :, None] == 0) & (to_t == frames) & (to_u == labels)
        exists = (t[:, None] >= 0) & (is_last | ((to_t < frames) & (to_u <= labels)))
        return cls(
            jnp.where(exists, skewed, _IMPOSSIBLE), read, written, frames, labels, is_invalid
        )

    def sweep(self, combine: Callable[..., jax.Array]) -> tuple[jax.Array, jax.Array]:
        """Returns beta(0, 0), and each node's best arc."""
        diagonals, _, columns = self.scores.shape
        reach = self.frames_read + self.labels_written
        is_last_column = jnp.arange(columns, dtype=jnp.int32) == self.labels

        def step(
            later: jax.Array, diagonal: tuple[jax.Array, jax.Array]
        ) -> tuple[jax.Array, jax.Array]:
            """`later` holds the betas of the next few diagonals, with one more column."""
            index, scores = diagonal
            ends = [
                later[distance - 1, written:][:columns]
                for distance, written in zip(reach, self.labels_written, strict=True)
            ]
            terms = _add(scores, jnp.stack(ends))
            is_end = is_last_column & (index == self.frames + self.labels)
            beta = jnp.where(is_end, 0, combine(terms, axis=0))
            beta = jnp.pad(beta, (0, 1), constant_values=_IMPOSSIBLE)
            return jnp.concatenate([beta[None], later[:-1]]), jax.lax.argmax(terms, 0, jnp.int32)

        start = jnp.full_like(self.scores, _IMPOSSIBLE, shape=(reach.max(), columns + 1))
        indices = jnp.arange(diagonals, dtype=jnp.int32)
        betas, best_arcs = jax.lax.scan(step, start, (indices, self.scores), reverse=True)
        return betas[0, 0], best_arcs


def loss(arcs: jax.Array, frames: jax.Array, labels: jax.Array, options: Options) -> jax.Array:
    lattice = Lattice.of(arcs, frames, labels, options.durations)
    value = -lattice.sweep(jax.nn.logsumexp)[0]
    value += jax.lax.stop_gradient(jnp.maximum(options.least_loss - value, 0))
    value = jnp.where(value > _GREATEST_LOSS, options.infeasible_loss, value)
    return jnp.where(lattice.is_invalid, jnp.nan, value)


def loss_and_occupancy(
    arcs: jax.Array, frames: jax.Array, labels: jax.Array, options: Options
) -> tuple[jax.Array, jax.Array]:
    value, gradient = jax.value_and_grad(loss)(arcs, frames, labels, options)
    return value, jnp.where(jnp.isnan(value), jnp.nan, -gradient)


def best_path(
    arcs: jax.Array, frames: jax.Array, labels: jax.Array, durations: tuple[int, ...]
) -> tuple[jax.Array, jax.Array]:
    """Returns each label's frame, and the path's score."""
    lattice = Lattice.of(arcs, frames, labels, durations)
    score, best_arcs = lattice.sweep(jnp.max)
    has_path = (score >= -_GREATEST_LOSS) & ~lattice.is_invalid
    read, written = jnp.asarray(lattice.frames_read), jnp.asarray(lattice.labels_written)

    def step(node: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        t, u = node
        arc = best_arcs[t + u, u]
        goes_on = has_path & (u < lattice.labels)
        return jnp.where(goes_on, jnp.stack([t + read[arc], u + written[arc]]), node), node

    start = jnp.zeros_like(best_arcs, shape=2)
    t, u = jax.lax.scan(step, start, length=best_arcs.shape[0])[1].T
    # A label is written on the last frame that the path visits in its column.
    label_frames = jnp.full_like(u, -1, shape=arcs.shape[1]).at[u].max(t)[:-1]
    is_written = has_path & (jnp.arange(label_frames.size, dtype=jnp.int32) < lattice.labels)
    score = jnp.where(has_path, score, jnp.where(lattice.is_invalid, jnp.nan, -jnp.inf))
    return jnp.where(is_written, label_frames, -1), score


def _add(a: jax.Array, b: jax.Array) -> jax.Array:
    """Each term counts by itself, or a huge raw score would cancel an impossible one."""
    return jnp.where((a > _IMPOSSIBLE) & (b > _IMPOSSIBLE), a + b, _IMPOSSIBLE)
