"""The kernels take `[T, B, C]` as it lies, and give the same results as for `[B, T, C]`."""

import functools
import re

import jax
import numpy as np
import pytest
from harness import assert_close, normal, on_kernels

import jax_miops
from ctc.cases import VARIANTS, loss_and_gradient, padded_for, random_batch

BATCH = random_batch(8, 21, 5, 4)


def swap(array):
    return array.swapaxes(-3, -2)


def assert_agree(actual, expected):
    """On a GPU, a frame's alignment in memory decides the order in which it is summed."""
    jax.tree.map(functools.partial(assert_close, ulps=16, atol=1e-6), actual, expected)


def in_both_modes(ops, logits, *targets, time_major):
    loss = functools.partial(ops.ctc_loss, time_major=time_major)
    value, pull_back = jax.vjp(lambda x: loss(x, *targets), logits)
    (gradient,) = pull_back(1 + 0 * value)
    _, tangent = jax.jvp(lambda x: loss(x, *targets), (logits,), (gradient,))
    return value, swap(gradient) if time_major else gradient, tangent


@pytest.mark.parity
@pytest.mark.boundary
@pytest.mark.parametrize("variant", VARIANTS)
def test_every_path(variant):
    logits, *targets = padded_for(variant, *BATCH)
    expected = on_kernels(functools.partial(in_both_modes, time_major=False), logits, *targets)
    actual = on_kernels(functools.partial(in_both_modes, time_major=True), swap(logits), *targets)
    assert_agree(actual, expected)


@pytest.mark.parity
@pytest.mark.parametrize("logit_axis", [0, None])
def test_vmap(logit_axis):
    def run(logits, time_major):
        def mapped(ops, *arrays):
            each = functools.partial(in_both_modes, ops, time_major=time_major)
            return jax.vmap(each, (logit_axis, 0))(*arrays)

        return on_kernels(mapped, logits, np.stack([BATCH[1], BATCH[1][::-1], BATCH[1][:, ::-1]]))

    logits = BATCH[0] if logit_axis is None else normal(1, (3, *BATCH[0].shape))
    assert_agree(run(swap(logits), True), run(logits, False))


@pytest.mark.parametrize("axis_type", [jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit])
def test_rows_stay_on_their_devices(axis_type):
    expected = jax.jit(functools.partial(in_both_modes, jax_miops, time_major=False))(*BATCH)
    step = jax.jit(functools.partial(in_both_modes, jax_miops, time_major=True))
    with jax.set_mesh(jax.make_mesh((4,), ("rows",), (axis_type,), devices=jax.devices("cpu"))):
        logits = jax.device_put(swap(BATCH[0]), jax.P(None, "rows"))
        targets = jax.device_put(BATCH[1:], jax.P("rows"))
        assert "all-gather" not in step.lower(logits, *targets).compile().as_text()
        actual = step(logits, *targets)
    assert_agree(actual, expected)


@pytest.mark.skipif(jax.default_backend() == "cpu", reason="XLA copies the array on a CPU")
def test_nothing_is_transposed():
    step = jax.jit(functools.partial(loss_and_gradient(time_major=True), jax_miops))
    text = step.lower(np.ones(8, np.float32), swap(BATCH[0]), *BATCH[1:]).compile().as_text()
    assert "miops_ctc_bwd" in text
    assert not re.search(r" (transpose|copy)\(", text)
