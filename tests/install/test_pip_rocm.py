"""Finding the compiler in ROCm's pip packages. CI also builds a wheel on such a layout."""

import shlex
import venv
from pathlib import Path

import pytest

from install.machine import configure, write_clang, write_program

# pip isolates a build with such a sitecustomize.py, on PYTHONPATH.
HIDE_THE_PACKAGES = """
import sys
sys.path[:] = [folder for folder in sys.path if "site-packages" not in folder]
"""


def make_environment(folder):
    venv.create(folder, symlinks=True)
    return folder / "bin/python3"


def install_rocm(environment):
    """Adds the files of rocm-sdk-core that the build looks at."""
    core = next(environment.glob("lib/*/site-packages")) / "_rocm_sdk_core"
    write_clang(core / "lib/llvm/bin")
    (core / "lib/llvm/amdgcn/bitcode").mkdir(parents=True)
    for name in ["__init__.py", "lib/libamdhip64.so.7", "lib/llvm/amdgcn/bitcode/ocml.bc"]:
        (core / name).touch()
    return core


@pytest.fixture
def python(tmp_path):
    return make_environment(tmp_path / "my environment")


@pytest.fixture
def core(python):
    return install_rocm(python.parent.parent)


def assert_builds_with(outcome, core, more_flags=()):
    assert outcome.chips, outcome.complaints
    assert Path(outcome.values["COMPILER"]) == core / "lib/llvm/bin/clang++"
    assert Path(outcome.values["RUNTIME"]) == core / "lib/libamdhip64.so.7"
    assert shlex.split(outcome.values["FLAGS"]) == [
        f"--rocm-path={core}",
        f"--rocm-device-lib-path={core}/lib/llvm/amdgcn/bitcode",
        *more_flags,
    ]


def test_it_is_found_in_the_environment_and_keeps_the_users_flags(tmp_path, python, core):
    outcome = configure(tmp_path, "ROCM", env={"HIPFLAGS": "-Werror"}, Python_EXECUTABLE=python)
    assert_builds_with(outcome, core, ["-Werror"])


def test_it_is_found_when_pip_hides_the_environment(tmp_path, python, core):
    (tmp_path / "sitecustomize.py").write_text(HIDE_THE_PACKAGES)
    env = {"PYTHONPATH": str(tmp_path), "PYTHONNOUSERSITE": "1"}
    assert_builds_with(configure(tmp_path, "ROCM", env=env, Python_EXECUTABLE=python), core)


@pytest.mark.parametrize("clue", ["VIRTUAL_ENV", "PATH", "HIPCXX", "the checkout"])
def test_it_is_found_from_a_build_environment_of_its_own(tmp_path, python, core, clue):
    builder = make_environment(tmp_path / "builder")
    clues = {
        "VIRTUAL_ENV": str(python.parent.parent),
        "PATH": f"{builder.parent}:{python.parent}",
        "HIPCXX": str(core / "lib/llvm/bin/clang++"),
    }
    env = {clue: clues[clue]} if clue in clues else {}
    if clue == "the checkout":
        make_environment(tmp_path / ".venv")
        core = install_rocm(tmp_path / ".venv")
    assert_builds_with(configure(tmp_path, "ROCM", env=env, Python_EXECUTABLE=builder), core)


def test_device_libraries_in_another_place_are_left_to_the_compiler(tmp_path, python, core):
    (core / "lib/llvm/amdgcn/bitcode/ocml.bc").unlink()
    outcome = configure(tmp_path, "ROCM", Python_EXECUTABLE=python)
    assert shlex.split(outcome.values["FLAGS"]) == [f"--rocm-path={core}"]


def test_a_named_compiler_wins(tmp_path, python, core):
    clang = write_clang(tmp_path / "system")
    outcome = configure(tmp_path, "ROCM", CMAKE_HIP_COMPILER=clang, Python_EXECUTABLE=python)
    assert (outcome.values["COMPILER"], outcome.values["RUNTIME"]) == (str(clang), "")


def test_a_broken_compiler_fails_only_a_forced_module(tmp_path, python, core):
    write_program(core / "lib/llvm/bin/clang++", "echo 'No headers here' >&2; exit 1")
    automatic = configure(tmp_path, "ROCM", Python_EXECUTABLE=python)
    assert (automatic.failed, automatic.chips) == (False, None)
    assert "No headers here" in automatic.complaints

    forced = configure(tmp_path, "ROCM", "ON", Python_EXECUTABLE=python)
    assert forced.failed
    assert "no working HIP compiler" in forced.complaints
