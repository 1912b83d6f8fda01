"""Only a GPU runs tests/sanitize_gpu, so this keeps its planted fault in working order."""

import jax
import numpy as np
from harness import CPU_MODULE

from handlers.overrun import overrun
from jax_miops._core import native


def test_with_no_excess_it_calls_the_real_handler():
    native.require_built("miops_soft_margin")
    with jax.default_device(jax.devices("cpu")[0]):
        losses = overrun(CPU_MODULE, "cpu", excess=0)
    np.testing.assert_allclose(losses, np.full(64, np.log1p(np.exp(-1))), rtol=1e-6)
