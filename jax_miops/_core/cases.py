"""What an op's `cases.py` gives `jax-miops check`.

It has two functions. `cases(random)` yields small calls that between them reach every variant of
the op's kernels. `layer(ops, key, x)` uses the op inside the training step: it takes activations of
shape `[rows, frames, features]`, and returns others of that shape.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import jax
import numpy as np

HALF_DTYPES = ("bfloat16", "float16")
WIDE_DTYPES = ("float32", "float64")
FLOAT_DTYPES = (*WIDE_DTYPES, *HALF_DTYPES)

Input = TypeVar("Input")


class Case(NamedTuple):
    name: str
    function: Callable[..., object]  # Takes `jax_miops` or `jax_miops.reference`, and the inputs.
    inputs: Sequence[np.ndarray]  # Exact in each dtype, so that all share one run of the reference.
    targets: Sequence[str]  # The kernels that it must call, without "miops_".
    dtypes: Sequence[str] = FLOAT_DTYPES
    needs_x64: bool = False


def exact_values(random: np.random.Generator, *shape: int, steps: int = 32) -> np.ndarray:
    """Multiples of 1 / steps in [-4, 4), which even bfloat16 holds exactly."""
    return np.asarray(random.integers(-4 * steps, 4 * steps, shape) / steps)


def value_and_gradient(
    function: Callable[[Input], jax.Array], x: Input, cotangent: jax.Array
) -> tuple[jax.Array, Input]:
    value, pull_back = jax.vjp(function, x)
    (gradient,) = pull_back(cotangent.astype(value.dtype))
    return value, gradient
