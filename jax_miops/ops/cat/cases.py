"""Cat's part of `jax-miops check`."""

from collections.abc import Iterator
from types import ModuleType

import jax
import numpy as np

from jax_miops._core.cases import FLOAT_DTYPES, Case, exact_values, value_and_gradient


def cases(random: np.random.Generator) -> Iterator[Case]:
    kinds = {"aligned": (16, 4112, 1376), "odd": (3, 4099, 1371), "many short": (16, 48) * 16}
    for name, widths in kinds.items():
        inputs = [exact_values(random, 5, width, steps=4) for width in (sum(widths), *widths)]
        dtypes = (*FLOAT_DTYPES, "float8_e4m3fn")
        yield Case(f"cat, {name} rows", _cat, inputs, ["cat", "cat_bwd"], dtypes)


def layer(ops: ModuleType, key: jax.Array, x: jax.Array) -> jax.Array:
    return ops.cat([x[..., 3:], x[..., :3]], axis=-1)


def _cat(ops: ModuleType, cotangent: jax.Array, *parts: jax.Array) -> object:
    return value_and_gradient(
        lambda parts: ops.cat(parts, 1, implementation="kernel"), parts, cotangent
    )
