"""The emulator refuses what hardware would. `.ci/emulate` also plants faults in real kernels."""

import pytest
from harness import CPU_MODULE, IS_STAND_IN

pytestmark = pytest.mark.skipif(not IS_STAND_IN, reason="MIOPS_TEST_KERNELS is not set")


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
