"""A model that holds every op many times, for `check`.

A runtime can pass one call of each kernel and still crash on a whole step, or on its second run.
HIP's graphs did, once a step had more than about 16 independent parts.
"""

import functools
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_miops._core.cases import exact_values
from jax_miops._core.types import AnyArray

DEPTH, BRANCHES = 6, 18
_ROWS, _FRAMES, _FEATURES = 2, 10, 8

Layer = Callable[[ModuleType, jax.Array, jax.Array], jax.Array]
Block = Callable[[AnyArray, AnyArray, AnyArray], jax.Array]


class Inputs(NamedTuple):
    """The stack's blocks come first, and then a block for each branch."""

    weights: list[AnyArray]
    keys: list[AnyArray]
    data: list[AnyArray]  # For the stack, and then for each branch.

    @classmethod
    def draw(cls, random: np.random.Generator) -> "Inputs":
        blocks = range(DEPTH + BRANCHES)
        return cls(
            [exact_values(random, _FEATURES) / 4 for _ in blocks],
            [random.integers(2**32, size=2, dtype=np.uint32) for _ in blocks],
            [exact_values(random, _ROWS, _FRAMES, _FEATURES) for _ in range(1 + BRANCHES)],
        )


def block_of(ops: ModuleType, layers: Sequence[Layer]) -> Block:
    """One use of each op, from `jax_miops` or `jax_miops.reference`."""

    @jax.jit
    def block(weights: jax.Array, key: jax.Array, x: jax.Array) -> jax.Array:
        x = x * weights
        for layer in layers:
            x = layer(ops, key, x)
        return x

    return block


def loss_and_gradients(block: Block, inputs: Inputs) -> tuple[jax.Array, list[jax.Array]]:
    def loss(weights: list[jax.Array]) -> jax.Array:
        blocks = [
            functools.partial(block, *pair) for pair in zip(weights, inputs.keys, strict=True)
        ]
        stacked, *branched = inputs.data
        for apply in blocks[:DEPTH]:
            stacked = stacked + apply(stacked) / 2
        outputs = [apply(x) for apply, x in zip(blocks[DEPTH:], branched, strict=True)]
        return jnp.mean(jnp.stack([stacked, *outputs]) ** 2)

    return jax.value_and_grad(loss)(inputs.weights)
