import jax
import numpy as np
import pytest
from ctc.cases import all_paths, collapse, random_batch
from harness import assert_close, in_float64, normal, on_kernels, vectors

import jax_miops

pytestmark = [pytest.mark.parity, pytest.mark.waves]


def align(**options):
    return lambda ops, *batch: ops.ctc_align(*batch, **options)


def check(batch, **options):
    path, log_probs = on_kernels(align(**options), *batch)
    expected = in_float64(align(**options), *batch)
    assert path.dtype == np.int32
    np.testing.assert_array_equal(path, expected.path)
    assert_close(log_probs, expected.log_probs, ulps=8, atol=4 * np.finfo(log_probs.dtype).eps)
    return path, log_probs


@pytest.mark.parametrize("apply_softmax", [True, False])
def test_every_dtype(dtype, apply_softmax):
    check(random_batch(5, 37, 7, 9, dtype), apply_softmax=apply_softmax)


@pytest.mark.parametrize("width", [0, 1, 63, 64, 511, 512, 2047, 2048])
@pytest.mark.boundary
@pytest.mark.slow
def test_label_counts_around_waves_and_tiles(width):
    logits, *rest = random_batch(2, width + width // 4 + 11, 19, width)
    path, _ = check((logits.round(), *rest))  # Whole numbers tie often.
    assert collapse(path[0]) == list(rest[0][0])


def test_a_long_row_in_float64(x64):
    check(random_batch(1, 1200, 19, 1030, np.float64))


@pytest.mark.boundary
def test_more_labels_than_frames():
    path, log_probs = check(random_batch(1, 20, 19, 700))
    assert (path == -1).all()
    assert (log_probs == -np.inf).all()


@pytest.mark.boundary
def test_every_short_length():
    logits, labels, _, _ = random_batch(20, 19, 4, 8)
    check((logits, labels, np.arange(20), np.arange(20) // 3))


@pytest.mark.parametrize("seed", range(6))
def test_brute_force(seed):
    logits, labels = normal(seed, (6, 3)), np.random.default_rng(seed).integers(0, 2, 3)
    best = max(all_paths(6, 3, labels, blank=2), key=lambda path: logits[range(6), path].sum())
    assert tuple(on_kernels(align(blank=-1), logits, labels).path) == best


def test_a_tie_goes_to_the_path_that_is_further_along():
    path, _ = check((np.zeros((7, 3), np.float32), np.int32([1, 1, 2])))
    assert list(path) == [1, 0, 1, 2, 0, 0, 0]


@pytest.mark.boundary
def test_padding_infeasible_and_invalid_rows():
    logits, labels = (
        np.zeros((6, 4, 3), np.float32),
        np.int32([[1, 2], [1, 1], [1, 3], *[[1, 2]] * 3]),
    )
    logits[0, 3], logits[3, 1, 0], logits[4, 1] = np.nan, np.inf, -np.inf
    path, log_probs = check((logits, labels, np.int32([3, 2, 3, 3, 3, 3]), np.int32([2] * 5 + [9])))
    assert list(path[0]) == [1, 2, 0, -1]
    assert (path[1:] == -1).all()
    np.testing.assert_array_equal(log_probs[1:, 0], [-np.inf, np.nan, np.nan, -np.inf, np.nan])
    assert (log_probs[:, 3] == 0).all()


def test_empty():
    assert jax_miops.ctc_align(np.zeros((2, 0, 3)), np.ones((2, 1), int)).path.shape == (2, 0)


def test_no_gradient_flows():
    gradient = jax.grad(lambda x: jax_miops.ctc_align(x, [1]).log_probs.sum())(normal(0, (4, 3)))
    assert (gradient == 0).all()


@pytest.mark.parametrize("run", [on_kernels, in_float64])
def test_the_published_cases_of_torchaudio(run):
    cases = [case for case in vectors("torchaudio")["cases"] if case["op"] == "ctc_align"]
    assert cases
    for case in cases:
        rest = (np.int32(case[name]) for name in ("labels", "input_lengths", "label_lengths"))
        path, log_probs = run(align(blank=case["blank"]), np.float32(case["logits"]), *rest)
        assert path.tolist() == case["expected_path"]
        np.testing.assert_allclose(log_probs, case["expected_frame_log_probs"], **case["tolerance"])
