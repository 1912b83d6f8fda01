"""A GPU that the module was not built for gets an error, where a launch would crash."""

import jax
import numpy as np
import pytest
from harness import CPU_MODULE, IS_STAND_IN

import jax_miops

pytestmark = [
    pytest.mark.parity,
    pytest.mark.waves,
    pytest.mark.skipif(not (IS_STAND_IN and CPU_MODULE.architectures), reason="no emulated GPU"),
]


def loss_on(gpu):
    CPU_MODULE.use_gpu(gpu)
    try:
        return float(jax_miops.soft_margin_loss(np.zeros(3, np.float32), 1.0))
    finally:
        CPU_MODULE.use_gpu(0)


def test_the_error_names_the_chip_the_built_chips_and_the_command():
    (built,) = CPU_MODULE.architectures
    message = (
        f"GPU 1 .*architecture is gfx90a, and they were built for {built}. "
        f".*`MIOPS_ROCM_ARCHITECTURES={built},gfx90a pip install --force-reinstall"
    )
    # One GPU's answer must not stand for the other's, and a refusal must not be forgotten.
    for _ in range(2):
        assert loss_on(0) == pytest.approx(np.log(2))
        # JAX turns the error into a ValueError when it reruns a call.
        with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=message):
            loss_on(1)
        assert CPU_MODULE.last_error() == ""


def test_a_gpu_that_has_code_is_asked_once():
    loss_on(0)
    before = CPU_MODULE.kernel_queries()
    loss_on(0)
    assert CPU_MODULE.kernel_queries() == before > 0
