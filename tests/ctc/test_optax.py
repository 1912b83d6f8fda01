import jax
import numpy as np
import optax
import pytest
from harness import on_kernels, with_gradient

import jax_miops.optax
from ctc.cases import random_batch

pytestmark = [pytest.mark.parity, pytest.mark.waves]


def padded_batch(frames, width, where, dtype):
    logits, labels, _, counts = random_batch(3, frames, 9, width, dtype)
    skipped = np.arange(frames) < np.array([[0], [frames // 4], [frames // 3]])
    paddings = {
        "start": skipped,
        "middle": np.random.default_rng(0).permuted(skipped, axis=1),
        "end": skipped[:, ::-1],
    }[where]
    return (
        logits,
        paddings.astype(dtype),
        labels,
        (np.arange(width) >= counts[:, None]).astype(dtype),
    )


@pytest.mark.parametrize(
    ("frames", "width", "where", "dtype"),
    [
        (40, 9, "start", np.float64),
        (40, 9, "middle", np.float64),
        (40, 9, "end", np.float64),
        (128, 9, "middle", np.float32),
        (140, 9, "start", np.float64),
        (1100, 130, "middle", np.float32),
    ],
)
@pytest.mark.boundary
def test_padded_frames_are_skipped_wherever_they_lie(x64, frames, width, where, dtype):
    logits, *rest = padded_batch(frames, width, where, dtype)
    expected = with_gradient(lambda _, *a: optax.ctc_loss(*a))(None, 1, logits.astype(float), *rest)
    logits[rest[0] == 1] = np.nan
    actual = on_kernels(with_gradient(lambda ops, *a: ops.optax.ctc_loss(*a)), 1, logits, *rest)
    tolerance = 1e-11 if dtype == np.float64 else 4e-6
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
def test_an_infeasible_row_gives_minus_log_epsilon(transform):
    def loss(logits, epsilon):
        zeros = np.zeros((1, 2))
        return jax_miops.optax.ctc_loss(
            logits, zeros, [[1, 1]], zeros, blank_id=2, log_epsilon=epsilon
        )[0]

    value, gradient = transform(jax.value_and_grad(loss))(np.zeros((1, 2, 3)), -50.0)
    assert value == 50
    assert (gradient == 0).all()
