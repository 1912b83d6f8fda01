"""Runs the float64 reference, and measures how far a result is from it."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jax_miops import reference

_CHUNK = 2**16  # Elements to widen at a time, which stay in the cache.


Tree = TypeVar("Tree")


def cast_floats(arrays: Tree, dtype: DTypeLike) -> Tree:
    return jax.tree.map(
        lambda x: x.astype(dtype) if jnp.issubdtype(x.dtype, jnp.floating) else x, arrays
    )


@contextlib.contextmanager
def float64_on_cpu() -> Iterator[None]:
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        yield


def reference_call(
    function: Callable[..., Tree], inputs: Sequence[object], widen: bool = True
) -> Callable[[], Tree]:
    """A call of `function(reference, *inputs)` in float64 on the CPU, giving NumPy arrays."""

    @jax.jit
    def compute(*inputs: jax.Array) -> Tree:
        return function(reference, *(cast_floats(inputs, np.float64) if widen else inputs))

    def call() -> Tree:
        with float64_on_cpu():
            return jax.device_get(compute(*inputs))

    return call


def rms_range(actual: np.ndarray, expected: np.ndarray) -> float:
    """MIOpen's error: the root mean square difference over the largest magnitude.

    It is infinite for an all-zero result that should not be, which a sparse one would hide.
    """
    actual, expected = actual.reshape(-1), expected.reshape(-1)
    widen = functools.partial(np.asarray, dtype=np.float64)
    squares, largest = 0.0, np.zeros(2)
    for start in range(0, expected.size, _CHUNK):
        pair = [widen(x[start : start + _CHUNK]) for x in (actual, expected)]
        largest = np.maximum(largest, [np.abs(x).max() for x in pair])
        if not np.isfinite(largest).all():
            return math.inf
        squares += np.square(pair[0] - pair[1]).sum()
    if not largest[0]:
        return math.inf if largest[1] else 0.0
    return float(math.sqrt(squares / expected.size) / largest.max())
