"""The arguments of `cat`."""

from collections.abc import Iterable
from typing import TypeGuard

import jax
import jax.numpy as jnp
import numpy as np

from jax_miops._core import arguments as common
from jax_miops._core.types import AnyArray, Shape


def parse(arrays: object, axis: int | None) -> tuple[list[AnyArray], int]:
    """Returns the arrays and a non-negative axis. As in jnp, `axis=None` flattens them."""
    if not isinstance(arrays, Iterable) or getattr(arrays, "ndim", 1) == 0:
        raise TypeError(f"arrays must be a sequence of arrays, got {type(arrays).__name__}")
    parts = [common.as_array(f"arrays[{i}]", array) for i, array in enumerate(arrays)]
    if not parts:
        raise ValueError("arrays must hold at least one array, got none")
    if axis is None:
        return [part.reshape(-1) for part in parts], 0
    first = parts[0].shape
    if not first:
        raise ValueError("arrays must have at least one axis, but arrays[0] is a scalar")
    axis = common.as_index("axis", axis, len(first), "axes")
    for i, shape in enumerate(part.shape for part in parts):
        if len(shape) != len(first) or _without(shape, axis) != _without(first, axis):
            raise ValueError(
                f"arrays must have the same shape except on axis {axis}, but arrays[0] has shape "
                f"{first} and arrays[{i}] has shape {shape}"
            )
    return parts, axis


def is_one_array(arrays: object) -> TypeGuard[AnyArray]:
    """Whether the parts are the rows of an array, which need only a transpose to be joined."""
    if not isinstance(arrays, jax.Array | np.ndarray):
        return False
    return arrays.dtype != object and arrays.ndim > 1 and arrays.shape[0] != 0


def join_rows(array: AnyArray, axis: int | None) -> jax.Array:
    """Taking the array apart would cost a call for each row."""
    if axis is not None:
        axis = common.as_index("axis", axis, array.ndim - 1, "axes")
    return jnp.concatenate(jnp.asarray(common.as_array("arrays", array)), axis)


def _without(shape: Shape, axis: int) -> Shape:
    return shape[:axis] + shape[axis + 1 :]
