import os
import re
import signal
from types import SimpleNamespace

import jax
import jax.extend.backend
import numpy as np
import pytest
from harness import CPU_MODULE, IS_STAND_IN, python, targets_in

import jax_miops
from jax_miops._core import native
from jax_miops.driver import check, training_step, verify


@pytest.mark.parity
@pytest.mark.waves
@pytest.mark.boundary
@pytest.mark.slow
@pytest.mark.every_jax
def test_check_passes_and_reaches_every_kernel_variant(command):
    before = CPU_MODULE.kernel_runs() if IS_STAND_IN else {}
    printed = command("check")
    assert re.search(r"\nok +training step +run 1 .* run 4 ", printed)
    assert "All checks passed" in printed
    if IS_STAND_IN:
        after = CPU_MODULE.kernel_runs()
        idle = [kernel for kernel, runs in after.items() if runs == before[kernel]]
        # No op uses the probe, and a build of some ops may leave out those that use `sequence`.
        # One recurrent variant is only for chips that have more shared memory than this.
        spare = "ProbeKernel|MatrixProduct, 1024, 32"
        spare += "|::sequence::" if os.environ.get("MIOPS_OPS") else ""
        assert [kernel for kernel in idle if not re.search(spare, kernel)] == []


def test_each_block_of_the_training_step_calls_every_op():
    block = training_step.block_of(jax_miops, [op.layer for op in check.cases_of_each_op()])
    inputs = verify.cast_floats(training_step.Inputs.draw(np.random.default_rng(0)), np.float32)
    step = jax.jit(training_step.loss_and_gradients, static_argnums=0).lower(block, inputs)
    called = targets_in(step.compile().as_text())
    # Masks and tangents are other ways to call ops that are there.
    for target in [t for t in CPU_MODULE.targets if not re.search("mask|jvp", t)]:
        assert called.count(target) == training_step.DEPTH + training_step.BRANCHES, target
    assert training_step.BRANCHES > 16


CRASH = """
import os, signal, sys, jax_miops
from jax_miops.driver.main import main
jax_miops.cat = lambda *arguments, **options: os.kill(os.getpid(), signal.SIGSEGV)
sys.exit(main(["check"]))
"""


@pytest.mark.skipif("miops_cat" not in CPU_MODULE.targets, reason="MIOPS_OPS leaves cat out")
def test_a_case_that_kills_the_process_is_named():
    done = python("-c", CRASH, check=False)
    assert done.returncode == -signal.SIGSEGV
    assert done.stdout.splitlines()[-1] == "start  cat, aligned rows"


def test_check_shows_each_architecture_beside_those_built(command, monkeypatch):
    card = SimpleNamespace(device_kind="Radeon", compute_capability="gfx1100")
    backend = SimpleNamespace(devices=lambda: [card], platform_version="rocm 7")
    module = SimpleNamespace(architectures=("gfx90a", "gfx942"), jaxlib_version="0.10.2")
    monkeypatch.setattr(jax.extend.backend, "backends", lambda: {"rocm": backend})
    monkeypatch.setitem(native.modules, "rocm", module)
    monkeypatch.delitem(native.failures, "rocm", raising=False)
    monkeypatch.setattr(check, "checks", list)
    printed = command("check")
    assert "Devices for rocm: Radeon [architecture gfx1100]" in printed
    assert "Kernels for rocm: loaded, built against jaxlib 0.10.2 for gfx90a, gfx942" in printed


def test_check_says_how_to_build_missing_gpu_kernels(command, monkeypatch):
    backends = {"rocm": jax.extend.backend.get_backend()}
    monkeypatch.setattr(jax.extend.backend, "backends", lambda: backends)
    monkeypatch.setitem(native.failures, "rocm", "they were not built")
    printed = command("check", status=1)
    assert f"jax {jax.__version__}" in printed
    assert "MIOPS_ROCM=ON" in printed


def only(monkeypatch, name):
    wanted = [pair for pair in check.checks() if pair[0] == name]
    monkeypatch.setattr(check, "checks", lambda: wanted)


@pytest.mark.parametrize("cause", ["too large", "did not call miops_soft_margin"])
def test_check_fails_on_one_wrong_element_or_without_kernels(command, monkeypatch, cause):
    right = jax_miops.soft_margin_loss

    def wrong(*args, **options):
        return right(*args, **options).at[2, 7].add(0.25)

    right(np.ones(1), 1)  # This skips the test if MIOPS_OPS leaves it out.
    only(monkeypatch, "soft margin, none")
    stand_in = wrong if cause == "too large" else jax_miops.reference.soft_margin_loss
    monkeypatch.setattr(jax_miops, "soft_margin_loss", stand_in)
    assert cause in command("check", status=1)


def test_an_infinite_result_must_be_the_same_infinity():
    expected = np.array([2.0, -np.inf])
    assert check._worst_error(np.float32([2.5, -np.inf]), expected) == 0.25
    for wrong in (np.inf, np.nan, -1e30):
        assert check._worst_error(np.float32([2, wrong]), expected) == np.inf
