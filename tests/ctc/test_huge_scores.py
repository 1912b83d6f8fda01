"""Raw scores near the limits of their dtype, and of the kernels' own number type."""

import jax.numpy as jnp
import numpy as np
import pytest
from harness import on_kernels

from ctc.cases import loss_and_gradient, padded_for

pytestmark = pytest.mark.parity


def raw_loss_and_gradient(scores, variant="on chip", **options):
    batch = padded_for(variant, scores, np.int32([1]))
    return on_kernels(loss_and_gradient(apply_softmax=False, **options), 1, *batch)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64"], indirect=True)
@pytest.mark.parametrize(
    ("variant", "zero_infinity"), [("on chip", True), ("short", True), ("medium", False)]
)
def test_a_loss_that_overflows_is_infinite(dtype, variant, zero_infinity):
    scores = np.full((2, 2), jnp.finfo(dtype).min, dtype)
    loss, gradient = raw_loss_and_gradient(scores, variant, zero_infinity=zero_infinity)
    assert loss == (0 if zero_infinity else np.inf)
    assert not gradient.any()


def test_the_largest_loss_that_fits_is_finite():
    scores = np.full((1, 2), np.finfo(np.float32).min)
    loss, gradient = raw_loss_and_gradient(scores, zero_infinity=True)
    assert loss == np.finfo(np.float32).max
    np.testing.assert_allclose(gradient, [[0, -1]], atol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "within", "beyond"),
    [("float32", 1.8e8, 1.9e8), ("float64", 7.9e17, 1e18)],
    indirect=["dtype"],
)
def test_how_far_the_best_path_may_fall_below_the_largest_scores(dtype, within, beyond):
    loss, gradient = raw_loss_and_gradient(np.array([[within, 0]], dtype))
    np.testing.assert_allclose(loss, 0, atol=2e-7 + 4e-16 * within)
    np.testing.assert_allclose(gradient, [[0, -1]], atol=1e-6)
    loss, _ = raw_loss_and_gradient(np.array([[beyond, 0]], dtype))
    assert np.isnan(loss)
