import jax
import numpy as np
import pytest
from harness import assert_close, assert_same_bits, in_float64, normal, on_kernels

import jax_miops
from ctc.cases import VARIANTS, check_against_float64, loss_and_gradient, padded_for, random_batch

pytestmark = [pytest.mark.parity, pytest.mark.waves]


@pytest.mark.parametrize("classes", [7, 40])
@pytest.mark.parametrize("variant", ["on chip", "short"])
def test_every_dtype(dtype, classes, variant):
    check_against_float64(padded_for(variant, *random_batch(4, 37, classes, 9, dtype)))


# A row has one more pair of states than labels. 31, 63 and 639 are the last of their variants.
@pytest.mark.parametrize("width", [1, 31, 32, 63, 64, 127, 128, 639, 640, 768])
@pytest.mark.boundary
@pytest.mark.slow
def test_label_counts_around_waves_and_tiles(width):
    batch = random_batch(2, width + width // 4 + 11, 19, width, seed=width)
    loss = check_against_float64(batch)
    assert np.isfinite(loss[0])
    assert_same_bits(on_kernels(lambda ops, *batch: ops.ctc_loss(*batch), *batch), loss)


@pytest.mark.parametrize("width", [130, 700])
def test_long_rows_in_float64(x64, width):
    batch = random_batch(1, width + 60, 50, width, np.float64)
    loss = check_against_float64(batch)
    assert_same_bits(on_kernels(lambda ops, *batch: ops.ctc_loss(*batch), *batch), loss)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.boundary
@pytest.mark.slow
def test_every_short_length_in_every_variant(variant):
    logits, labels, _, _ = random_batch(36, 35, 6, 20)
    check_against_float64(padded_for(variant, logits, labels, np.arange(36), np.arange(36) // 3))


# The first of each pair fills the chip's shared memory or threads, and the second does not fit.
@pytest.mark.parametrize(
    ("frames", "classes", "width", "dtype"),
    [
        *[(frames, 40, 22, np.float32) for frames in (128, 129)],
        *[(frames, 40, 31, np.float32) for frames in (91, 92)],
        *[(frames, 9, 31, np.float64) for frames in (72, 73)],
    ],
)
@pytest.mark.boundary
@pytest.mark.slow
def test_sizes_around_what_fits_on_chip(x64, frames, classes, width, dtype):
    assert np.isfinite(check_against_float64(random_batch(2, frames, classes, width, dtype))[0])


@pytest.mark.parametrize("apply_softmax", [True, False])
@pytest.mark.parametrize("frames", [9, 40, 70, 650])
@pytest.mark.boundary
@pytest.mark.slow
def test_label_sizes_around_the_frame_count(frames, apply_softmax):
    counts = np.int32([frames, frames + 1, frames + 200, frames + 200])
    logits, labels = normal(0, (4, frames, 5)), np.tile(np.arange(frames + 200) % 3 + 1, (4, 1))
    labels[3, -1], logits[3, 0, 4] = 4, np.nan
    loss = check_against_float64((logits, labels, None, counts), apply_softmax=apply_softmax)
    assert np.isfinite(loss[0])
    np.testing.assert_array_equal(loss[1:], [np.inf, np.inf, np.nan])


@pytest.mark.parametrize("classes", [2, 63, 64, 65, 1024, 1025, 4100, 9001])
@pytest.mark.parametrize("variant", ["on chip", "short"])
@pytest.mark.boundary
@pytest.mark.slow
def test_class_counts_around_teams(classes, variant):
    check_against_float64(
        padded_for(variant, *random_batch(2, 3 if classes > 99 else 12, classes, 2))
    )


@pytest.mark.parametrize("seed", range(12))
def test_random_batches_and_options(seed):
    rng = np.random.default_rng(seed)
    rows, frames, classes, width = map(int, rng.integers([1, 1, 2, 0], [6, 70, 30, 25]))
    logits, labels, *lengths = random_batch(
        rows, frames, classes, width, seed=seed, scale=[1, 60][seed % 2]
    )
    blank = int(rng.integers(-classes, classes))
    labels = np.where(np.arange(width) < lengths[1][:, None], (labels + blank) % classes, 2**31 - 1)
    check_against_float64(
        padded_for(list(VARIANTS)[seed // 3], logits, labels, *lengths),
        blank=blank,
        apply_softmax=seed % 3 > 0,
        zero_infinity=seed % 4 == 0,
    )


@pytest.mark.parametrize(("rows", "frames"), [(12, 100), (12, 150), (68, 280)])
@pytest.mark.boundary
@pytest.mark.slow
def test_rows_of_one_batch_take_the_paths_of_their_own_label_counts(rows, frames):
    logits, labels, _, _ = random_batch(rows, frames, 30, 300)
    counts = np.resize([0, 27, 28, 29, 31, 32, 63, 64, 90, 255, 256, 300], rows).astype(np.int32)
    counts[12:] = 1
    loss = check_against_float64((logits, labels, None, counts))
    assert np.isfinite(loss[:9]).all()


@pytest.mark.boundary
@pytest.mark.slow
def test_many_small_rows_take_smaller_blocks():
    check_against_float64(random_batch(512, 65, 5, 2))


@pytest.mark.slow
def test_many_long_rows_take_each_tile_in_one_span():
    logits, labels, _, _ = random_batch(128, 641, 3, 640)
    labels[0], frames, counts = np.arange(640) % 2 + 1, np.full(128, 8), np.full(128, 2)
    frames[0], counts[0] = 641, 600
    batch = (logits, labels, frames, counts)
    together = on_kernels(loss_and_gradient(), 1, *batch)
    expected = in_float64(loss_and_gradient(), 1, *(x[:2] for x in batch))
    assert np.isfinite(together[0]).all()
    jax.tree.map(lambda a, b: assert_close(a[:2], b, atol=2e-5), together, expected)


@pytest.mark.parametrize("width", [150, 700])
@pytest.mark.parametrize("spare_frames", [0, 1, 9, 90])
@pytest.mark.boundary
@pytest.mark.slow
def test_a_narrow_band_leaves_most_waves_idle(width, spare_frames):
    logits, labels = normal(0, (1, width + spare_frames, 4)), np.arange(width)[None] % 3 + 1
    assert np.isfinite(check_against_float64((logits, labels))).all()


def test_batch_axes():
    batch = random_batch(6, 20, 5, 4)
    loss, gradient = on_kernels(loss_and_gradient(), 1, *batch)
    nested = on_kernels(loss_and_gradient(), 1, *(x.reshape(2, 3, *x.shape[1:]) for x in batch))
    jax.tree.map(assert_same_bits, nested, (loss.reshape(2, 3), gradient.reshape(2, 3, 20, 5)))


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.boundary
def test_invalid_rows_are_nan_and_leave_the_others_alone(variant):
    logits, labels, _, _ = padded_for(variant, *random_batch(11, 12, 6, 5))
    frames, counts = np.full(11, 10, np.int32), np.full(11, 3, np.int32)
    clean = on_kernels(loss_and_gradient(), 1, logits, labels, frames, counts)
    labels[1:5, 1] = [-(2**31), 6, 0, 2**31 - 1]
    frames[5:7], counts[7:9] = [-1, 2**31 - 1], [-(2**31), labels.shape[1] + 1]
    logits[9, 4, 2] = np.nan
    cotangent = np.float32([1, 0, *[1] * 9])
    arguments = (loss_and_gradient(zero_infinity=True), cotangent, logits, labels, frames, counts)
    loss, gradient = on_kernels(*arguments)
    assert np.isnan(loss[1:10]).all()
    assert (gradient[1] == 0).all()
    is_real = np.arange(logits.shape[1]) < frames[2:10, None]
    np.testing.assert_array_equal(
        gradient[2:10], np.where(is_real, np.nan, 0)[..., None].repeat(6, -1)
    )
    jax.tree.map(lambda a, b: assert_same_bits(a[[0, 10]], b[[0, 10]]), (loss, gradient), clean)
    assert_close(gradient, in_float64(*arguments)[1], atol=2e-5)


def test_a_loss_alone_stores_no_lattice():
    batch = random_batch(2, 1000, 8, 200)
    memory = jax.jit(jax_miops.ctc_loss).lower(*batch).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 2 * 1000 * 200


def test_raw_scores_too_spread_out_to_represent_are_not_called_infeasible():
    scores = np.float32([[0, 0, 1e9], [0, 0, 0], [0, 0, 0]])
    loss = on_kernels(lambda ops, x: ops.ctc_loss(x, [1, 2], apply_softmax=False), scores)
    assert np.isnan(loss)
    with jax.enable_x64(True):
        loss = jax_miops.ctc_loss(scores.astype(np.float64), [1, 2], apply_softmax=False)
        np.testing.assert_allclose(loss, -np.log(5), atol=1e-6)


@pytest.mark.parametrize("peak", [15, 17, 18, 20])
def test_confident_frames_keep_their_small_terms(peak):
    path = np.arange(64) % 31 + 1
    logits = (peak * np.eye(32, dtype=np.float32))[path][None]
    check_against_float64((logits, path[None]))


def test_a_large_common_offset_changes_nothing():
    logits, *rest = random_batch(2, 30, 9, 7)
    check_against_float64((logits + normal(1, (2, 30, 1), scale=1e6), *rest))
