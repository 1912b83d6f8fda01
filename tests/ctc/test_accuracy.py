"""The promised bounds on long and awkward inputs."""

import numpy as np
import pytest
from harness import on_kernels

from ctc.cases import check_against_float64, loss_and_gradient, random_batch


def peaked(frames, classes, width, peak, noise):
    """Like a trained model's logits: mostly blank, with a spike for each label."""
    logits, labels, *lengths = random_batch(1, frames, classes, width, scale=noise)
    path = np.zeros(frames, int)
    spikes = np.random.default_rng(1).choice(frames // 2, width, replace=False)
    path[2 * np.sort(spikes)] = labels[0]
    logits[0, np.arange(frames), path] += peak
    return logits, labels, *lengths


def one_path(frames, scale):
    logits, _, *lengths = random_batch(1, frames, 5, frames, scale=scale)
    return logits, np.int32([np.arange(frames) % 4 + 1]), *lengths


CASES = {
    "normal": lambda frames, width: random_batch(1, frames, 32, width),
    "scaled": lambda frames, width: random_batch(1, frames, 32, width, scale=60),
    "peaked": lambda frames, width: peaked(frames, 32, width, peak=12, noise=2),
    "certain": lambda frames, width: peaked(frames, 32, width, peak=17, noise=0),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    ("frames", "width", "bound"),
    [
        (128, 20, 2e-5),
        pytest.param(8000, 700, 2e-5, marks=pytest.mark.slow),
        pytest.param(40000, 150, 1e-4, marks=pytest.mark.slow),
    ],
)
def test_the_bounds(case, frames, width, bound):
    check_against_float64(CASES[case](frames, width), atol=bound)


@pytest.mark.parametrize("scale", [1, 60])
def test_a_row_with_exactly_one_path(scale):
    logits, labels, *lengths = one_path(8000, scale)
    loss, gradient = on_kernels(loss_and_gradient(), 1, logits, labels, *lengths)
    scores = logits - np.logaddexp.reduce(logits.astype(float), -1, keepdims=True)
    taken = np.eye(5)[labels]
    np.testing.assert_allclose(loss, -(scores * taken).sum(), rtol=2e-6)
    np.testing.assert_allclose(gradient, np.exp(scores) - taken, atol=2e-5, rtol=0)


def test_repeated_labels_in_a_large_vocabulary_give_the_same_bits():
    logits, labels, *lengths = random_batch(2, 200, 20001, 90)
    check_against_float64((logits, labels % 3 * 9000 + 1, *lengths))
