import numpy as np
import pytest

from jax_miops.text.logits import as_logits

PROBABILITIES = np.random.default_rng(0).dirichlet(np.ones(5), (2, 4)).astype(np.float32)


@pytest.mark.parametrize(
    "logits",
    [np.log(PROBABILITIES), 3 * PROBABILITIES, np.zeros((3, 2)), np.array([[2.0, -1.0]])],
    ids=["logs", "positive", "zeros", "sum of 1"],
)
def test_logits_are_not_copied(logits):
    assert as_logits(logits) is logits


@pytest.mark.parametrize("padding", [0, -100, np.nan])
def test_padding_does_not_hide_probabilities(padding):
    padded = PROBABILITIES.copy()
    padded[1, 2:] = padding
    logs = as_logits(padded, np.array([4, 2]))
    np.testing.assert_allclose(logs[:, :2], np.log(PROBABILITIES[:, :2]), rtol=1e-6)


def test_a_frame_of_zeros_is_a_blank():
    assert as_logits(np.array([[1.0, 0, 0], [0, 0, 0]]), blank=2).argmax(-1).tolist() == [0, 2]
