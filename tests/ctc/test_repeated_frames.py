import numpy as np
import pytest
from harness import in_float64, on_kernels

from ctc.cases import loss_and_gradient


@pytest.mark.parity
def test_the_rounding_of_a_repeated_frame_adds_up_only_linearly():
    """Two labels that nearly tie make the gradient most sensitive to it."""
    frames = 8000
    logits = np.tile(np.float32([-3, -2.4, -2.4 + 1e-5, 0]), (frames, 1))
    arguments = loss_and_gradient(), 1, logits, np.int32([1, 2])
    _, gradient = on_kernels(*arguments)
    np.testing.assert_allclose(gradient, in_float64(*arguments)[1], rtol=0, atol=3e-8 * frames)
