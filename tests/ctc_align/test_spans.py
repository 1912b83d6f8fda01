import numpy as np
import pytest

import jax_miops


@pytest.mark.parametrize("ops", [jax_miops, jax_miops.reference])
def test_spans(ops):
    path, probabilities = [0, 0, 5, 0, 2, 5, -1], [0.2, 0.4, 1, 0.5, 0.6, 1, 1]
    spans = ops.ctc_spans(np.int32(path), np.log(probabilities), blank=5)
    assert [span[:3] for span in spans] == [(0, 0, 2), (0, 3, 4), (2, 4, 5)]
    assert [span.score for span in spans] == pytest.approx([0.3, 0.5, 0.6])
    assert ops.ctc_spans([], []) == ops.ctc_spans([-1], [-np.inf]) == []


@pytest.mark.parametrize("seed", range(20))
def test_random_paths_give_the_spans_of_the_reference(seed):
    rng = np.random.default_rng(seed)
    path, log_probs = rng.integers(-1, 3, seed), -rng.exponential(1, seed)
    actual = jax_miops.ctc_spans(path, log_probs, blank=1)
    expected = jax_miops.reference.ctc_spans(path, log_probs, blank=1)
    assert [span[:3] for span in actual] == [span[:3] for span in expected]
    assert [span.score for span in actual] == pytest.approx([span.score for span in expected])
