"""The emulator refuses what hardware would. `.ci/emulate` also plants faults in real kernels."""

import os
import signal

import pytest
from harness import CPU_MODULE, IS_STAND_IN, python

pytestmark = [
    pytest.mark.parity,
    pytest.mark.waves,
    pytest.mark.skipif(not IS_STAND_IN, reason="MIOPS_TEST_KERNELS is not set"),
]


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ("none", ""),
        ("shared", "too much shared memory"),
        ("threads", "too many threads"),
        ("grid", "an empty grid"),
        ("barrier", "part of a block skipped a barrier"),
        ("shuffle", "part of a wave skipped a shuffle"),
    ],
)
def test_refusals(fault, error):
    assert CPU_MODULE.misbehave(fault) == error


def test_a_launch_with_no_code_for_the_gpu_crashes_as_in_hip():
    script = "import _cpu; _cpu.use_gpu(1); _cpu.misbehave('none')"
    done = python("-c", script, env={"PYTHONPATH": os.environ["MIOPS_TEST_KERNELS"]}, check=False)
    assert done.returncode == -signal.SIGSEGV


@pytest.mark.skipif(not hasattr(CPU_MODULE, "chip"), reason="only wave64 has the probe")
def test_dynamic_shared_memory_up_to_the_chips_limit():
    multiprocessors, limit = CPU_MODULE.chip()
    assert limit == 64 << 10
    assert CPU_MODULE.run_probe(limit) == limit // 4 - 1
    assert CPU_MODULE.resident_probes(limit) == multiprocessors
    assert CPU_MODULE.resident_probes(limit + 4) == 0
    with pytest.raises(ValueError, match="more shared memory than this GPU has"):
        CPU_MODULE.run_probe(limit + 4)
