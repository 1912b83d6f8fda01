"""Inputs and checks that the CTC tests share."""

import itertools
import math

import jax.numpy as jnp
import numpy as np
from harness import assert_close, in_float64, normal, on_kernels, with_gradient

# The least frames and label width that send a few short rows down each of the GPU's paths.
VARIANTS = {"on chip": (0, 0), "short": (129, 0), "medium": (161, 64), "long": (640, 640)}


def random_batch(rows, frames, classes, width, dtype=np.float32, seed=0, scale=1):
    """The first row has full lengths, and the others random ones. The blank is 0."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(1, classes, (rows, width), np.int32)
    input_lengths = np.int32([frames, *rng.integers(frames // 2, frames + 1, rows - 1)])
    label_lengths = np.int32([width, *rng.integers(0, width + 1, rows - 1)])
    return normal(seed, (rows, frames, classes), dtype, scale), labels, input_lengths, label_lengths


def padded_for(variant, logits, labels, input_lengths=None, label_lengths=None):
    """The same batch with more padding, which holds values that no real frame or label may."""
    (*rows, frames, _), width = logits.shape, labels.shape[-1]
    more_frames, more_labels = np.maximum(np.subtract(VARIANTS[variant], (frames, width)), 0)
    batch_axes = [(0, 0)] * len(rows)
    return (
        np.pad(logits, [*batch_axes, (0, more_frames), (0, 0)], constant_values=np.nan),
        np.pad(labels, [*batch_axes, (0, more_labels)], constant_values=-7),
        np.full(rows, frames) if input_lengths is None else input_lengths,
        np.full(rows, width) if label_lengths is None else label_lengths,
    )


def loss_and_gradient(**options):
    return with_gradient(lambda ops, *batch: ops.ctc_loss(*batch, **options))


def check_against_float64(batch, atol=2e-5, **options):
    """Holds the kernels to the promised bounds, and returns the loss."""
    logits = batch[0]
    cotangent = np.linspace(1, -0.5, len(logits), dtype=np.float32)
    loss, gradient = on_kernels(loss_and_gradient(**options), cotangent, *batch)
    expected_loss, expected = in_float64(loss_and_gradient(**options), cotangent, *batch)
    precision = 1e-7 if logits.dtype == np.float64 else 1
    assert (loss.dtype, gradient.dtype) == (
        jnp.promote_types(logits.dtype, "float32"),
        logits.dtype,
    )
    np.testing.assert_allclose(
        loss, expected_loss, rtol=2e-6 * precision, atol=2e-7 * logits.shape[1] * precision
    )
    assert_close(gradient, expected, atol=atol * precision)
    return loss


def uniform_loss(frames, classes, labels):
    """The loss of all-zero logits, when no two neighbouring labels are equal."""
    ways = math.lgamma(frames + labels + 1) - math.lgamma(2 * labels + 1)
    return frames * math.log(classes) - ways + math.lgamma(frames - labels + 1)


def collapse(path, blank=0):
    return [label for label, _ in itertools.groupby(path) if label != blank]


def all_paths(frames, classes, labels, blank=0):
    paths = itertools.product(range(classes), repeat=frames)
    return [path for path in paths if collapse(path, blank) == list(labels)]
