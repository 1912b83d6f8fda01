"""The GPU's path for large batches, which stores neither emissions nor the lattice."""

import jax
import numpy as np
import pytest
from harness import CPU_MODULE, assert_close, assert_same_bits, in_float64, normal, on_kernels

import jax_miops
from ctc import direct
from ctc.cases import loss_and_gradient, random_batch

ON_GPU_KERNELS = bool(CPU_MODULE.architectures) or jax.default_backend() != "cpu"
pytestmark = [
    pytest.mark.parity,
    pytest.mark.waves,
    pytest.mark.skipif(not ON_GPU_KERNELS, reason="needs a GPU or the emulator"),
]
MANY_ROWS = 768


def as_a_shard(logits, labels, frames, counts, **attributes):
    """A few rows, with the scratch of a large batch. No other path has room in that."""
    batch = direct.operands(logits, labels, frames, counts)
    results, usual = (direct.loss_results(*batch, scratch_rows=rows) for rows in (MANY_ROWS, 1))
    assert results[3].size < usual[3].size / 10
    loss, frame_stats, row_stats, _, occupancy = direct.call(
        "miops_ctc", batch, results, **attributes
    )
    assert_same_bits(direct.call("miops_ctc", batch, results[:4], **attributes)[0], loss)
    saved = [frame_stats, row_stats, occupancy]
    return loss[..., 0], direct.gradient(batch, saved, **attributes)


def check(logits, labels, frames, counts, **options):
    loss, gradient = as_a_shard(logits, labels, frames, counts, **options)
    expected = in_float64(loss_and_gradient(**options), 1, logits, labels, frames, counts)
    precision = 1e-7 if logits.dtype == np.float64 else 1
    np.testing.assert_allclose(loss, expected[0], rtol=2e-6 * precision, atol=3e-5 * precision)
    assert_close(gradient, expected[1], atol=2e-5 * precision)
    return loss


def test_every_dtype(dtype):
    assert np.isfinite(check(*random_batch(3, 141, 13, 70, dtype, scale=3))).all()


@pytest.mark.boundary
def test_every_short_length():
    logits, labels, _, _ = random_batch(36, 129, 6, 64)
    check(logits, labels, np.arange(36), np.arange(36) // 3)


@pytest.mark.boundary
@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 33, 128])
def test_label_counts_around_each_width_of_block(classes):
    counts = np.int32([0, 1, 63, 64, 127, 128, 255, 256, 383])
    logits, labels, _, _ = random_batch(len(counts), 779, classes, 383)
    assert np.isfinite(check(logits, labels, 2 * counts + 13, counts)).all()


@pytest.mark.parametrize("apply_softmax", [True, False])
def test_peaked_scores_and_another_blank(apply_softmax):
    logits, labels, *lengths = random_batch(3, 150, 30, 64, scale=60)
    check(logits, (labels + 7) % 30, *lengths, blank=7, apply_softmax=apply_softmax)


@pytest.mark.boundary
def test_invalid_and_infeasible_rows_leave_the_others_alone():
    logits, labels, _, _ = random_batch(6, 130, 5, 64)
    frames, counts = np.int32([130, 130, 130, 131, 40, 130]), np.int32([64, 64, 64, 64, 64, 65])
    labels[1, 9], logits[2, 100, 3] = 2**31 - 1, np.nan
    loss = check(logits, labels, frames, counts)
    np.testing.assert_array_equal(loss[1:], [np.nan, np.nan, np.nan, np.inf, np.nan])


@pytest.mark.boundary
def test_a_mask_of_frames():
    logits, labels, _, counts = random_batch(2, 200, 8, 64)
    is_real = normal(1, (2, 200)) > -1
    order = np.argsort(~is_real, axis=1, stable=True)[..., None]
    loss, gradient = as_a_shard(logits, labels, is_real, counts)
    packed = as_a_shard(np.take_along_axis(logits, order, 1), labels, is_real.sum(1), counts)
    assert_close(loss, packed[0], ulps=1)
    assert_same_bits(np.take_along_axis(gradient, order, 1), packed[1])


@pytest.mark.slow
@pytest.mark.parametrize("time_major", [False, True])
def test_a_whole_batch(time_major):
    logits, labels, frames, counts = random_batch(MANY_ROWS, 129, 4, 64)
    frames[3:], counts[3:] = np.arange(MANY_ROWS - 3) % 9, 1
    batch = (logits.swapaxes(0, 1) if time_major else logits, labels, frames, counts)
    step = loss_and_gradient(time_major=time_major)
    (loss, gradient), expected = (run(step, 1, *batch) for run in (on_kernels, in_float64))
    assert_close(loss, expected[0], ulps=16)
    assert_close(gradient, expected[1], atol=2e-5)


@pytest.mark.slow
def test_forward_mode():
    def tangents(ops, logits, direction, *others):
        return jax.jvp(lambda x: ops.ctc_loss(x, *others), (logits,), (direction,))[1]

    logits, labels, frames, counts = random_batch(MANY_ROWS, 129, 4, 64)
    frames[3:], counts[3:] = 1 + np.arange(MANY_ROWS - 3) % 9, 1
    arguments = logits, normal(1, logits.shape), labels, frames, counts
    assert_close(on_kernels(tangents, *arguments), in_float64(tangents, *arguments), atol=1e-4)


@pytest.mark.parametrize(("devices", "is_large"), [(1, True), (2, True), (8, False)])
def test_the_scratch_is_small_only_if_every_shard_is_large(devices, is_large):
    if devices > jax.device_count():
        pytest.skip("needs more devices")
    by_row = jax.NamedSharding(jax.sharding.Mesh(jax.devices()[:devices], "rows"), jax.P("rows"))
    logits = jax.ShapeDtypeStruct((1600, 500, 32), np.float32, sharding=by_row)
    labels = jax.ShapeDtypeStruct((1600, 99), np.int32, sharding=by_row)
    memory = jax.jit(jax_miops.ctc_loss).lower(logits, labels).compile().memory_analysis()
    assert (memory.temp_size_in_bytes < logits.size * 4 / devices) == is_large
