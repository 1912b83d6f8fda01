"""Ways to run an op and its oracle."""

import collections
import functools
import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import joblib
import numpy as np
import pytest

import jax_miops

ROOT = Path(__file__).parent.parent
CPU_MODULE = sys.modules["jax_miops._cpu"]
IS_STAND_IN = hasattr(CPU_MODULE, "configure")
# For a new interpreter whose programs take longer to optimise than to run.
QUICK_CPU = {"JAX_PLATFORMS": "cpu", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
ORACLE_CALLS = collections.Counter()  # By test.


def targets_in(text):
    """The kernels that StableHLO or HLO text calls."""
    return re.findall(r'(?:custom_call @|custom_call_target=")(miops_\w+)', text)


class Forced:
    """`jax_miops`, with an `implementation` for each call that names none."""

    def __init__(self, implementation):
        self.implementation = implementation

    def __getattr__(self, name):
        found = getattr(jax_miops, name)
        if inspect.isfunction(found) and "implementation" in inspect.signature(found).parameters:
            return functools.partial(found, implementation=self.implementation)
        return found


def on_kernels(function, *arguments, implementation="kernel"):
    """Runs `function(ops, *arguments)`, and checks that kernels did it, repeatably.

    "auto" is for calls in which a part is XLA's by design, such as fused dropout.
    """
    ops = Forced(implementation)
    compiled = jax.jit(lambda *xs: function(ops, *xs)).lower(*arguments).compile()
    targets = targets_in(compiled.as_text())
    assert targets, "no kernel ran"
    assert not getattr(function, "has_gradient", False) or any(t.endswith("_bwd") for t in targets)

    def run(reverse=False, misalign=False):
        if IS_STAND_IN:
            CPU_MODULE.configure(reverse, misalign)
        return jax.device_get(compiled(*arguments))

    if IS_STAND_IN:
        misaligned = run(misalign=True)
    again, results = run(reverse=True), run()
    jax.tree.map(assert_same_bits, again, results)
    if IS_STAND_IN:
        jax.tree.map(lambda a, b: assert_close(a, b, atol=2e-6), misaligned, results)
    return results


def in_float64(function, *arguments):
    """Runs `function(jax_miops.reference, *arguments)` in float64 on the CPU."""
    test = os.environ["PYTEST_CURRENT_TEST"]
    ORACLE_CALLS[test] += 1
    return _in_float64(test, ORACLE_CALLS[test], function, jax.tree.map(widen, arguments))


# CI runs the parity tests on several builds, and names a new folder in which they share oracles.
@joblib.Memory(os.environ.get("MIOPS_TEST_ORACLES"), verbose=0).cache(ignore=["function"])
def _in_float64(test, call_number, function, widened):
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        return jax.device_get(jax.jit(lambda *xs: function(jax_miops.reference, *xs))(*widened))


def with_gradient(function):
    """Turns f(ops, x, ...) into f(ops, cotangent, x, ...), which also returns x's gradient."""

    def value_and_gradient(ops, cotangent, x, *rest):
        value, pull_back = jax.vjp(lambda x: function(ops, x, *rest), x)
        return value, pull_back(jnp.broadcast_to(cotangent, value.shape).astype(value.dtype))[0]

    value_and_gradient.has_gradient = True
    return value_and_gradient


def widen(x):
    x = np.asarray(x)
    return x.astype(np.float64) if jnp.issubdtype(x.dtype, jnp.floating) else x


def normal(seed, shape, dtype=np.float32, scale=1):
    return np.asarray(scale * np.random.default_rng(seed).standard_normal(shape)).astype(dtype)


def assert_close(actual, expected, ulps=4, atol=0):
    """A half type gets one rounding. Results under the smallest normal float32 may be flushed."""
    actual = np.asarray(actual)
    assert actual.shape == np.shape(expected)
    if not jnp.issubdtype(actual.dtype, jnp.floating):
        return np.testing.assert_array_equal(actual, expected)
    info = jnp.finfo(actual.dtype)
    rtol = float(info.eps) * (1 if info.bits == 16 else ulps)
    atol += max(float(info.smallest_subnormal), 1e-37)
    np.testing.assert_allclose(widen(actual), widen(expected), rtol=rtol, atol=atol)


def assert_same_bits(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(
        *(np.frombuffer(x.tobytes(), np.uint8) for x in (actual, expected))
    )


def outside_folder(name=None):
    """The folder that MIOPS_VECTORS names, or one beside it."""
    if not os.environ.get("MIOPS_VECTORS"):
        pytest.skip("MIOPS_VECTORS is not set")
    folder = Path(os.environ["MIOPS_VECTORS"])
    return folder.parent / name if name else folder


def vectors(name):
    """Published test values."""
    return json.loads((outside_folder() / f"{name}.json").read_text())


def python(*arguments, env=None, check=True):
    """Runs a new interpreter."""
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}))
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done
