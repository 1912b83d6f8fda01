"""Padding, rows with no path, and invalid rows."""

import jax
import numpy as np
import pytest
from harness import assert_close, assert_same_bits, on_kernels

import jax_miops
from transducer.cases import TDT, loss_and_gradient, random_batch

pytestmark = [pytest.mark.parity, pytest.mark.boundary]

ROWS = 13
(PLAIN, PADDED, NO_FRAMES, EMPTY, BLOCKED, MASKED, NAN, INFINITE, HIDDEN, BAD_LABEL) = range(10)
BLANK_LABEL, BAD_FRAMES, BAD_COUNT = range(10, ROWS)


def odd_batch(options):
    """Each row is the first, with one change."""
    logits, labels, frames, counts = random_batch([5], [3], 6, **options)
    logits, labels = np.repeat(logits, ROWS, 0), np.tile(np.int32([1, 2, 3]), (ROWS, 1))
    frames, counts = np.full(ROWS, 4, np.int32), np.full(ROWS, 2, np.int32)
    logits[PADDED, 4:], logits[PADDED, :, 3:], labels[PADDED, 2] = np.nan, np.inf, 2**31 - 1
    frames[[NO_FRAMES, EMPTY]], counts[EMPTY] = 0, 0
    logits[BLOCKED, :, 1] = -np.inf
    logits[MASKED, ..., 5] = -np.inf
    logits[[NAN, HIDDEN], 3, 0, 4], logits[INFINITE, 0, 2, 4] = np.nan, np.inf
    labels[BAD_LABEL, 1], labels[BLANK_LABEL, 0] = 6, 0
    frames[BAD_FRAMES], counts[BAD_COUNT] = 6, -1
    return np.float32(np.arange(ROWS) != HIDDEN), logits, labels, frames, counts


@pytest.mark.parametrize("options", [{}, TDT | {"zero_infinity": True}], ids=["rnnt", "tdt"])
def test_odd_rows(options):
    step, inputs = loss_and_gradient(**options), odd_batch(options)
    loss, gradient = on_kernels(step, *inputs)
    assert_same_bits(loss[PADDED], loss[PLAIN])
    assert_close(gradient[PADDED], gradient[PLAIN], atol=1e-6)
    assert not gradient[PADDED, 4:].any()
    assert not gradient[PADDED, :, 3:].any()

    assert loss[[NO_FRAMES, BLOCKED]].tolist() == [0 if options else np.inf] * 2
    assert loss[EMPTY] == 0
    assert not gradient[[NO_FRAMES, EMPTY, BLOCKED, HIDDEN]].any()
    assert 0 < loss[MASKED] < loss[PLAIN]
    assert not gradient[MASKED, ..., 5].any()

    assert np.isnan(loss[NAN:]).all()
    assert np.isnan(gradient[[NAN, INFINITE, BAD_LABEL, BLANK_LABEL], :4, :3]).all()
    assert not gradient[NAN, 4:].any()

    expected = jax.jit(lambda *xs: step(jax_miops.reference, *xs))(*inputs)
    jax.tree.map(lambda a, b: assert_close(a, b, atol=1e-5), (loss, gradient), expected)


def test_a_certain_row_has_a_loss_of_exactly_zero_and_a_huge_one_is_infeasible():
    logits = np.zeros((2, 3, 2, 3), np.float32)
    logits[0, :, 0, 1] = logits[0, :, 1, 0] = 200
    logits[1, ..., 1] = np.finfo(np.float32).min
    loss, gradient = on_kernels(loss_and_gradient(), 1.0, logits, np.int32([[1], [1]]))
    assert loss.tolist() == [0, np.inf]
    assert not gradient.any()


@pytest.mark.parametrize(("shape", "losses"), [((0, 3, 2, 4), []), ((2, 0, 2, 4), [np.inf, 0])])
def test_empty_logits(shape, losses):
    batch = np.zeros(shape, np.float32), np.int32([[1], [-1]])[: shape[0]]
    loss, gradient = jax.jit(lambda *xs: loss_and_gradient()(jax_miops, 1.0, *xs))(*batch)
    assert (loss.tolist(), gradient.shape) == (losses, shape)
    assert jax_miops.transducer_align(*batch).frames.tolist() == [[-1]] * shape[0]
