"""The `check` command: describes the installation, and verifies every kernel variant."""

import functools
import platform
import re
from importlib import metadata
from typing import Any

import jax
import jax.extend.backend
import jax.numpy as jnp
import numpy as np

import jax_miops
from jax_miops import _native
from jax_miops.driver import verify
from jax_miops.driver.check_cases import Case, cases

# For the worst element, relative to the largest. Results of other dtypes must be exact.
_TOLERANCES = {"float64": 1e-10, "float32": 2e-5, "bfloat16": 2**-7, "float16": 2**-10}


def check() -> bool:
    _describe()
    missing = [name for name in jax.extend.backend.backends() if name in _native.failures]
    for name in missing:
        print(f"FAILED: JAX has a {name} GPU, but no kernels for it. {_native.build_advice(name)}")
    if missing:
        return False
    device = jax.devices()[0]
    print(f"\nOn {device} against the float64 reference, with the worst relative error:")
    failures = sum(map(_count_failures, cases()))
    print(f"\n{failures} checks FAILED" if failures else "\nAll checks passed")
    return not failures


def _describe() -> None:
    versions = {each.name: each.version for each in metadata.distributions()}
    wanted = sorted(name for name in versions if re.match("jax|numpy$", name or ""))
    print(f"Python {platform.python_version()} on {platform.platform()}")
    print("Packages:", ", ".join(f"{name} {versions[name]}" for name in wanted))
    for name, backend in jax.extend.backend.backends().items():
        kinds = ", ".join(device.device_kind for device in backend.devices())
        print(f"Devices for {name}: {kinds} ({' '.join(backend.platform_version.split())})")
    for name, module in _native.modules.items():
        print(f"Kernels for {name}: loaded, built against jaxlib {module.jaxlib_version}")
    for name, reason in _native.failures.items():
        print(f"Kernels for {name}: not loaded: {reason}")


def _count_failures(case: Case) -> int:
    expected = verify.reference_call(case.function, case.inputs)()
    verdicts = {dtype: _verdict(case, dtype, expected) for dtype in case.dtypes}
    failures = sum(not passed for passed, _ in verdicts.values())
    details = ", ".join(f"{dtype} {detail}" for dtype, (_, detail) in verdicts.items())
    print(f"{'FAILED' if failures else 'ok':7}{case.name:35}{details}", flush=True)
    return failures


def _verdict(case: Case, dtype: str, expected: Any) -> tuple[bool, str]:
    inputs = verify.cast_floats(case.inputs, jnp.dtype(dtype))
    with jax.enable_x64(case.needs_x64 or dtype == "float64"):
        try:
            compiled = jax.jit(functools.partial(case.function, jax_miops)).lower(*inputs).compile()
            actual = jax.device_get(compiled(*inputs))
        except jax.errors.JaxRuntimeError as error:  # The other cases still tell us something.
            return False, f"raised {str(error).splitlines()[0]}"
    called = re.findall(r'custom_call_target="miops_(\w+)"', compiled.as_text() or "")
    for target in set(case.targets) - set(called):
        return False, f"did not call miops_{target}"
    results = list(zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True))
    errors = [_worst_error(*pair) for pair in results]
    tolerances = [_TOLERANCES.get(result.dtype.name, 0) for result, _ in results]
    passed = bool(np.less_equal(errors, tolerances).all())
    return passed, f"{np.max(errors):.0e}" + ("" if passed else " (too large)")


def _worst_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """Unlike `rms_range`, this cannot average away one wrong element."""
    return float(np.abs(actual.astype(float) - expected).max() / np.abs(expected).max())
