"""The reference is the oracle, so it is checked against independent sources."""

import jax
import numpy as np
import optax
import pytest
from harness import in_float64, normal, on_kernels, vectors

from ctc.cases import all_paths, loss_and_gradient, random_batch
from jax_miops import reference


@pytest.mark.parametrize("run", [on_kernels, in_float64])
@pytest.mark.parametrize("source", ["optax", "tensorflow", "warp_ctc"])
def test_published_ctc_losses(x64, source, run):
    for case in vectors(source)["cases"]:
        rest = (np.int32(case[name]) for name in ("labels", "input_lengths", "label_lengths"))
        logits = np.array(case["logits"], dtype=float)
        loss, gradient = run(loss_and_gradient(blank=case["blank"]), 1, logits, *rest)
        np.testing.assert_allclose(loss, case["expected_loss"], **case["tolerance"])
        if case["expected_grad"] is not None:
            np.testing.assert_allclose(gradient, case["expected_grad"], **case["tolerance"])


@pytest.mark.parametrize("apply_softmax", [True, False])
@pytest.mark.parametrize("labels", [[], [1], [1, 1], [2, 1, 2], [1, 1, 2]])
def test_ctc_against_every_path(x64, labels, apply_softmax):
    logits, paths = normal(0, (5, 3), np.float64), np.array(all_paths(5, 3, labels))

    def brute_force(logits):
        scores = jax.nn.log_softmax(logits) if apply_softmax else logits
        return -jax.nn.logsumexp(scores[np.arange(5), paths].sum(-1))

    actual = in_float64(loss_and_gradient(apply_softmax=apply_softmax), 1, logits, np.int32(labels))
    for ours, exact in zip(actual, jax.jit(jax.value_and_grad(brute_force))(logits), strict=True):
        np.testing.assert_allclose(ours, exact, atol=1e-13)


def test_ctc_against_optax(x64):
    logits, labels, frames, counts = batch = random_batch(6, 50, 8, 10, np.float64)
    paddings = (
        1.0 * (np.arange(n) >= lengths[:, None]) for n, lengths in [(50, frames), (10, counts)]
    )
    expected = optax.ctc_loss(logits, next(paddings), labels, next(paddings))
    np.testing.assert_allclose(reference.ctc_loss(*batch), expected, rtol=1e-12)


@pytest.mark.parametrize("scores", [[[0, 0, 1e30]], [[0, 1e30, 0], [-np.inf] * 3]])
def test_a_huge_raw_score_does_not_make_a_row_feasible(scores):
    loss = reference.ctc_loss(np.float32(scores), [1, 2], apply_softmax=False)
    assert loss == np.inf
