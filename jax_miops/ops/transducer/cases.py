"""The transducer's part of `jax-miops check`."""

import functools
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_miops._core.cases import WIDE_DTYPES, Case, exact_values, value_and_gradient

_TARGETS = ["transducer", "transducer_arcs", "transducer_bwd"]
_DURATIONS = [(0, 1, 2), (0, 1, 3)]  # On a GPU, those with a gap have a kernel of their own.


def cases(random: np.random.Generator) -> Iterator[Case]:
    # More labels than a wave has lanes, and classes that leave most cells out of alignment.
    frames, counts = np.array([5, 9], np.int32), np.array([66, 3], np.int32)
    batch = [
        exact_values(random, 2, 9, 67, 29),
        random.integers(1, 29 - len(_DURATIONS[0]), (2, 66), np.int32),
        frames,
        counts,
    ]
    inputs = [np.array([1, 1.5]), *batch]
    yield Case("transducer", _loss, inputs, _TARGETS)
    for durations in _DURATIONS:
        tdt = functools.partial(_loss, durations=durations, sigma=0.0625, fastemit=0.25)
        yield Case(f"transducer with durations {durations}", tdt, inputs, _TARGETS, ["float32"])
    yield Case("transducer alignment", _align, batch, ["transducer_align"], WIDE_DTYPES)


def layer(ops: ModuleType, key: jax.Array, x: jax.Array) -> jax.Array:
    logits = x.reshape(len(x), -1, 2, x.shape[-1])
    labels = np.ones((len(x), 1), np.int32)
    best = ops.transducer_align(logits, labels).scores
    return x + jnp.log(ops.transducer_loss(logits, labels) - best)[:, None, None] / 4


def _loss(
    ops: ModuleType, cotangent: jax.Array, logits: jax.Array, *others: jax.Array, **options: Any
) -> object:
    def loss(logits: jax.Array) -> jax.Array:
        return ops.transducer_loss(logits, *others, implementation="kernel", **options)

    return value_and_gradient(loss, logits, cotangent)


def _align(ops: ModuleType, *batch: jax.Array) -> object:
    return ops.transducer_align(*batch, implementation="kernel")
