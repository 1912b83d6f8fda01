"""Checks that every op makes."""

import operator
from collections.abc import Collection
from typing import SupportsIndex

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core.primitives import convert_element_type_p
from jax.typing import DTypeLike

from jax_miops._core.types import AnyArray

FLOATS = (jnp.float16, jnp.bfloat16, jnp.float32, jnp.float64)
_PAD = "Pad its rows to one length (labels with -1), and make one array of numbers from them"


def as_array(name: str, value: object) -> AnyArray:
    """A JAX or NumPy array. Host values stay on the host, where they can be checked."""
    if isinstance(value, jax.Array):
        return value
    if hasattr(value, "__jax_array__"):
        return jnp.asarray(value)
    if any(map(is_traced, jax.tree.leaves(value))):
        try:
            return jnp.asarray(value)
        except (TypeError, ValueError):
            raise ValueError(f"{name} must be a rectangular array. {_PAD}") from None
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"{name} must be a rectangular array. {_PAD}") from None
    except (TypeError, RuntimeError) as error:  # Such as a PyTorch tensor that needs a gradient.
        kind = type(value).__name__
        raise TypeError(f"{name} is a {kind} that NumPy cannot read: {error}") from None
    if array.dtype == object and array.ndim > 0:
        raise TypeError(f"{name} must be an array of numbers, got one of Python objects. {_PAD}")
    if not array.dtype.isnative:  # Once `jit` has compiled for a dtype, it ignores the byte order.
        array = array.astype(array.dtype.newbyteorder("="))
    if not (jnp.issubdtype(array.dtype, jnp.number) or array.dtype == bool):
        raise TypeError(f"{name} must be an array of numbers, got {type(value).__name__}")
    return array


def as_floats(name: str, value: object) -> AnyArray:
    array = as_array(name, value)
    if array.dtype not in FLOATS:
        raise TypeError(f"{name} must be float16, bfloat16, float32 or float64, got {array.dtype}")
    return array


def as_integer(name: str, value: object) -> int:
    try:
        if isinstance(value, SupportsIndex) and not isinstance(value, bool):
            return operator.index(value)
    except TypeError:  # An array that is traced, or holds more than one integer.
        pass
    raise TypeError(f"{name} must be a static integer, got {value!r}")


def as_index(name: str, value: object, count: int, things: str) -> int:
    """An index among `count` things, where a negative one counts from the end."""
    index = as_integer(name, value)
    if not -count <= index < count:
        raise ValueError(f"{name} must be in [{-count}, {count}) for {count} {things}, got {index}")
    return index % count


def as_flag(name: str, value: object) -> bool:
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")


def broadcast_to_rank_of(x: AnyArray, name: str, operand: AnyArray) -> AnyArray:
    """Gives an operand the rank of `x`, whose shape it must broadcast to."""
    shape = (1,) * (x.ndim - operand.ndim) + operand.shape
    if len(shape) > x.ndim or any(
        n not in (1, full) for n, full in zip(shape, x.shape, strict=True)
    ):
        raise ValueError(f"{name} must broadcast to x's shape {x.shape}, got shape {operand.shape}")
    return operand if shape == operand.shape else operand.reshape(shape)


def is_traced(value: object) -> bool:
    return isinstance(value, jax.core.Tracer)


def is_readable(array: AnyArray) -> bool:
    """Whether this process can check the array's values now."""
    return not is_traced(array) and getattr(array, "is_fully_addressable", True)


def compute_dtype(dtype: DTypeLike) -> np.dtype:
    """What arrays of a float type are computed in."""
    is_double = jax.dtypes.canonicalize_dtype(dtype) == np.float64
    return np.dtype(np.float64 if is_double else np.float32)


def weak_like(result: jax.Array, *inputs: jax.Array) -> jax.Array:
    """As in jnp, a result is weakly typed if all the inputs are."""
    if not all(jax.typeof(x).weak_type for x in inputs):
        return result
    # `jax.lax.convert_element_type` always gives a strong type.
    return convert_element_type_p.bind(
        result, new_dtype=result.dtype, weak_type=True, sharding=None
    )
