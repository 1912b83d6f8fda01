"""The arguments of the dropout functions."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_miops._arguments import common

GENERATORS = ("philox", "threefry", "xorwow")  # In the order that the kernels number them.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Draws:
    """What decides a mask, beside its shape."""

    # Two uint32 words, or a typed key that only `jax.random.bernoulli` can draw from.
    key: Any
    # The rate in float32, or for threefry the probability that Flax would pass to `bernoulli`.
    cutoff: Any
    generator: str = dataclasses.field(metadata={"static": True})
    uniform_bits: int = dataclasses.field(metadata={"static": True})

    @property
    def has_kernel(self) -> bool:
        return self.key.dtype == jnp.uint32


def parse(
    key: Any, x: Any, rate: Any, broadcast_dims: Any, generator: str
) -> tuple[Any, Draws, Any, tuple[int, ...]]:
    """Returns `x`, the draws, the scale and the mask's shape."""
    x, rate = common.as_floats("x", x), parse_rate(rate)
    if not isinstance(broadcast_dims, Iterable):
        raise TypeError(f"broadcast_dims must be a sequence of axes, got {broadcast_dims!r}")
    shared = {common.as_index("broadcast_dims", axis, x.ndim, "axes") for axis in broadcast_dims}
    mask_shape = tuple(1 if axis in shared else size for axis, size in enumerate(x.shape))
    return x, parse_draws(key, rate, generator), scale_of(rate, x.dtype), mask_shape


def parse_rate(rate: Any) -> Any:
    """A traced rate is checked where it is used. A Python float stays one, as it does in Flax."""
    array = common.as_array("rate", rate)
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer)):
        raise TypeError(f"rate must be a real number, got {array.dtype}")
    if array.ndim:
        raise ValueError(f"rate must be a scalar, got shape {array.shape}")
    is_float = jnp.issubdtype(array.dtype, jnp.floating)
    if common.is_traced(array):
        return jax.lax.stop_gradient(array if is_float else array.astype(float))
    if not 0 <= float(array) <= 1:
        raise ValueError(f"rate must be in [0, 1], got {rate}")
    return np.asarray(array)[()] if is_float else float(array)


def scale_of(rate: Any, dtype: Any) -> Any:
    """What a kept element of an array is multiplied by: 0 at rate 1, and NaN for a bad rate."""
    real = common.compute_dtype(dtype).type
    if not common.is_traced(rate):
        return real(1) / (real(1) - real(rate)) if real(rate) < 1 else real(0)
    kept = 1 - rate.astype(real)
    scale = jnp.where(kept > 0, _reciprocal(kept), 0)
    return jnp.where((rate >= 0) & (rate <= 1), scale, jnp.nan)


def _reciprocal(value: jax.Array) -> jax.Array:
    """1 / value, correctly rounded, for value in (0, 1]. XLA's float32 division on GPUs is not."""
    if value.dtype == np.float64:
        return 1 / value
    bits = jax.lax.bitcast_convert_type(value, jnp.int32)
    divisor = bits & 0x7FFFFF | 0x800000
    quotient = (2.0**47 / divisor.astype(jnp.float32)).astype(jnp.int32)
    remainder = -quotient * divisor  # Small, so it survives wrapping, which removes the 2^47.
    quotient += (2 * remainder + divisor) // (2 * divisor)
    power = jax.lax.bitcast_convert_type((230 - (bits >> 23)) << 23, jnp.float32)
    return quotient.astype(jnp.float32) * power


def parse_draws(key: Any, rate: Any, generator: str) -> Draws:
    """`rate` comes from `parse_rate`."""
    common.check_choice("generator", generator, GENERATORS)
    key = _as_key(key)
    if common.is_traced(rate):
        # A bad rate keeps everything, so that its NaN scale reaches every element.
        rate = jnp.where((rate >= 0) & (rate <= 1), rate, 0)
    if generator != "threefry":
        words = jax.random.key_data(key)
        if words.shape != (2,):
            words = jax.random.bits(key, (2,), jnp.uint32)
        cutoff = rate.astype(jnp.float32) if common.is_traced(rate) else np.float32(rate)
        return Draws(words, cutoff, generator, 24)

    dtype = jax.dtypes.canonicalize_dtype(jnp.result_type(rate))
    keep = common.as_array("rate", 1.0 - rate).astype(dtype)
    settings = jax.config.values
    if (
        jax.random.key_impl(key) == "threefry2x32"
        and settings["jax_threefry_partitionable"]
        and dtype.itemsize >= 4
    ):
        key = jax.random.key_data(key)
    extra_bit = not settings.get("jax_legacy_random_uniform", True)
    return Draws(key, keep, generator, jnp.finfo(dtype).nmant + extra_bit)


def _as_key(key: Any) -> jax.Array:
    dtype, shape = getattr(key, "dtype", None), getattr(key, "shape", None)
    if dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key):
        if shape != ():
            raise ValueError(f"key must be one key, got shape {shape}. Use jax.vmap for several")
        return key
    if dtype != jnp.uint32:
        got = type(key).__name__ if dtype is None else f"an array of {dtype}"
        raise TypeError(f"key must come from jax.random.key or jax.random.PRNGKey, got {got}")
    if shape == jax.eval_shape(jax.random.PRNGKey, 0).shape:
        return jax.random.wrap_key_data(key)
    if shape != (2,):
        raise ValueError(f"key must be one raw key, such as shape (2,), got shape {shape}")
    return jax.random.wrap_key_data(key, impl="threefry2x32")


def parse_shape(shape: Any) -> tuple[Any, ...]:
    sizes = tuple(
        size if jax.export.is_symbolic_dim(size) else common.as_integer("shape", size)
        for size in (shape if isinstance(shape, Iterable) else [shape])
    )
    if any(size < 0 for size in sizes):
        raise ValueError(f"shape must have no negative size, got {sizes}")
    return sizes


def parse_mask(x: Any, mask: Any) -> Any:
    """Like MIOpen's reserve space, a mask of integers keeps where it is not zero."""
    mask = common.as_array("mask", mask)
    if mask.dtype != bool and not jnp.issubdtype(mask.dtype, jnp.integer):
        raise TypeError(f"mask must hold booleans or integers, got {mask.dtype}")
    return common.broadcast_to_rank_of(x, "mask", mask if mask.dtype == bool else mask != 0)
