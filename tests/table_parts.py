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
    """`call(ops, x, *batched, *shared)` returns a pytree of float arrays.

    The tests differentiate every float argument, but for the `constants`.
    """

    call: Callable
    targets: set  # The kernels that its value and gradient call.
    tangent_targets: set  # Those that its linearised function calls.
    batched: tuple = ()  # These have x's first axis.
    shared: tuple = ()
    constants: tuple = ()  # Positions among all the arguments, where x is 0.

    @property
    def arguments(self):
        return (X, *self.batched, *self.shared)

    @property
    def moving(self):
        """The positions of the arguments that get gradients."""
        floats = [i for i, each in enumerate(self.arguments) if each.dtype.kind == "f"]
        return [i for i in floats if i not in self.constants]

    def of_moving(self, ops, arguments):
        """The op as a function of a list of those arguments, and that list."""

        def function(moved):
            changes = dict(zip(self.moving, moved, strict=True))
            return self.call(ops, *(changes.get(i, each) for i, each in enumerate(arguments)))

        return function, [arguments[i] for i in self.moving]

    def with_gradient(self, ops, *arguments):
        """The value, and then each gradient of its `total`."""
        function, moved = self.of_moving(ops, arguments)

        def with_total(moved):
            value = function(moved)
            return total(value), value

        gradients, value = jax.grad(with_total, has_aux=True)(moved)
        return value, *gradients


def total(value):
    """A scalar that gives each element of each result a cotangent of its own."""
    return sum(jnp.sin(each).sum() for each in jax.tree.leaves(value))


def traced(function, *shapes):
    """Calls a function on tracers of these (shape, dtype) pairs."""
    return jax.eval_shape(function, *(jax.ShapeDtypeStruct(*pair) for pair in shapes))
