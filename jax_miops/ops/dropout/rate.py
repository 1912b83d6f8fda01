"""Dropout's rate, and the scale that follows from it."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jax_miops._core import arguments as common

# A JAX array here is always traced. A Python float stays one, as it does in Flax.
Rate = float | np.floating | jax.Array

# The layout of a float32.
_FRACTION_BITS, _EXPONENT_BIAS = 23, 127


def parse_rate(rate: object) -> Rate:
    """A traced rate is checked where it is used."""
    array = common.as_array("rate", rate)
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer)):
        raise TypeError(f"rate must be a real number, got {array.dtype}")
    if array.ndim:
        raise ValueError(f"rate must be a scalar, got shape {array.shape}")
    is_float = jnp.issubdtype(array.dtype, jnp.floating)
    if common.is_traced(array):
        return jax.lax.stop_gradient(jnp.asarray(array, None if is_float else float))
    if not 0 <= float(array) <= 1:
        raise ValueError(f"rate must be in [0, 1], got {rate}")
    # A NumPy scalar keeps the dtype, which decides threefry's mask. JAX has no long double.
    return np.asarray(array)[()] if is_float and array.dtype.itemsize <= 8 else float(array)


def is_valid(rate: jax.Array) -> jax.Array:
    return (rate >= 0) & (rate <= 1)


def scale_of(rate: Rate, dtype: DTypeLike) -> Rate:
    """What a kept element of an array is multiplied by: 0 at rate 1, and NaN for a bad rate."""
    real = common.compute_dtype(dtype).type
    if not isinstance(rate, jax.Array):
        return real(1) / (real(1) - real(rate)) if real(rate) < 1 else real(0)
    kept = 1 - rate.astype(real)
    scale = jnp.where(kept > 0, _reciprocal(jnp.where(kept > 0, kept, 1)), 0)
    return jnp.where(is_valid(rate), scale, jnp.nan)


def _reciprocal(value: jax.Array) -> jax.Array:
    """1 / value for a value in (0, 1], rounded as on the host.

    XLA's float32 division on a GPU can be 2 ulp out, and then a traced rate would not give the
    bits that a concrete one does. So this corrects the quotient in integers.
    """
    if value.dtype == np.float64:
        return 1 / value
    # value = significand * 2^exponent, where the significand is an integer in [2^23, 2^24).
    bits = jax.lax.bitcast_convert_type(value, jnp.int32)
    significand = (bits & (2**_FRACTION_BITS - 1)) + 2**_FRACTION_BITS
    exponent = (bits >> _FRACTION_BITS) - _EXPONENT_BIAS - _FRACTION_BITS

    # The result's significand is the integer nearest to 2^47 / significand.
    dividend_bits = 2 * _FRACTION_BITS + 1
    estimate = (2.0**dividend_bits / significand.astype(jnp.float32)).astype(jnp.int32)
    # The remainder is 2^47 - estimate * significand. It is small enough for an int32, so the
    # product may wrap at 2^32, and modulo 2^32 the 2^47 is 0.
    remainder = -estimate * significand
    nearest = estimate + (2 * remainder + significand) // (2 * significand)

    # 1 / value = nearest * 2^(-47 - exponent). That power of two is built from its bits.
    power_bits = (-dividend_bits - exponent + _EXPONENT_BIAS) << _FRACTION_BITS
    return nearest.astype(jnp.float32) * jax.lax.bitcast_convert_type(power_bits, jnp.float32)
