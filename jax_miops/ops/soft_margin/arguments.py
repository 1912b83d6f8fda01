"""The arguments of `soft_margin_loss`."""

from typing import Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np

from jax_miops._core import arguments as common
from jax_miops._core.types import AnyArray

Reduction = Literal["none", "sum", "mean"]  # In the order that the kernels number them.
REDUCTIONS = get_args(Reduction)


def parse(x: object, y: object, reduction: Reduction, where: object) -> list[AnyArray]:
    """Returns `x`, and with its rank `y` and any `where`."""
    common.check_choice("reduction", reduction, REDUCTIONS)
    x, y = common.as_floats("x", x), common.as_array("y", y)
    if not any(jnp.issubdtype(y.dtype, kind) for kind in (jnp.bool, jnp.integer, jnp.floating)):
        raise TypeError(f"y must hold booleans, or real numbers such as -1 and 1, got {y.dtype}")
    if jnp.issubdtype(y.dtype, jnp.integer) and isinstance(y, np.ndarray):
        y = y.astype(common.compute_dtype(x.dtype))  # Without x64, JAX would wrap it to 32 bits.
    arrays = [x, common.broadcast_to_rank_of(x, "y", y)]
    if where is None:
        return arrays
    where = common.as_array("where", where)
    if where.dtype != bool:
        raise TypeError(f"where must hold booleans, as `mask != 0` does, got {where.dtype}")
    return [*arrays, common.broadcast_to_rank_of(x, "where", where)]


def as_numbers(y: jax.Array, x: jax.Array) -> jax.Array:
    """The labels, in `x`'s dtype if that is exact, and otherwise in the one it is computed in."""
    if y.dtype == bool:
        return jnp.where(y, 1, -1).astype(x.dtype)
    return y if y.dtype == x.dtype else y.astype(common.compute_dtype(x.dtype))
