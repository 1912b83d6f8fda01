"""The LSTM's and the GRU's part of `jax-miops check`."""

import functools
from collections.abc import Iterator
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np

from jax_miops._core.cases import HALF_DTYPES, Case, exact_values
from jax_miops.ops.recurrent.arguments import GATES

_TARGETS = ["recurrent", "recurrent_bwd"]
_ROWS, _STEPS, _INPUTS = 2, 3, 4


def cases(random: np.random.Generator) -> Iterator[Case]:
    # These widths reach each variant. In float32 they ask for those without matrix cores.
    for cell, width, directions, dtypes in [
        ("lstm", 20, 2, ["float32", *HALF_DTYPES]),
        ("gru", 40, 1, ["float32"]),
        ("gru", 70, 2, ["float32", "bfloat16"]),
        ("lstm", 260, 1, ["float32", "bfloat16"]),
        ("gru", 520, 1, ["float32", "bfloat16"]),
        ("gru", 650, 1, HALF_DTYPES),
    ]:
        columns, both = GATES[cell] * width, (2,) * (directions - 1)
        inputs = [
            exact_values(random, _ROWS, _STEPS, _INPUTS) / 2,
            exact_values(random, *both, _INPUTS, columns) / 8,
            exact_values(random, *both, width, columns) / 64,
            exact_values(random, *both, columns) / 4,
        ]
        name = f"{cell.upper()}, {width} units" + ", both ways" * len(both)
        yield Case(name, functools.partial(_with_gradient, cell), inputs, _TARGETS, dtypes)


def layer(ops: ModuleType, key: jax.Array, x: jax.Array) -> jax.Array:
    width = x.shape[-1]
    kernel = (jax.random.bits(key, (width, 3 * width), jnp.uint32) % 16).astype(x.dtype) / 32 - 0.25
    return x + ops.gru(x, kernel, kernel, precision="highest")[1] / 4


def _with_gradient(cell: str, ops: ModuleType, x: jax.Array, *weights: jax.Array) -> object:
    def outputs(bias: jax.Array) -> jax.Array:
        options = {"lengths": [_STEPS, 2], "precision": "highest", "implementation": "kernel"}
        return getattr(ops, cell)(x, *weights[:2], bias, **options)[1]

    y, pull_back = jax.vjp(outputs, weights[2])
    return y, pull_back(jnp.ones_like(y))
