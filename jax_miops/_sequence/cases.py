"""Inputs for the sequence ops' parts of `jax-miops check`."""

import jax
import jax.numpy as jnp
import numpy as np

from jax_miops._core.cases import exact_values

CLASSES = 29
# Each row's frames, and each row's labels.
LENGTHS = {
    "few frames": ([45, 38, 11], [13, 7, 0]),
    "few labels": ([131, 38], [13, 7]),
    "many labels": ([731, 301], [645, 131]),
}


def random_batch(random: np.random.Generator, size: str) -> list[np.ndarray]:
    """Logits, labels and both lengths."""
    frames, counts = (np.array(lengths, np.int32) for lengths in LENGTHS[size])
    logits = exact_values(random, len(frames), int(frames.max()), CLASSES)
    labels = random.integers(1, CLASSES, (len(frames), counts.max()), np.int32)
    return [logits, labels, frames, counts]


def layer_labels(x: jax.Array) -> np.ndarray:
    return np.tile(np.array([1, 2, 2], np.int32), (len(x), 1))


def with_clear_winners(key: jax.Array, x: jax.Array) -> jax.Array:
    """Logits whose labels no rounding can change."""
    _, frames, features = x.shape
    winners = (key[0] >> jnp.arange(frames, dtype=jnp.uint32)) % features
    return jnp.tanh(x) + 4 * jax.nn.one_hot(winners, features, dtype=x.dtype)[None]
