"""Inputs that need a data-centre GPU. Run this file by itself: it uses up to 40 GB."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from ctc.cases import collapse, uniform_loss

import jax_miops
from jax_miops.ops.dropout.generators import philox4x32

pytestmark = pytest.mark.skipif(not os.environ.get("MIOPS_LARGE"), reason="MIOPS_LARGE is not set")

SIZE = 2**31 + 4099
KEY = np.uint32([1, 2])


def alternating_labels(rows, count):
    return np.tile(np.arange(count, dtype=np.int32) % 5 + 1, (rows, 1))


@pytest.mark.parametrize(
    ("rows", "frames", "classes", "count"),
    [(1, 60000, 32, 18000), (66, 1000, 32768, 100), (1, 2**20, 8, 50), (1, 65600, 8, 2**16)],
)
def test_ctc_against_the_closed_form(rows, frames, classes, count):
    @jax.jit
    def summary(labels):
        logits = jnp.zeros((rows, frames, classes))
        if count == 2**16:  # Its lattice would take 34 GB.
            return jax_miops.ctc_loss(logits, labels), None
        loss, pull_back = jax.vjp(lambda x: jax_miops.ctc_loss(x, labels), logits)
        return loss, pull_back(jnp.ones(rows))[0][:, :: frames - 1, 0]

    loss, blank_gradient = summary(alternating_labels(rows, count))
    np.testing.assert_allclose(loss, uniform_loss(frames, classes, count), rtol=2e-6)
    if blank_gradient is not None:
        # The share of paths that start with a blank, which is also that which end with one.
        share = (frames - count) / (frames + count)
        np.testing.assert_allclose(
            blank_gradient, 1 / classes - share, atol=1e-4 * max(1, frames / 40000), rtol=0
        )


def test_twenty_minutes_of_speech_align_in_under_a_gigabyte():
    frames, count = 60000, 18000
    logits = np.random.default_rng(0).standard_normal((frames, 32), np.float32)
    labels = alternating_labels(1, count)[0]
    align = jax.jit(jax_miops.ctc_align).lower(logits, labels).compile()
    assert align.memory_analysis().temp_size_in_bytes < 1e9
    path = np.asarray(align(logits, labels).path)
    assert collapse(path) == list(labels)
    with jax.enable_x64(True):
        np.testing.assert_array_equal(path, jax_miops.reference.ctc_align(logits, labels).path)


def test_alignment_and_decoding():
    rows, frames, classes = 66, 1000, 32768
    best = jax.random.randint(jax.random.key(0), (rows, frames), 1, classes // 2) * 2
    best += jnp.arange(frames) % 2  # So that neighbours differ.
    logits = jax.jit(lambda best: jax.nn.one_hot(best, classes, dtype=jnp.bfloat16))(best)
    path, log_probs = jax_miops.ctc_align(logits, best)
    np.testing.assert_array_equal(path, best)
    np.testing.assert_allclose(log_probs, 1 - np.log(classes - 1 + np.e), rtol=2e-6)
    np.testing.assert_array_equal(jax_miops.ctc_greedy_decode(logits).labels, best)


def test_soft_margin():
    x = jnp.full(SIZE, 0.5, jnp.bfloat16)
    total, gradient = jax.value_and_grad(jax_miops.soft_margin_loss)(x, -1, reduction="sum")
    np.testing.assert_allclose(total, SIZE * np.log1p(np.exp(0.5)), rtol=3e-7)
    assert gradient.min() == gradient.max() == jnp.bfloat16(1 / (1 + np.exp(-0.5)))
    losses = jax_miops.soft_margin_loss(x, 1e-30, reduction="none")
    assert losses.min() == losses.max() == jnp.bfloat16(np.log(2))


def tail(array, count=4096):
    return np.asarray(jax.jit(lambda x: jax.lax.slice_in_dim(x, len(x) - count, len(x)))(array))


@pytest.mark.parametrize("fuse", [False, True])
def test_dropout(fuse):
    size = 2**32 + 8192
    result = jax_miops.dropout(KEY, jnp.ones(size, jnp.bfloat16), 0.5, fuse=fuse)
    groups = jnp.arange(size // 4 - 1024, size // 4, dtype=jnp.uint32)
    words = np.stack(philox4x32((groups, *[0 * groups] * 3), KEY), axis=-1).ravel()
    np.testing.assert_array_equal(tail(result), 2 * (words >= 2**31))


@pytest.mark.parametrize("generator", ["threefry", "xorwow"])
def test_other_generators(generator):
    def agree(key):
        ours, exact = (
            ops.dropout_mask(key, (SIZE,), 0.5, generator=generator)
            for ops in (jax_miops, jax_miops.reference)
        )
        return (ours == exact).all()

    assert jax.jit(agree)(KEY)


def test_cat():
    rows = SIZE // 7 + 1
    parts = [
        jax.random.bits(jax.random.key(n), (rows, n), jnp.uint16).view(jnp.bfloat16) for n in (3, 4)
    ]
    joined, pull_back = jax.vjp(lambda parts: jax_miops.cat(parts, 1), parts)
    assert tail(joined).tobytes() == np.concatenate([tail(part) for part in parts], 1).tobytes()
    for back, part in zip(pull_back(joined)[0], parts, strict=True):
        assert (back.view(jnp.uint16) == part.view(jnp.uint16)).all()
