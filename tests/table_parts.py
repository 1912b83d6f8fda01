"""What each op's `table.py` is made from."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from harness import normal

ROWS, FRAMES, CLASSES = 8, 6, 16
KEY = np.uint32([3, 4])
X = normal(0, (ROWS, FRAMES, CLASSES))
LABELS = np.random.default_rng(0).integers(1, CLASSES, (ROWS, 2), np.int32)
INPUT_LENGTHS, LABEL_LENGTHS = np.int32([6, 5, 4, 3] * 2), np.int32([2, 1] * 4)

# For the calls that are to be refused: any small array, and logits and labels that suit each other.
SMALL = np.zeros((2, 3), np.float32)
ZEROS, ONES = np.zeros((2, 5, 4), np.float32), np.ones((2, 2), np.int32)


class Op(NamedTuple):
    """`call(ops, x, *batched, *shared)` is differentiable in x."""

    call: Callable
    targets: set  # The kernels that its value and gradient call.
    tangent_targets: set  # Those that its linearised function calls.
    batched: tuple = ()  # These have x's first axis.
    shared: tuple = ()

    @property
    def arguments(self):
        return (X, *self.batched, *self.shared)

    def with_gradient(self, ops, *arguments):
        def total(x):
            value = self.call(ops, x, *arguments[1:])
            return jnp.sin(value).sum(), value

        gradient, value = jax.grad(total, has_aux=True)(arguments[0])
        return value, gradient


def traced(function, *shapes):
    """Calls a function on tracers of these (shape, dtype) pairs."""
    return jax.eval_shape(function, *(jax.ShapeDtypeStruct(*pair) for pair in shapes))
