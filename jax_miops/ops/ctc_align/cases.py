"""Alignment's part of `jax-miops check`."""

from collections.abc import Iterator
from types import ModuleType

import jax
import numpy as np

from jax_miops._core.cases import Case
from jax_miops._sequence.cases import layer_labels, random_batch


def cases(random: np.random.Generator) -> Iterator[Case]:
    for size in ("few labels", "many labels"):
        yield Case(f"CTC alignment, {size}", _align, random_batch(random, size), ["ctc_align"])


def layer(ops: ModuleType, key: jax.Array, x: jax.Array) -> jax.Array:
    # Rounding may change which of two paths is best, but hardly changes the best one's score.
    score = ops.ctc_align(x, layer_labels(x)).log_probs.mean(-1)
    return x + score[:, None, None] / 8


def _align(ops: ModuleType, *batch: jax.Array) -> object:
    return ops.ctc_align(*batch, implementation="kernel")
