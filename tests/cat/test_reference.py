"""The reference is the oracle, so it is checked against independent sources."""

import functools

import jax
import numpy as np
import pytest
from harness import vectors

import jax_miops
from jax_miops import reference


@pytest.mark.parametrize("ops", [jax_miops, reference])
def test_published_concatenations(ops):
    for case in vectors("onnx")["cases"]:
        assert ops.cat(case["inputs"], case["axis"]).tolist() == case["expected"]


@pytest.mark.parametrize("axis", [0, 1, -1, None])
def test_the_rows_of_one_array_are_joined_without_taking_it_apart(axis):
    rows = np.arange(2000 * 6, dtype=np.float32).reshape(2000, 2, 3)
    for ops in (jax_miops, jax_miops.reference):
        np.testing.assert_array_equal(ops.cat(rows, axis), np.concatenate(list(rows), axis))
        assert len(jax.make_jaxpr(functools.partial(ops.cat, axis=axis))(rows).eqns) < 5
