"""Loads the extension modules and registers their FFI targets."""

import contextlib
import importlib
import importlib.metadata
import importlib.util
from pathlib import Path
from types import ModuleType

import jax

from jax_miops._core import ffi_version

# Lowering and target registration spell the platforms differently.
_XLA_NAMES = {"cpu": "cpu", "cuda": "CUDA", "rocm": "ROCM"}
_REINSTALL = "pip install --force-reinstall --no-deps --no-cache-dir ."


def build_advice(platform: str) -> str:
    """How to get the kernels for a platform."""
    option = "" if platform == "cpu" else f"MIOPS_{platform.upper()}=ON "
    return f"To build them, run `{option}{_REINSTALL}` in the jax_miops source folder."


def _import_rocm_plugins() -> None:
    """Lets JAX's plugin load the HIP runtime, from wherever it finds it. This starts no GPU.

    A process gets one libamdhip64.so.7, the first that is asked for, and our module then shares it.
    """
    for plugin in importlib.metadata.entry_points(group="jax_plugins"):
        if "rocm" in plugin.name:
            with contextlib.suppress(Exception):  # JAX reports a broken plugin itself.
                plugin.load()


def _why_not_built(platform: str) -> str:
    """The build leaves its reason beside the CPU's module."""
    if "cpu" not in modules:
        return ""
    file = Path(modules["cpu"].__file__ or "").with_name(f"_{platform}_not_built.txt")
    return f", because {file.read_text()}" if file.exists() else ""


def _import_module(platform: str) -> ModuleType:
    name = f"jax_miops._{platform}"
    if importlib.util.find_spec(name) is None:
        raise ImportError("they were not built" + _why_not_built(platform))
    if platform == "rocm":
        _import_rocm_plugins()
    return importlib.import_module(name)


modules: dict[str, ModuleType] = {}
failures: dict[str, str] = {}  # Why a platform has no kernels.
for _platform in _XLA_NAMES:
    try:
        modules[_platform] = _import_module(_platform)
    except ImportError as _error:
        failures[_platform] = str(_error)

if "cpu" in failures:
    raise ImportError(f"jax_miops has no CPU kernels: {failures['cpu']}. {build_advice('cpu')}")

# One build makes all the modules, from the same headers.
ffi_version.require_accepted(modules["cpu"])

for _platform, _module in modules.items():
    for _target, _handler in _module.targets.items():
        jax.ffi.register_ffi_target(_target, _handler, platform=_XLA_NAMES[_platform])

_TARGETS = frozenset(modules["cpu"].targets)
for _target in _TARGETS:
    jax.ffi.register_ffi_target_as_batch_partitionable(_target)


class LeftOutError(RuntimeError):
    """An op was called that MIOPS_OPS left out of the build."""


def is_built(target: str) -> bool:
    return target in _TARGETS


def require_built(target: str) -> None:
    if not is_built(target):
        raise LeftOutError(
            f"this build of jax_miops has no {target}, since MIOPS_OPS left its op out. Pass "
            f'implementation="xla", or unset MIOPS_OPS and run `{_REINSTALL}` in the source folder'
        )


def kernel_platforms() -> tuple[str, ...]:
    """The platforms whose kernels this build has loaded.

    >>> "cpu" in jax_miops.kernel_platforms()
    True
    """
    return tuple(modules)


def export_checks() -> tuple[jax.export.DisabledSafetyCheck, ...]:
    """The `disabled_checks` that let `jax.export` include these ops.

    >>> loss = jax.jit(jax_miops.soft_margin_loss)
    >>> export = jax.export.export(loss, disabled_checks=jax_miops.export_checks())
    >>> export(jnp.ones(3), jnp.ones(3)).out_avals
    (ShapedArray(float32[]),)
    """
    return tuple(map(jax.export.DisabledSafetyCheck.custom_call, modules["cpu"].targets))
