"""Importing the package with a mock in place of one extension module."""

import importlib.util
import os
import subprocess

import jax
import jaxlib
import pytest
from harness import python

from jax_miops._core import ffi_version

SUBSTITUTE = """
import importlib.util, sys
class Finder:
    def find_spec(self, name, *rest):
        if name == sys.argv[1]:
            return importlib.util.spec_from_file_location(name, sys.argv[2])
sys.meta_path.insert(0, Finder())
"""

# Answers XLA's question about its version, and does nothing else.
HANDLER = """
#include "xla/ffi/api/c_api.h"
extern "C" XLA_FFI_Error* Handler(XLA_FFI_CallFrame* frame) {{
  XLA_FFI_Metadata* answer = ((XLA_FFI_Metadata_Extension*)frame->extension_start)->metadata;
  answer->api_version.major_version = {0};
  answer->api_version.minor_version = {1};
  return nullptr;
}}
"""

CPU_MODULE = """
import ctypes, jax
targets = {{"mock": jax.ffi.pycapsule(ctypes.CDLL("{library}").Handler)}}
jaxlib_version = "0.1.2"
def metadata(target):
    return {{"ffi_version": {version}}}
"""

# As the real one does, this asks for the runtime by its name alone.
ROCM_MODULE = """
import ctypes
targets = {}
runtime = ctypes.CDLL("libamdhip64.so.7")
"""


def run_with(name, file, script, env=None):
    return python("-c", SUBSTITUTE + script, f"jax_miops.{name}", file, env=env).stdout


def compile_library(path, source):
    command = [os.environ.get("CXX", "c++"), "-shared", "-fPIC", f"-I{jax.ffi.include_dir()}"]
    command += [f"-Wl,-soname,{path.name}", "-o", path, "-x", "c++", "-"]
    subprocess.run(command, input=source, text=True, check=True)
    return path


def write_cpu_module(folder, version):
    library = compile_library(folder / "handler.so", HANDLER.format(*version))
    (folder / "mock_cpu.py").write_text(CPU_MODULE.format(library=library, version=version))
    return folder / "mock_cpu.py"


def install_plugin(folder, name, source):
    (folder / f"{name}.py").write_text(source)
    (folder / f"{name}-1.dist-info").mkdir()
    (folder / f"{name}-1.dist-info/METADATA").write_text(f"Name: {name}\nVersion: 1\n")
    (folder / f"{name}-1.dist-info/entry_points.txt").write_text(f"[jax_plugins]\n{name}={name}\n")


@pytest.mark.parametrize("version", [(0, 0), (0, 999)], ids=["too old", "too new"])
def test_a_refused_ffi_version_is_an_import_error_and_jax_still_works(tmp_path, version):
    script = """
try:
    import jax_miops
except ImportError as error:
    print(error)
import jax
print(jax.numpy.ones(3).sum())
"""
    message, total = run_with("_cpu", write_cpu_module(tmp_path, version), script).splitlines()
    assert f"against jaxlib 0.1.2, for version 0.{version[1]} of XLA's FFI" in message
    assert f"installed jaxlib {jaxlib.__version__} refuses" in message
    assert "pip install --no-build-isolation" in message
    assert total == "3.0"


def test_an_unknown_jaxlib_that_accepts_the_version_is_no_error(tmp_path, monkeypatch):
    file = write_cpu_module(tmp_path, ffi_version._installed_version())
    spec = importlib.util.spec_from_file_location("mock_cpu", file)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)

    trials, run = [], subprocess.run

    def record(*arguments, **options):
        trials.append(run(*arguments, **options))
        return trials[-1]

    monkeypatch.setattr(subprocess, "run", record)
    ffi_version.require_accepted(module)
    assert trials == []

    monkeypatch.setattr(ffi_version, "_installed_version", lambda: (0, 999))
    ffi_version.require_accepted(module)
    assert [trial.returncode for trial in trials] == [0]


def test_the_rocm_module_shares_the_runtime_of_jaxs_plugin(tmp_path):
    # The plugin's runtime lies where only the plugin looks. Another is on the search path.
    for number, folder in enumerate(["other", "plugins"]):
        (tmp_path / folder).mkdir()
        source = f'extern "C" int Which() {{ return {number}; }}'
        runtime = compile_library(tmp_path / folder / "libamdhip64.so.7", source)
    install_plugin(tmp_path, "broken_rocm", "raise AttributeError")
    install_plugin(tmp_path, "mock_rocm", f"import ctypes; ctypes.CDLL('{runtime}')")
    (tmp_path / "module.py").write_text(ROCM_MODULE)

    script = f"""
sys.path.insert(0, "{tmp_path}")
import jax_miops
print(jax_miops._core.native.modules["rocm"].runtime.Which())
"""
    env = {"LD_LIBRARY_PATH": str(tmp_path / "other")}
    assert run_with("_rocm", tmp_path / "module.py", script, env) == "1\n"


def test_a_gpu_module_that_cannot_load_leaves_the_cpu_working(tmp_path):
    (tmp_path / "_rocm.so").write_text("not a library")
    script = "import jax_miops as m; print(m.cat([[1], [2]]), m._core.native.failures['rocm'])"
    printed = run_with("_rocm", tmp_path / "_rocm.so", script, {"JAX_PLATFORMS": "cpu"})
    assert printed.startswith(f"[1 2] {tmp_path}/_rocm.so")
