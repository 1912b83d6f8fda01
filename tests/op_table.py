"""Gathers each op's `table.py`, for the tests that run over all of them.

A table has three names:

    OPS         ways to call the op, for the transformation, sharding and lowering tests
    SIGNATURES  the released parameters of its public functions, to which a release may only add
    ERRORS      (error, message, call) for calls that the op and its reference must both refuse
"""

import importlib
import os
from pathlib import Path

import jax
import numpy as np
import pytest
from table_parts import KEY, ROWS, X

from jax_miops._core import native

__all__ = ["ERRORS", "KEY", "OPS", "ROWS", "SIGNATURES", "X", "assert_trees_close"]


def _is_wanted(op):
    return not os.environ.get("MIOPS_OPS") or all(map(native.is_built, op.targets))


class _Ops(dict):
    def __missing__(self, name):
        if os.environ.get("MIOPS_OPS"):
            pytest.skip("MIOPS_OPS leaves its op out", allow_module_level=True)
        raise KeyError(name)


OPS, SIGNATURES, ERRORS = _Ops(), {}, []
for file in sorted(Path(__file__).parent.glob("*/table.py")):
    table = importlib.import_module(f"{file.parent.name}.table")
    OPS |= {name: op for name, op in table.OPS.items() if _is_wanted(op)}
    SIGNATURES |= table.SIGNATURES
    ERRORS += table.ERRORS


def assert_trees_close(actual, expected, tolerance=2e-5):
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, strict=True),
        *jax.device_get((actual, expected)),
    )
