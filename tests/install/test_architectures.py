"""Which chips the build chooses."""

import importlib.metadata
import re

import pytest

from install.machine import configure, write_clang, write_printer, write_program

CUDA_13 = [75, 80, 86, 87, 88, 89, 90, 100, 110, 103, 120, 121]
CUDA_12_4 = [50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90]

# The chips that each of LLVM's generic targets runs on.
FAMILIES = {
    "gfx10-1-generic": "gfx101[0-3]",
    "gfx10-3-generic": "gfx103[0-6]",
    "gfx11-generic": "gfx11[05][0-3]",
    "gfx12-generic": "gfx120[01]",
}


def with_nvidia(folder, gpus, known=CUDA_13, **options):
    nvcc = write_printer(folder / "nvcc", [f"sm_{chip}" for chip in known])
    if gpus:
        write_printer(folder / "bin/nvidia-smi", gpus)
    return configure(folder, "CUDA", CMAKE_CUDA_COMPILER=nvcc, **options)


def with_amd(folder, gpus, unknown="gfx9999", lister="amdgpu-arch", **options):
    if gpus:
        write_printer(folder / "llvm" / lister, gpus)
    clang = write_clang(folder / "llvm", unknown)
    return configure(folder, "ROCM", CMAKE_HIP_COMPILER=clang, **options)


@pytest.mark.parametrize(
    ("machine", "gpus", "chips"),
    [
        (with_nvidia, ["9.0", "8.6", "9.0", "12.0"], ["90", "86", "120"]),
        (with_amd, ["gfx90a", "gfx1151", "gfx90a"], ["gfx90a", "gfx1151"]),
    ],
)
def test_it_builds_for_this_machines_gpus(tmp_path, machine, gpus, chips):
    outcome = machine(tmp_path, gpus)
    assert (outcome.chips, outcome.complaints) == (chips, "")


def test_a_newer_llvm_lists_the_gpus_under_another_name(tmp_path):
    assert with_amd(tmp_path, ["gfx950"], lister="offload-arch").chips == ["gfx950"]


@pytest.mark.parametrize("choice", ["AUTO", "ON"])
@pytest.mark.parametrize(
    ("machine", "gpus", "unknown", "chips"),
    [
        (with_nvidia, ["7.0", "8.0"], "70", ["80"]),
        (with_amd, ["gfx1100", "gfx9999"], "gfx9999", ["gfx1100"]),
    ],
)
def test_a_gpu_that_the_compiler_does_not_know_is_left_out(
    tmp_path, choice, machine, gpus, unknown, chips
):
    outcome = machine(tmp_path, gpus, choice=choice)
    assert (outcome.failed, outcome.chips) == (False, chips)
    assert re.search(f"Warning.*architecture {unknown}, .* does not know", outcome.complaints)


@pytest.mark.parametrize(("machine", "gpu"), [(with_nvidia, "7.0"), (with_amd, "gfx9999")])
def test_with_no_known_gpu_only_a_forced_module_fails_the_install(tmp_path, machine, gpu):
    automatic = machine(tmp_path, [gpu])
    assert (automatic.failed, automatic.chips) == (False, None)
    assert "does not know" in automatic.complaints

    forced = machine(tmp_path, [gpu], choice="ON")
    assert forced.failed
    assert "knows none of this machine's GPUs" in forced.complaints


def test_named_chips_win_over_this_machines(tmp_path):
    assert with_nvidia(tmp_path, ["7.0"], MIOPS_CUDA_ARCHITECTURES="8.0, sm_90").chips == [
        "80",
        "90",
    ]
    named = "gfx942:xnack+,gfx11-generic"
    assert with_amd(tmp_path, ["gfx90a"], MIOPS_ROCM_ARCHITECTURES=named).chips == named.split(",")


@pytest.mark.parametrize(
    ("known", "chips"),
    [
        (CUDA_13, ["75-real", "80-real", "90-real", "100-real", "110-real", "120"]),
        (CUDA_12_4, ["75-real", "80-real", "90"]),
    ],
)
def test_without_a_gpu_cuda_goes_as_far_as_the_compiler(tmp_path, known, chips):
    write_program(tmp_path / "bin/nvidia-smi", "echo 'No driver 1.0'; exit 9")
    outcome = with_nvidia(tmp_path, [], known)
    assert (outcome.chips, outcome.complaints) == (chips, "")


def test_without_a_gpu_rocm_covers_the_chips_of_jaxs_extras(tmp_path):
    extras = " ".join(importlib.metadata.metadata("jax").get_all("Provides-Extra"))
    # Later releases may name chips that we have not compiled for, so only up to RDNA 4.
    chips = set(re.findall(r"device-(gfx9\w\w|gfx1[01][0-5]\d|gfx120[01])\b", extras))
    chips |= {"gfx908", "gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1151", "gfx1201"}
    covered = "|".join(FAMILIES.get(target, target) for target in with_amd(tmp_path, []).chips)
    assert [chip for chip in chips if not re.fullmatch(covered, chip)] == []


def test_without_a_gpu_rocm_goes_as_far_as_the_compiler(tmp_path):
    everything = with_amd(tmp_path, []).chips
    everything.remove("gfx950")
    assert with_amd(tmp_path, [], unknown="gfx950").chips == everything


def test_off_builds_nothing_and_a_misspelt_choice_is_an_error(tmp_path):
    assert with_nvidia(tmp_path, ["9.0"], choice="off").chips is None
    assert "takes AUTO, ON or OFF" in with_nvidia(tmp_path, ["9.0"], choice="maybe").complaints


@pytest.mark.parametrize("named", ["", "80"])
@pytest.mark.parametrize(("platform", "language"), [("CUDA", "CUDA"), ("ROCM", "HIP")])
def test_a_compiler_without_cxx20_fails_only_a_forced_module(tmp_path, platform, language, named):
    old = write_program(tmp_path / "old", 'case "$*" in *c++20*) exit 1; esac; echo sm_80')
    options = {f"CMAKE_{language}_COMPILER": old, f"MIOPS_{platform}_ARCHITECTURES": named}
    for choice in ("AUTO", "ON"):
        outcome = configure(tmp_path, platform, choice, **options)
        assert outcome.failed if choice == "ON" else (not outcome.failed and outcome.chips is None)
        assert "old cannot compile C++20. Some advice" in outcome.complaints
