"""Concatenation in jnp."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jax_miops._arguments import cat as arguments


def cat(arrays: Sequence[ArrayLike], axis: int | None = 0) -> jax.Array:
    """The reference for `jax_miops.cat`."""
    return jnp.concatenate(*arguments.parse(arrays, axis))
