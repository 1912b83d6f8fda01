"""The arguments of `soft_margin_loss`."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jax_miops._arguments import common

REDUCTIONS = ("none", "sum", "mean")  # In the order that the kernels number them.


def parse(x: Any, y: Any, reduction: str) -> tuple[Any, Any]:
    """Returns `x`, and `y` with the same rank."""
    common.check_choice("reduction", reduction, REDUCTIONS)
    x, y = common.as_floats("x", x), common.as_array("y", y)
    is_integer = jnp.issubdtype(y.dtype, jnp.integer)
    if not (is_integer or jnp.issubdtype(y.dtype, jnp.floating)):
        raise TypeError(f"y must hold integers or floats, usually -1 and 1, got {y.dtype}")
    if is_integer and isinstance(y, np.ndarray):
        y = y.astype(common.compute_dtype(x.dtype))  # Without x64, JAX would wrap it to 32 bits.
    return x, common.broadcast_to_rank_of(x, "y", y)
