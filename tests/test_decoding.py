import jax
import numpy as np
import pytest
from ctc_cases import collapse, random_batch

import jax_miops


@pytest.mark.parametrize("blank", [0, -1])
def test_greedy_decoding(dtype, blank):
    logits, _, lengths, _ = random_batch(9, 30, 3, 1, dtype)
    labels, counts = jax.jit(jax_miops.ctc_greedy_decode, static_argnames="blank")(
        logits, lengths, blank=blank
    )
    assert labels.dtype == counts.dtype == np.int32
    for row, length, actual, count in zip(logits, lengths, labels.tolist(), counts, strict=True):
        expected = collapse(row[:length].argmax(-1), blank % 3)
        assert (actual, count) == (expected + [-1] * (30 - len(expected)), len(expected))


def test_greedy_decoding_marks_a_traced_length_that_is_out_of_range():
    decoded = jax.jit(jax_miops.ctc_greedy_decode)(np.ones((3, 2, 2)) * [0, 1], np.int32([0, 2, 3]))
    assert decoded.lengths.tolist() == [0, 1, -1]
    assert jax_miops.ctc_greedy_decode(np.zeros((2, 0, 3))).lengths.tolist() == [0, 0]


def test_spans():
    path, probabilities = [0, 0, 5, 0, 2, 5, -1], [0.2, 0.4, 1, 0.5, 0.6, 1, 1]
    spans = jax_miops.ctc_spans(np.int32(path), np.log(probabilities), blank=5)
    assert [span[:3] for span in spans] == [(0, 0, 2), (0, 3, 4), (2, 4, 5)]
    assert [span.score for span in spans] == pytest.approx([0.3, 0.5, 0.6])
    assert jax_miops.ctc_spans([], []) == jax_miops.ctc_spans([-1], [-np.inf]) == []
