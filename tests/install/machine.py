"""A mock machine, whose compilers and GPUs are shell scripts, for running cmake/gpu.cmake on."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from harness import ROOT

import cmake

SCRIPT = f"""
cmake_minimum_required(VERSION 3.28)
include("{ROOT}/cmake/gpu.cmake")
miops_find_compiler(${{platform}} ${{language}} "Some advice")
foreach(name ARCHITECTURES COMPILER FLAGS)
  message(STATUS "${{name}}=${{CMAKE_${{language}}_${{name}}}}")
endforeach()
message(STATUS "RUNTIME=${{MIOPS_PIP_HIP_RUNTIME}}")
message(STATUS "BUILT=${{MIOPS_HAS_${{platform}}}}")
"""


@dataclass
class Outcome:
    failed: bool
    complaints: str
    values: dict

    @property
    def chips(self):
        """What the module is built for, or None if it is left out."""
        return self.values["ARCHITECTURES"].split(";") if self.values["BUILT"] == "ON" else None


def write_program(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def write_printer(path, lines):
    return write_program(path, "\n".join(f"echo '{line}'" for line in lines))


def write_clang(folder, unknown="gfx9999"):
    body = f'case "$*" in *--offload-arch={unknown}*) exit 1; esac'
    return write_program(folder / "clang++", body)


def configure(folder, platform, choice="AUTO", env=None, **variables):
    """Runs the build's decisions for a platform. Only `folder`/bin is on PATH."""
    variables |= {"platform": platform, "language": {"CUDA": "CUDA", "ROCM": "HIP"}[platform]}
    variables[f"MIOPS_{platform}"] = choice
    (folder / "decide.cmake").write_text(SCRIPT)
    definitions = [f"-D{name}={value}" for name, value in variables.items()]
    done = subprocess.run(
        [Path(cmake.CMAKE_BIN_DIR, "cmake"), *definitions, "-P", "decide.cmake"],
        cwd=folder,
        env={"PATH": str(folder / "bin")} | (env or {}),
        capture_output=True,
        text=True,
    )
    values = dict(re.findall(r"(?m)^-- (\w+)=(.*)$", done.stdout))
    return Outcome(done.returncode != 0, " ".join(done.stderr.split()), values)
