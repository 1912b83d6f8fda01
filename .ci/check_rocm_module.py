"""Reads the notes of the ROCm module's code objects, and fails on what would hurt a real chip.

Usage: check_rocm_module.py LLVM_BIN MODULE ARCHITECTURE,...

A generic target, such as gfx11-generic, has one code object for its whole family.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

SHARED_LIMITS = {"gfx950": 160 << 10}
SHARED_LIMIT, ARGUMENT_LIMIT = 64 << 10, 4 << 10


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def kernels_in(llvm: Path, code_object: Path) -> Iterator[dict[str, str]]:
    notes = output_of(llvm / "llvm-readelf", "--notes", code_object)
    for entry in re.split(r"(?m)^  - (?=\.)", notes)[1:]:
        fields = dict(re.findall(r"(?m)^    \.(\w+): +(\S+)$", entry))
        yield fields | {"name": output_of(llvm / "llvm-cxxfilt", fields["name"]).strip()}


def faults_of(kernel: dict[str, str], chip: str) -> Iterator[str]:
    limits = {
        "group_segment_fixed_size": SHARED_LIMITS.get(chip, SHARED_LIMIT),
        "kernarg_segment_size": ARGUMENT_LIMIT,
    }
    if not re.search(r"Kernel<double", kernel["name"]):
        limits |= {"vgpr_spill_count": 0, "sgpr_spill_count": 0, "private_segment_fixed_size": 0}
    for field, limit in limits.items():
        if int(kernel[field]) > limit:
            yield f"{field} is {kernel[field]}"
    if kernel["wavefront_size"] != ("64" if chip.startswith("gfx9") else "32"):
        yield f"a wave has {kernel['wavefront_size']} lanes"


def main(llvm: Path, module: Path, chips: list[str]) -> int:
    failed = False
    with tempfile.TemporaryDirectory() as folder:
        output_of(llvm / "llvm-objdump", "--offloading", shutil.copy(module, folder))
        for chip in chips:
            kernels = [k for file in Path(folder).glob(f"*{chip}") for k in kernels_in(llvm, file)]
            faults = [f"{k['name']}: {fault}" for k in kernels for fault in faults_of(k, chip)]
            print(f"{chip}: {len(kernels)} kernels, {len(faults)} faults", *faults, sep="\n  ")
            failed |= bool(faults) or not kernels
    return failed


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3].split(",")))
