"""The kernels, against the reference in float64."""

import jax
import numpy as np
import pytest
from harness import IS_STAND_IN, assert_close, in_float64, on_kernels

from transducer.cases import TDT, assert_matches_float64, random_batch

pytestmark = pytest.mark.parity

RAGGED = [9, 1, 4, 7], [3, 5, 0, 2]


@pytest.mark.boundary
def test_each_dtype(dtype):
    assert_matches_float64(random_batch(*RAGGED, 37, dtype=dtype, scale=3), fastemit=0.5)


# Fewer classes than a pack, and then teams within a wave, across waves, and of a whole block.
@pytest.mark.waves
@pytest.mark.boundary
@pytest.mark.parametrize(
    ("classes", "dtype"), [(3, "float16"), (500, "bfloat16"), (8193, "float32"), (12403, "float32")]
)
def test_classes(classes, dtype):
    assert_matches_float64(random_batch([2, 1], [1, 1], classes, dtype=jax.numpy.dtype(dtype)))


@pytest.mark.boundary
@pytest.mark.parametrize(
    "options",
    [
        TDT | {"fastemit": 0.25},
        {"durations": (1, 2, 3, 5, 6, 8, 30), "zero_infinity": True},
        {"durations": (0, 1), "zero_infinity": True},
        {"durations": (0, 2, 4), "zero_infinity": True},
        TDT | {"apply_softmax": False},
        {"apply_softmax": False},
    ],
    ids=["tdt", "many durations", "two durations", "even durations", "raw tdt", "raw"],
)
def test_options(options):
    assert_matches_float64(random_batch(*RAGGED, 6, **options), **options)


# The last rows that have a thread for each column, and the first that have not.
@pytest.mark.waves
@pytest.mark.boundary
@pytest.mark.parametrize(("count", "options"), [(1023, {}), (1024, {}), (383, TDT), (384, TDT)])
def test_many_labels(count, options):
    batch = random_batch([6 if options else 2], [count], 3, **options)
    assert_matches_float64(batch, atol=1e-5, **options)


# The middle two have diagonals that are longer than a block.
@pytest.mark.slow
@pytest.mark.skipif(IS_STAND_IN, reason="too long to emulate")
@pytest.mark.parametrize(
    ("frames", "count", "options"),
    [(1500, 300, {}), (600, 4096, {}), (700, 600, TDT), (1500, 300, TDT)],
)
def test_long_rows_keep_their_accuracy(frames, count, options):
    batch = random_batch([frames], [count], 8, **options)
    assert_matches_float64(batch, atol=2e-5, **options)


def test_the_loss_alone_and_more_batch_axes():
    batch = [x.reshape(2, 2, *x.shape[1:]) for x in random_batch(*RAGGED, 5)]
    arguments = (lambda ops, *batch: ops.transducer_loss(*batch), *batch)
    assert_close(on_kernels(*arguments), in_float64(*arguments), ulps=16)


@pytest.mark.boundary
@pytest.mark.parametrize("durations", [None, (0, 1, 2, 3, 4), (2, 3)], ids=str)
def test_alignment(durations):
    logits, *rest = random_batch([9, 1, 4, 7, 9, 8], [3, 5, 0, 2, 4, 2], 6, durations or ())
    logits[4], logits[5, 1, 1, 0] = 0, np.nan

    def align(ops, *batch):
        return ops.transducer_align(*batch, durations=durations)

    (frames, scores), expected = (run(align, logits, *rest) for run in (on_kernels, in_float64))
    np.testing.assert_array_equal(frames, expected.frames)
    assert_close(scores, expected.scores, ulps=16)
    assert np.isnan(scores[5])
    assert (frames[5] == -1).all()
    if durations is None:  # Every path of this row ties.
        assert frames[4].tolist() == [0, 0, 0, 0, -1]
