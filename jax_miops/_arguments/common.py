"""Checks that every op makes."""

import operator
from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_FLOATS = (jnp.float16, jnp.bfloat16, jnp.float32, jnp.float64)


def as_array(name: str, value: Any) -> Any:
    """A JAX or NumPy array. Host values stay on the host, where they can be checked."""
    if isinstance(value, jax.Array):
        return value
    if hasattr(value, "__jax_array__") or any(map(is_traced, jax.tree.leaves(value))):
        return jnp.asarray(value)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array: {error}") from None
    if not (jnp.issubdtype(array.dtype, jnp.number) or array.dtype == bool):
        raise TypeError(f"{name} must be an array of numbers, got {type(value).__name__}")
    return array


def as_floats(name: str, value: Any) -> Any:
    array = as_array(name, value)
    if array.dtype not in _FLOATS:
        raise TypeError(f"{name} must be float16, bfloat16, float32 or float64, got {array.dtype}")
    return array


def as_integer(name: str, value: Any) -> int:
    try:
        if not isinstance(value, bool):
            return operator.index(value)
    except TypeError:
        pass
    raise TypeError(f"{name} must be a static integer, got {value!r}")


def as_index(name: str, value: Any, count: int, things: str) -> int:
    """An index among `count` things, where a negative one counts from the end."""
    index = as_integer(name, value)
    if not -count <= index < count:
        raise ValueError(f"{name} must be in [{-count}, {count}) for {count} {things}, got {index}")
    return index % count


def as_flag(name: str, value: Any) -> bool:
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")


def broadcast_to_rank_of(x: Any, name: str, operand: Any) -> Any:
    """Gives an operand the rank of `x`, whose shape it must broadcast to."""
    shape = (1,) * (x.ndim - operand.ndim) + operand.shape
    if len(shape) > x.ndim or any(
        n not in (1, full) for n, full in zip(shape, x.shape, strict=True)
    ):
        raise ValueError(f"{name} must broadcast to x's shape {x.shape}, got shape {operand.shape}")
    return operand if shape == operand.shape else operand.reshape(shape)


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def compute_dtype(dtype: Any) -> np.dtype:
    is_double = jax.dtypes.canonicalize_dtype(dtype) == np.float64
    return np.dtype(np.float64 if is_double else np.float32)


def over_leading_axes(function: Callable[..., Any], rank: int) -> Callable[..., Any]:
    """Maps a function of one example over the first `rank` axes of its arguments."""
    for _ in range(rank):
        function = jax.vmap(function)
    return function
