"""Greedy decoding in jnp."""

import functools

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jax_miops._core.batches import over_leading_axes
from jax_miops._core.implementation import (
    Implementation,
    check_implementation,
)
from jax_miops._core.mesh import run_on_mesh, spec_of
from jax_miops.ops.ctc_greedy import arguments
from jax_miops.ops.ctc_greedy.results import Decoding


def ctc_greedy_decode(
    logits: ArrayLike,
    input_lengths: ArrayLike | None = None,
    *,
    blank: int = 0,
    implementation: Implementation = "auto",
) -> Decoding:
    """The reference for `jax_miops.ctc_greedy_decode`."""
    check_implementation(implementation)
    return _decode(*arguments.parse(logits, input_lengths, blank))


@functools.partial(jax.jit, static_argnums=2)
def _decode(logits: jax.Array, lengths: jax.Array, blank: int) -> Decoding:
    body = functools.partial(best_labels, blank=blank)
    return run_on_mesh(body, spec_of(logits)[:-2], logits, lengths)


def best_labels(logits: jax.Array, lengths: jax.Array, blank: int) -> Decoding:
    def of_row(logits: jax.Array, length: jax.Array) -> Decoding:
        frames = logits.shape[0]
        is_real = jnp.arange(frames, dtype=jnp.int32) < length[0]
        has_nan = (is_real & jnp.isnan(logits).any(-1)).any()
        is_valid = (length[0] >= 0) & (length[0] <= frames) & ~has_nan
        best = logits.argmax(-1).astype(jnp.int32)
        previous = jnp.pad(best, (1, 0), constant_values=blank)[:-1]
        starts_label = is_valid & is_real & (best != blank) & (best != previous)
        # Every other frame goes to a spare place at the end.
        places = jnp.where(starts_label, starts_label.cumsum(dtype=jnp.int32) - 1, frames)
        labels = jnp.full_like(best, -1, shape=frames + 1).at[places].set(best)[:frames]
        return Decoding(labels, jnp.where(is_valid, starts_label.sum(dtype=jnp.int32), -1))

    return over_leading_axes(of_row, logits.ndim - 2)(logits, lengths)
