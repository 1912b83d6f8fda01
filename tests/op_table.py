"""Gathers each op's `table.py`, for the tests that run over all of them.

A table has three names:

    OPS         ways to call the op, for the transformation, sharding and lowering tests
    SIGNATURES  the released parameters of its public functions, to which a release may only add
    ERRORS      (error, message, call) for calls that the op and its reference must both refuse
"""

import importlib
from pathlib import Path

import jax
import numpy as np
from table_parts import KEY, ROWS, X

__all__ = ["ERRORS", "KEY", "OPS", "ROWS", "SIGNATURES", "X", "assert_trees_close"]

OPS, SIGNATURES, ERRORS = {}, {}, []
for file in sorted(Path(__file__).parent.glob("*/table.py")):
    table = importlib.import_module(f"{file.parent.name}.table")
    OPS |= table.OPS
    SIGNATURES |= table.SIGNATURES
    ERRORS += table.ERRORS


def assert_trees_close(actual, expected, tolerance=2e-5):
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, strict=True),
        *jax.device_get((actual, expected)),
    )
