"""The `check` command: describes the installation, and verifies every kernel variant."""

import functools
import importlib
import math
import pkgutil
import platform
import re
from collections.abc import Callable, Iterator, Sequence
from importlib import metadata
from types import ModuleType
from typing import NamedTuple

import jax
import jax.extend.backend
import jax.numpy as jnp
import numpy as np

import jax_miops.ops
from jax_miops._core import native
from jax_miops._core.cases import Case
from jax_miops.driver import beam_cases, data, training_step, verify

# For the worst element, relative to the largest. Results of other dtypes must be exact.
_TOLERANCES = {"float64": 1e-10, "float32": 2e-5, "bfloat16": 2**-7, "float16": 2**-10}
# A runtime records a step on its first run, and replays or updates it on later ones.
_TRAINING_RUNS = 4


class Verdict(NamedTuple):
    passed: bool
    detail: str


def check() -> bool:
    _describe()
    missing = [name for name in jax.extend.backend.backends() if name in native.failures]
    for name in missing:
        print(f"FAILED: JAX has a {name} GPU, but no kernels for it. {native.build_advice(name)}")
    if missing:
        return False
    print(f"\nOn {jax.devices()[0]} against the float64 reference, with the worst relative error:")
    failures = sum(_report(name, verdicts) for name, verdicts in checks())
    print(f"\n{failures} checks FAILED" if failures else "\nAll checks passed")
    return not failures


def checks() -> Iterator[tuple[str, Callable[[], dict[str, Verdict]]]]:
    for case in cases():
        yield case.name, functools.partial(_run_case, case)
    yield "training step", _run_training_step


def cases() -> Iterator[Case]:
    for op in _built(cases_of_each_op()):
        yield from op.cases(data.generator())


def _built(ops: list[ModuleType]) -> Iterator[ModuleType]:
    """MIOPS_OPS may have left some out."""
    for op in ops:
        if native.is_built(f"miops_{next(op.cases(data.generator())).targets[0]}"):
            yield op


def cases_of_each_op() -> list[ModuleType]:
    folders = pkgutil.iter_modules(jax_miops.ops.__path__, "jax_miops.ops.")
    return [_cases_in(folder.name) for folder in folders if folder.ispkg]


def _cases_in(folder: str) -> ModuleType:
    return (
        beam_cases if folder.endswith(".ctc_beam") else importlib.import_module(f"{folder}.cases")
    )


def _describe() -> None:
    versions = {each.name: each.version for each in metadata.distributions()}
    wanted = sorted(name for name in versions if re.match("jax|rocm|numpy$", name or ""))
    print(f"Python {platform.python_version()} on {platform.platform()}")
    print("Packages:", ", ".join(f"{name} {versions[name]}" for name in wanted))
    for name, backend in jax.extend.backend.backends().items():
        kinds = ", ".join(map(_describe_device, backend.devices()))
        print(f"Devices for {name}: {kinds} ({' '.join(backend.platform_version.split())})")
    for name, module in native.modules.items():
        chips = f" for {', '.join(module.architectures)}" if module.architectures else ""
        print(f"Kernels for {name}: loaded, built against jaxlib {module.jaxlib_version}{chips}")
    for name, reason in native.failures.items():
        print(f"Kernels for {name}: not loaded: {reason}")


def _describe_device(device: jax.Device) -> str:
    architecture = getattr(device, "compute_capability", None)  # Only GPUs have one.
    return device.device_kind + (f" [architecture {architecture}]" if architecture else "")


def _report(name: str, run: Callable[[], dict[str, Verdict]]) -> int:
    """Returns the number of failures."""
    # If the process dies, this is its last line.
    print(f"{'start':7}{name}", flush=True)
    verdicts = run()
    failures = sum(not verdict.passed for verdict in verdicts.values())
    details = ", ".join(f"{title} {verdict.detail}" for title, verdict in verdicts.items())
    print(f"{'FAILED' if failures else 'ok':7}{name:35}{details}", flush=True)
    return failures


def _run_case(case: Case) -> dict[str, Verdict]:
    expected = verify.reference_call(case.function, case.inputs)()
    verdicts = {}
    for dtype in case.dtypes:
        with jax.enable_x64(case.needs_x64 or dtype == "float64"):
            step = jax.jit(functools.partial(case.function, jax_miops))
            inputs = verify.cast_floats(case.inputs, jnp.dtype(dtype))
            verdicts[dtype] = _judge(step, inputs, expected, case.targets)
    return verdicts


def _run_training_step() -> dict[str, Verdict]:
    layers = [op.layer for op in _built(cases_of_each_op())]
    block = training_step.block_of(jax_miops, layers)
    step = jax.jit(functools.partial(training_step.loss_and_gradients, block))
    reference_block = training_step.block_of(jax_miops.reference, layers)
    random, verdicts = data.generator(), {}
    for run in range(1, _TRAINING_RUNS + 1):
        inputs = training_step.Inputs.draw(random)
        with verify.float64_on_cpu():  # Outside jit, so that the block is compiled only once.
            expected = jax.device_get(training_step.loss_and_gradients(reference_block, inputs))
        narrowed = verify.cast_floats(inputs, np.float32)
        verdicts[f"run {run}"] = _judge(step, [narrowed], expected, targets=[])
    return verdicts


def _judge(
    step: jax.stages.Wrapped, inputs: Sequence[object], expected: object, targets: Sequence[str]
) -> Verdict:
    try:
        compiled = step.lower(*inputs).compile()
        actual = jax.device_get(compiled(*inputs))
    except jax.errors.JaxRuntimeError as error:  # The other cases still tell us something.
        return Verdict(False, f"raised {str(error).splitlines()[0]}")
    called = re.findall(r'custom_call_target="miops_(\w+)"', compiled.as_text() or "")
    for target in targets:
        if target not in called:
            return Verdict(False, f"did not call miops_{target}")
    results = list(zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True))
    errors = [_worst_error(*pair) for pair in results]
    tolerances = [_TOLERANCES.get(result.dtype.name, 0) for result, _ in results]
    passed = bool(np.less_equal(errors, tolerances).all())
    return Verdict(passed, f"{np.max(errors):.0e}" + ("" if passed else " (too large)"))


def _worst_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """Unlike `rms_range`, this cannot average away one wrong element."""
    is_finite = np.isfinite(expected)
    if (actual != expected)[~is_finite].any():  # Such as the score of an unused hypothesis.
        return math.inf
    errors = np.abs(actual[is_finite].astype(float) - expected[is_finite])
    return float(errors.max() / np.abs(expected[is_finite]).max())
