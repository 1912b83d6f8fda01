"""The reference is the oracle, so it is checked against independent sources."""

import numpy as np
import pytest
from harness import vectors

import jax_miops
from jax_miops import reference


@pytest.mark.parametrize("ops", [jax_miops, reference])
def test_published_losses(ops):
    for case in vectors("pytorch")["cases"]:
        loss = ops.soft_margin_loss(case["input"], case["target"], reduction=case["reduction"])
        np.testing.assert_allclose(loss, case["expected_loss"], **case["tolerance"])
