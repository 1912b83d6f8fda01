"""Checks that XLA will accept a module's handlers.

JAX hands them to XLA only when a backend starts. If XLA refuses one, that backend fails, and with
it every JAX program in the process. XLA accepts an old FFI version for at least 12 months.
"""

import os
import re
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import jax
import jaxlib

# In this range, each XLA is known to accept the versions before its own: jaxlib 0.10.2 to 0.12.2.
_OLDEST_KNOWN, _NEWEST_KNOWN = (0, 3), (0, 6)

_TRIAL = """
import importlib.util, sys, jax
spec = importlib.util.spec_from_file_location("_cpu", sys.argv[1])
module = importlib.util.module_from_spec(spec)
spec.loader.exec_module(module)
jax.devices()
print("Only the handler can fail from here on.", flush=True)
jax.ffi.register_ffi_target(*next(iter(module.targets.items())))
"""


def require_accepted(module: ModuleType) -> None:
    """Raises ImportError if the installed jaxlib would refuse the CPU module's handlers."""
    built = module.metadata(next(iter(module.targets)))["ffi_version"]
    installed = _installed_version()
    if built == installed or _OLDEST_KNOWN <= built <= installed <= _NEWEST_KNOWN:
        return
    if built > installed or _is_refused(module):
        raise ImportError(
            f"jax_miops was built against jaxlib {module.jaxlib_version}, for version "
            f"{built[0]}.{built[1]} of XLA's FFI, which the installed jaxlib {jaxlib.__version__} "
            "refuses. To rebuild it for this jaxlib, run `pip install scikit-build-core nanobind "
            "cmake` and then `pip install --no-build-isolation --force-reinstall --no-deps "
            "--no-cache-dir .` in the jax_miops source folder."
        )


def _installed_version() -> tuple[int, ...]:
    header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text(encoding="utf-8")
    return tuple(map(int, re.findall(r"#define XLA_FFI_API_(?:MAJOR|MINOR) (\d+)", header)))


def _is_refused(module: ModuleType) -> bool:
    """XLA does not publish the oldest version that it accepts, so another process tries."""
    trial = subprocess.run(
        [sys.executable, "-P", "-c", _TRIAL, str(module.__file__)],
        env=os.environ | {"JAX_PLATFORMS": "cpu"},
        capture_output=True,
    )
    return trial.returncode != 0 and b"Only the handler" in trial.stdout
