"""Loads the extension modules and registers their FFI targets."""

import importlib
import re
from types import ModuleType

import jax
import jaxlib

# Lowering and target registration spell the platforms differently.
_XLA_NAMES = {"cpu": "cpu", "cuda": "CUDA", "rocm": "ROCM"}
_REINSTALL = "pip install --force-reinstall --no-deps --no-cache-dir ."
_NOT_BUILT = "they were not built"


def build_advice(platform: str) -> str:
    """How to get the kernels for a platform."""
    option = "" if platform == "cpu" else f"MIOPS_{platform.upper()}=ON "
    return f"To build them, run `{option}{_REINSTALL}` in the jax_miops source folder."


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def _register(module: ModuleType, platform: str) -> None:
    # Registering a handler from newer headers would break all of JAX, not only our ops.
    if _release(module.jaxlib_version) > _release(jaxlib.__version__):
        raise ImportError(
            f"they were built against jaxlib {module.jaxlib_version}, which is newer than the "
            f"installed {jaxlib.__version__}"
        )
    for name, handler in module.targets.items():
        jax.ffi.register_ffi_target(name, handler, platform=_XLA_NAMES[platform])


modules: dict[str, ModuleType] = {}
failures: dict[str, str] = {}  # Why a platform has no kernels.
for _platform in _XLA_NAMES:
    try:
        _module = importlib.import_module(f"jax_miops._{_platform}")
        _register(_module, _platform)
        modules[_platform] = _module
    except ImportError as _error:
        failures[_platform] = _NOT_BUILT if isinstance(_error, ModuleNotFoundError) else str(_error)

if "cpu" in failures:
    raise ImportError(f"jax_miops has no CPU kernels: {failures['cpu']}. {build_advice('cpu')}")

for _target in modules["cpu"].targets:
    jax.ffi.register_ffi_target_as_batch_partitionable(_target)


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
