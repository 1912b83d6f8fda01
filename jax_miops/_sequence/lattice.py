"""CTC's lattice in jnp, for the references of the loss and of alignment."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jax_miops._sequence.arguments import Batch


class Lattice(NamedTuple):
    """One row's states: a blank, then each label followed by a blank."""

    classes: jax.Array
    can_skip: jax.Array  # Whether a path may come from two states back.
    last: jax.Array  # The final blank.
    is_real: jax.Array  # For each frame.
    is_invalid: jax.Array

    @classmethod
    def of(cls, row: Batch, blank: int, apply_softmax: bool) -> "Lattice":
        (frames, class_count), (width,) = row.logits.shape, row.labels.shape
        length = row.label_lengths[0]
        is_invalid = (length < 0) | (length > width)
        is_real = row.frames
        if is_real.dtype != bool:
            is_real = jnp.arange(frames, dtype=jnp.int32) < row.frames[0]
            is_invalid |= (row.frames[0] < 0) | (row.frames[0] > frames)
        in_row = jnp.arange(width, dtype=jnp.int32) < length
        is_label = (row.labels >= 0) & (row.labels < class_count) & (row.labels != blank)
        labels = jnp.where(in_row & is_label, row.labels, blank)
        classes = jnp.append(jnp.stack([jnp.full_like(labels, blank), labels], -1), blank)
        counted = row.logits if apply_softmax else row.logits[:, classes]
        is_invalid |= (in_row & ~is_label).any() | (is_real & ~(counted < jnp.inf).all(-1)).any()
        can_skip = classes != shift(classes, 2, blank)
        return cls(classes, can_skip, 2 * length.clip(0, width), is_real, is_invalid)


def shift(states: jax.Array, distance: int, fill: float) -> jax.Array:
    return jnp.pad(states, (distance, 0), constant_values=fill)[:-distance]
