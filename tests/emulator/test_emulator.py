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
