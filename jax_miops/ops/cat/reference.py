"""Concatenation in jnp."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jax_miops._core.implementation import (
    Implementation,
    check_implementation,
)
from jax_miops.ops.cat import arguments


def cat(
    arrays: Sequence[ArrayLike], axis: int | None = 0, *, implementation: Implementation = "auto"
) -> jax.Array:
    """The reference for `jax_miops.cat`."""
    check_implementation(implementation)
    if arguments.is_one_array(arrays):
        return arguments.join_rows(arrays, axis)
    return jnp.concatenate(*arguments.parse(arrays, axis))
