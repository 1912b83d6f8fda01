"""The tangent's kernel, against the float64 reference's gradient times the direction."""

import numpy as np
import pytest
from harness import assert_same_bits, in_float64, normal, widen

from ctc import direct
from ctc.cases import loss_and_gradient, padded_for, random_batch

pytestmark = [pytest.mark.parity, pytest.mark.waves]


def tangents_of(batch, direction, **attributes):
    arrays = direct.operands(*batch)
    _, saved = direct.loss_and_saved(arrays, **attributes)
    return direct.frame_tangents(arrays, direction, saved, **attributes)


def check_tangents(batch, apply_softmax=True):
    """Holds each frame to the gradient's bound, for a direction whose entries are at most 1."""
    logits = batch[0]
    direction = np.random.default_rng(1).uniform(-1, 1, logits.shape).astype(logits.dtype)
    tangents = tangents_of(batch, direction, apply_softmax=apply_softmax)
    _, gradient = in_float64(loss_and_gradient(apply_softmax=apply_softmax), 1, *batch)
    atol = 2e-12 if logits.dtype == np.float64 else 2e-5
    np.testing.assert_allclose(tangents, (gradient * widen(direction)).sum(-1), rtol=0, atol=atol)


@pytest.mark.parametrize("apply_softmax", [True, False])
def test_every_dtype(dtype, apply_softmax):
    check_tangents(random_batch(4, 37, 7, 9, dtype), apply_softmax)


@pytest.mark.boundary
@pytest.mark.parametrize(
    ("frames", "classes", "width"),
    [(5, 2, 2), (9, 65, 3), (3, 1025, 2), (3, 9001, 2), (170, 9, 130)],
)
@pytest.mark.slow
def test_sizes_around_teams(frames, classes, width):
    check_tangents(random_batch(2, frames, classes, width))


def test_6000_frames():
    check_tangents(random_batch(1, 6000, 12, 60))


@pytest.mark.boundary
def test_invalid_rows_give_nan_and_infeasible_ones_0():
    logits, labels, _, _ = random_batch(3, 8, 5, 4)
    labels[1, 0] = 99
    batch = logits, labels, np.int32([8, 8, 3]), np.int32([4, 4, 4])
    tangents = tangents_of(batch, normal(1, logits.shape)).sum(-1)
    assert np.isfinite(tangents[0])
    np.testing.assert_array_equal(tangents[1:], [np.nan, 0])


def test_the_direction_of_padding_and_of_impossible_classes_is_ignored():
    logits, labels, frames, counts = padded_for("short", *random_batch(2, 20, 6, 3))
    logits[:, 2, 0] = logits[:, 3, labels[0, 0]] = -np.inf
    direction = normal(1, logits.shape)
    expected = tangents_of((logits, labels, frames, counts), direction)
    direction[~np.isfinite(logits)] = np.nan
    mask = np.arange(logits.shape[1]) < frames[:, None]
    assert_same_bits(tangents_of((logits, labels, mask, counts), direction), expected)
    assert np.isfinite(expected).all()
