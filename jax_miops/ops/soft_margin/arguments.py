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
    given = {"y": y}
    if where is not None:
        given["where"] = mask = common.as_array("where", where)
        if mask.dtype != bool:
            raise TypeError(f"where must hold booleans, as `mask != 0` does, got {mask.dtype}")
    arrays = [common.broadcast_to_rank_of(x, name, array) for name, array in given.items()]
    _refuse_zeros(*given.values())  # Under `jit`, the reshaped ones may be tracers.
    return [x, *arrays]


def _refuse_zeros(y: AnyArray, *where: AnyArray) -> None:
    """The kernels and the reference give NaN for a label of 0 that cannot be read here."""
    if y.dtype == bool or not all(map(common.is_readable, (y, *where))):
        return
    is_zero = np.asarray(y) == 0
    if (is_zero & np.asarray(where[0]) if where else is_zero).any():
        raise ValueError(
            "y has a label of 0, which is neither class: labels are -1 and 1. If yours are 0 and "
            "1, pass `y == 1`. If 0 marks padding, pass `where=y != 0`"
        )


def as_numbers(y: jax.Array, x: jax.Array) -> jax.Array:
    """The labels, in `x`'s dtype if that is exact, and otherwise in the one it is computed in."""
    if y.dtype == bool:
        return jnp.where(y, 1, -1).astype(x.dtype)
    return y if y.dtype == x.dtype else y.astype(common.compute_dtype(x.dtype))
