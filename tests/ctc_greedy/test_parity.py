import jax
import numpy as np
import pytest
from ctc.cases import collapse, random_batch
from harness import in_float64, on_kernels

import jax_miops

pytestmark = [pytest.mark.parity, pytest.mark.waves]


def decode(blank=0):
    return lambda ops, *arrays: ops.ctc_greedy_decode(*arrays, blank=blank)


def check(logits, lengths, blank=0):
    _, frames, classes = logits.shape
    for run in (on_kernels, in_float64):
        labels, counts = run(decode(blank), logits, lengths)
        assert labels.dtype == counts.dtype == np.int32
        for row, length, actual, count in zip(
            logits, lengths, labels.tolist(), counts, strict=True
        ):
            expected = collapse(row[:length].astype(float).argmax(-1), blank % classes)
            assert (actual, count) == (expected + [-1] * (frames - len(expected)), len(expected))


@pytest.mark.parametrize("blank", [0, -1])
@pytest.mark.parametrize("classes", [3, 33])
def test_every_dtype(dtype, blank, classes):
    logits, _, lengths, _ = random_batch(9, 30, classes, 1, dtype)
    check(logits, lengths, blank)


@pytest.mark.boundary
@pytest.mark.parametrize(
    ("frames", "classes"),
    [(1, 2), (257, 5), (4097, 2), (400, 31), (9, 32), (9, 63), (9, 1025), (3, 9001)],
)
def test_sizes_around_teams_and_blocks_with_ties(frames, classes):
    logits, _, lengths, _ = random_batch(3, frames, classes, 1)
    logits[1, 0], logits[2, 0, -1] = -np.inf, np.inf
    check(logits.round(), lengths)


@pytest.mark.boundary
@pytest.mark.parametrize(("frames", "classes"), [(2, 2), (7, 32)])
def test_a_block_spans_many_short_rows(frames, classes):
    logits, _, lengths, _ = random_batch(150, frames, classes, 1)
    check(logits.round(), lengths)


@pytest.mark.boundary
@pytest.mark.parametrize("run", [on_kernels, in_float64])
@pytest.mark.parametrize("classes", [3, 33])
def test_a_nan_in_a_real_frame_or_a_bad_length_marks_its_row(run, classes):
    logits = np.tile(9 * np.eye(classes, dtype=np.float32)[1], (7, 2, 1))
    logits[0, 0, 0], logits[1, 1, 2], logits[2, 1] = np.nan, np.nan, np.nan
    labels, lengths = run(decode(), logits, np.int32([2, 2, 1, 0, 2, 3, -1]))
    assert lengths.tolist() == [-1, -1, 1, 0, 1, -1, -1]
    assert labels.tolist() == [[1, -1] if length == 1 else [-1, -1] for length in lengths]


def test_no_frames():
    assert jax_miops.ctc_greedy_decode(np.zeros((2, 0, 3))).lengths.tolist() == [0, 0]


def test_there_is_little_to_compile_beside_the_kernel():
    """People decode one utterance at a time, and each new length is compiled."""
    compiled = jax.jit(jax_miops.ctc_greedy_decode).lower(np.zeros((50, 9), np.float32)).compile()
    assert compiled.as_text().count(" fusion(") <= 1
