"""Dropout's part of `jax-miops check`."""

import functools
from collections.abc import Iterator
from types import ModuleType

import jax
import numpy as np

from jax_miops._core.cases import Case, exact_values, value_and_gradient

_SHAPE = (3, 5501)  # More elements than XORWOW has subsequences.


def cases(random: np.random.Generator) -> Iterator[Case]:
    key = random.integers(2**32, size=2, dtype=np.uint32)
    inputs = (key, exact_values(random, *_SHAPE), exact_values(random, *_SHAPE))
    # Under x64 a Python float makes threefry draw in float64.
    for name, generator, rate in [
        ("philox", "philox", np.float32(0.3)),
        ("threefry", "threefry", np.float32(0.3)),
        ("64-bit threefry", "threefry", 0.3),
        ("xorwow", "xorwow", np.float32(0.3)),
    ]:
        case = functools.partial(Case, needs_x64=isinstance(rate, float))
        apply = functools.partial(_dropout, rate=rate, generator=generator)
        on_kernels = functools.partial(apply, implementation="kernel")
        target = "dropout_mask" if generator == "xorwow" else "dropout"
        yield case(f"dropout, {name}", on_kernels, inputs, [target, f"{target}_bwd"])
        fused = functools.partial(apply, fuse=True)
        yield case(f"dropout, {name}, fused", fused, inputs, ["dropout_mask"], ["float32"])
        mask = functools.partial(_dropout_mask, rate=rate, generator=generator)
        yield case(f"dropout mask, {name}", mask, [key], ["dropout_mask"], ["bool"])


def layer(ops: ModuleType, key: jax.Array, x: jax.Array) -> jax.Array:
    return ops.dropout(key, x, 0.125)


def _dropout(
    ops: ModuleType, key: jax.Array, x: jax.Array, cotangent: jax.Array, **options: object
) -> object:
    return value_and_gradient(lambda x: ops.dropout(key, x, **options), x, cotangent)


def _dropout_mask(ops: ModuleType, key: jax.Array, **options: object) -> object:
    return ops.dropout_mask(key, _SHAPE, **options)
