"""Negative labels at the end of a row are padding."""

import jax
import numpy as np
import pytest
from harness import assert_same_bits, normal

import jax_miops

LOGITS = normal(0, (3, 7, 4))

pytestmark = [
    pytest.mark.parametrize("ops", [jax_miops, jax_miops.reference], ids=["op", "reference"]),
    pytest.mark.parametrize("name", ["ctc_loss", "ctc_align"]),
]


def test_negative_padding_needs_no_lengths(ops, name):
    function, labels = getattr(ops, name), np.array([[1, 2, 3], [2, -100, -1], [-1, -1, -1]])
    expected = function(LOGITS, labels, None, [3, 1, 0])
    for call in (function, jax.jit(function)):
        jax.tree.map(assert_same_bits, call(LOGITS, labels), expected)


def test_a_negative_label_before_a_real_one_is_invalid(ops, name):
    function, labels = getattr(ops, name), np.array([[1, 2, 3], [2, -1, 1], [-1, 1, -1]])
    with pytest.raises(ValueError, match="row 1 has -1 at position 1"):
        function(LOGITS, labels)
    scores = jax.tree.leaves(jax.jit(function)(LOGITS, labels))[-1]
    assert np.isnan(scores.reshape(3, -1)[:, 0]).tolist() == [False, True, True]
