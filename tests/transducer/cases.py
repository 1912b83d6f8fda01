"""Inputs and calls that the transducer's tests share."""

import numpy as np
from harness import assert_close, in_float64, normal, on_kernels, with_gradient

TDT = {"durations": (0, 1, 2, 3, 4), "sigma": 0.05}


def random_batch(frames, counts, classes, durations=(), dtype=np.float32, scale=1, **_):
    """Logits, labels and both lengths. The blank is class 0."""
    frames, counts = np.int32(frames), np.int32(counts)
    shape = (len(frames), frames.max(), counts.max() + 1, classes + len(durations))
    labels = np.random.default_rng(1).integers(1, classes, (len(frames), counts.max()), np.int32)
    return normal(0, shape, dtype, scale), labels, frames, counts


def loss_and_gradient(**options):
    """A function of (ops, cotangent, *batch)."""
    return with_gradient(lambda ops, *batch: ops.transducer_loss(*batch, **options))


def assert_matches_float64(batch, atol=2e-6, **options):
    """Returns the kernels' loss and gradient."""
    cotangent = np.linspace(1, -0.5, len(batch[0]), dtype=np.float32)
    arguments = (loss_and_gradient(**options), cotangent, *batch)
    (loss, gradient), expected = on_kernels(*arguments), in_float64(*arguments)
    scale = 1e-8 if gradient.dtype == np.float64 else 1
    assert gradient.dtype == batch[0].dtype
    assert_close(loss, expected[0], ulps=16, atol=1e-5 * scale)
    assert_close(gradient, expected[1], atol=atol * scale)
    return loss, gradient
