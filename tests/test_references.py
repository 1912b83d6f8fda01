"""The references are the oracles, so they are checked against independent sources."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from ctc_cases import all_paths, loss_and_gradient, random_batch
from harness import in_float64, normal, on_kernels, vectors

import jax_miops
from jax_miops import reference
from jax_miops.reference._generators import philox4x32, xorwow_draws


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


@pytest.mark.parametrize("ops", [jax_miops, reference])
def test_published_soft_margin_losses_and_concatenations(ops):
    for case in vectors("pytorch")["cases"]:
        loss = ops.soft_margin_loss(case["input"], case["target"], reduction=case["reduction"])
        np.testing.assert_allclose(loss, case["expected_loss"], **case["tolerance"])
    for case in vectors("onnx")["cases"]:
        assert ops.cat(case["inputs"], case["axis"]).tolist() == case["expected"]


def test_published_philox_blocks():
    cases = [
        c for c in vectors("random123")["cases"] if (c["op"], c["rounds"]) == ("philox4x32", 10)
    ]
    assert cases
    for case in cases:
        words = philox4x32(*(jnp.array(case[name], jnp.uint32) for name in ("counter", "key")))
        assert list(map(int, words)) == case["expected"]


def test_the_philox_mask_follows_its_definition():
    key, groups = jnp.uint32([5, 6]), jnp.arange(25, dtype=jnp.uint32)
    words = np.stack(philox4x32((groups, *[0 * groups] * 3), key), axis=-1).reshape(10, 10)
    expected = words >> 8 >= np.ceil(np.float32(0.3) * 2**24)
    np.testing.assert_array_equal(reference.dropout_mask(key, (10, 10), 0.3), expected)


def test_published_xorwow_streams():
    cases = [
        c for c in vectors("xorwow")["streams"] if c["subsequence"] < 2**14 and c["offset"] < 9
    ]
    assert cases
    for case in cases:
        draws = jax.jit(xorwow_draws, static_argnums=1)(np.uint32(divmod(case["seed"], 2**32)), 16)
        assert draws[case["offset"] :, case["subsequence"]][:8].tolist() == case["outputs"]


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
