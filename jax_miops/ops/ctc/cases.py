"""The CTC loss's part of `jax-miops check`."""

import functools
from collections.abc import Iterator
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np

from jax_miops._core.cases import FLOAT_DTYPES, WIDE_DTYPES, Case, exact_values, value_and_gradient
from jax_miops._sequence.arguments import Batch
from jax_miops._sequence.cases import LENGTHS, layer_labels, random_batch
from jax_miops.ops.ctc.arguments import LossOptions
from jax_miops.ops.ctc.op import ctc_loss, loss_of_batch


def cases(random: np.random.Generator) -> Iterator[Case]:
    targets = ["ctc", "ctc_bwd"]
    for size in LENGTHS:
        logits, labels, *lengths = random_batch(random, size)
        cotangent = 1 + np.arange(len(logits)) / 2
        inputs = [cotangent, logits, labels, *lengths]
        is_small = size != "many labels"
        yield Case(f"CTC, {size}", _ctc, inputs, targets, FLOAT_DTYPES if is_small else WIDE_DTYPES)
        if size == "few frames":
            raw = functools.partial(_ctc, apply_softmax=False)
            yield Case("CTC, no softmax", raw, inputs, targets, ["float32"])
            yield Case("CTC tangent", _tangent, inputs[1:], ["ctc", "ctc_jvp"])
        if is_small:
            inputs = [cotangent, logits, labels, random.random(logits.shape[:2]) < 0.25]
            yield Case(
                f"CTC as in optax, {size}", _with_skipped_frames, inputs, targets, WIDE_DTYPES
            )
    yield Case("CTC, many rows", _ctc, _large_batch(random), targets)


def _large_batch(random: np.random.Generator) -> list[np.ndarray]:
    """The smallest that src/ctc/large_batch.hip takes. Most of its rows are empty, to save time."""
    rows, frames, classes, width = 768, 129, 3, 64
    lengths = [np.pad(np.int32(first), (0, rows - 3)) for first in ([frames, 50, 9], [width, 7, 0])]
    labels = random.integers(1, classes, (rows, width), np.int32)
    return [np.ones(rows), exact_values(random, rows, frames, classes), labels, *lengths]


def layer(ops: ModuleType, key: jax.Array, x: jax.Array) -> jax.Array:
    return x + jnp.log(ops.ctc_loss(x, layer_labels(x)))[:, None, None] / 4


def _ctc(
    ops: ModuleType, cotangent: jax.Array, logits: jax.Array, *targets: jax.Array, **options: bool
) -> object:
    def loss(logits: jax.Array) -> jax.Array:
        return ops.ctc_loss(logits, *targets, implementation="kernel", **options)

    # The loss alone has kernels of its own.
    return loss(logits), value_and_gradient(loss, logits, cotangent)


def _tangent(ops: ModuleType, logits: jax.Array, *targets: jax.Array) -> object:
    return jax.jvp(
        lambda x: ops.ctc_loss(x, *targets, implementation="kernel"), (logits,), (logits[::-1],)
    )


def _with_skipped_frames(
    ops: ModuleType,
    cotangent: jax.Array,
    logits: jax.Array,
    labels: jax.Array,
    is_skipped: jax.Array,
) -> object:
    def loss(logits: jax.Array) -> jax.Array:
        if ops.ctc_loss is ctc_loss:  # The call that `jax_miops.optax` makes.
            counts = jnp.full((len(labels), 1), labels.shape[1], jnp.int32)
            options = LossOptions.of(blank=0, apply_softmax=True, zero_infinity=False)
            return loss_of_batch(
                Batch(logits, labels, ~is_skipped, counts), options, False, "kernel"
            )
        real_first = jnp.argsort(is_skipped, stable=True)[..., None]
        packed = jnp.take_along_axis(logits, real_first, 1)
        return ops.ctc_loss(packed, labels, (~is_skipped).sum(1))

    return value_and_gradient(loss, logits, cotangent)
