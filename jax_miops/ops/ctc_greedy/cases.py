"""Greedy decoding's part of `jax-miops check`."""

from collections.abc import Iterator
from types import ModuleType

import jax
import numpy as np

from jax_miops._core.cases import Case
from jax_miops._sequence.cases import random_batch, with_clear_winners


def cases(random: np.random.Generator) -> Iterator[Case]:
    logits, _, frames, _ = random_batch(random, "few labels")
    yield Case("CTC greedy decoding", _decode, [logits, frames], ["ctc_greedy"])


def layer(ops: ModuleType, key: jax.Array, x: jax.Array) -> jax.Array:
    labels = ops.ctc_greedy_decode(with_clear_winners(key, x)).labels
    return x + labels[..., None].astype(x.dtype) / 16


def _decode(ops: ModuleType, logits: jax.Array, frames: jax.Array) -> object:
    return ops.ctc_greedy_decode(logits, frames, implementation="kernel")
