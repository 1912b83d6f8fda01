"""The arguments of `cat`."""

from collections.abc import Iterable
from typing import Any

from jax_miops._arguments import common


def parse(arrays: Any, axis: int | None) -> tuple[list[Any], int]:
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
        if len(shape) != len(first) or any(
            a != b for j, (a, b) in enumerate(zip(shape, first, strict=True)) if j != axis
        ):
            raise ValueError(
                f"arrays must have the same shape except on axis {axis}, but arrays[0] has shape "
                f"{first} and arrays[{i}] has shape {shape}"
            )
    return parts, axis
