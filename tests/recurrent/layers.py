"""Random layers, and their results with every gradient."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from harness import normal, widen

CELLS = ("lstm", "gru")
# For the worst element, relative to the largest. A half type's gradients are rounded three times.
TOLERANCES = {"highest": 3e-6, "float32": 2e-3, "bfloat16": 2e-2, "float16": 3e-3}


class Arrays(NamedTuple):
    x: np.ndarray
    weights: tuple  # The kernels and the biases.
    carry: object
    cotangents: tuple  # Of the last carry, and of y.


def draw(cell, width, rows=3, steps=5, directions=1, dtype=np.float32, inputs=6):
    seeds, both = iter(range(100)), (2,) * (directions - 1)
    columns = {"lstm": 4, "gru": 3}[cell] * width

    def array(*shape, scale=1):
        return normal(next(seeds), shape, jnp.dtype(dtype), scale)

    def carry():
        h = array(*both, rows, width, scale=0.5)
        return (array(*h.shape), h) if cell == "lstm" else h

    weights = (
        array(*both, inputs, columns, scale=inputs**-0.5),
        array(*both, width, columns, scale=width**-0.5),
        array(*both, columns),
        *[array(*both, width)] * (cell == "gru"),
    )
    cotangents = carry(), array(rows, steps, directions * width)
    return Arrays(array(rows, steps, inputs), weights, carry(), cotangents)


def ragged(rows, steps):
    """A full row, an empty one, and then any lengths."""
    lengths = np.random.default_rng(0).integers(1, steps + 1, rows + 2, np.int32)
    lengths[:2] = steps, 0
    return lengths[:rows]


def step_of(cell, **options):
    """Gives f(ops, arrays, lengths): (carry, y), and the gradients (x, weights, carry)."""

    def step(ops, arrays, lengths=None):
        layer = functools.partial(getattr(ops, cell), lengths=lengths, **options)
        results, pull_back = jax.vjp(
            lambda x, weights, carry: layer(x, *weights, initial_carry=carry), *arrays[:3]
        )
        return results, pull_back(arrays.cotangents)

    step.has_gradient = True
    return step


def errors(actual, expected):
    """Of each array."""
    pairs = zip(*(map(widen, jax.tree.leaves(each)) for each in (actual, expected)), strict=True)
    return np.array([np.abs(a - b).max() / max(np.abs(b).max(), 1e-300) for a, b in pairs])


def assert_within(actual, expected, kind):
    assert jax.tree.map(np.shape, actual) == jax.tree.map(np.shape, expected)
    found = errors(actual, expected)
    assert (found <= TOLERANCES[kind]).all(), found
