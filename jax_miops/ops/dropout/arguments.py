"""The arguments of the dropout functions."""

import dataclasses
from collections.abc import Iterable
from typing import Literal, cast, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jax_miops._core import arguments as common
from jax_miops._core.types import AnyArray, Shape
from jax_miops.ops.dropout.rate import Rate, is_valid, parse_rate, scale_of

Generator = Literal["philox", "threefry", "xorwow"]  # In the order that the kernels number them.
GENERATORS = get_args(Generator)

OutSharding = NamedSharding | PartitionSpec | None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Draws:
    """What decides a mask, beside its shape."""

    # The key's words. Unlike a typed key, they may be drawn from again in the backward pass.
    key: jax.Array
    # The rate in float32, or for threefry the probability that Flax would pass to `bernoulli`.
    cutoff: AnyArray
    generator: Generator = dataclasses.field(metadata={"static": True})
    # The bits in the uniform number that is compared with the cutoff.
    uniform_bits: int = dataclasses.field(metadata={"static": True})
    # The key's kind, if only `jax.random.bernoulli` can draw from it.
    other_impl: str | None = dataclasses.field(default=None, metadata={"static": True})

    @property
    def has_kernel(self) -> bool:
        return self.other_impl is None


def parse(
    key: object, x: object, rate: object, broadcast_dims: object, generator: Generator
) -> tuple[AnyArray, Draws, Rate, Shape]:
    """Returns `x`, the draws, the scale and the mask's shape."""
    x, rate = common.as_floats("x", x), parse_rate(rate)
    if not isinstance(broadcast_dims, Iterable):
        raise TypeError(f"broadcast_dims must be a sequence of axes, got {broadcast_dims!r}")
    shared = {common.as_index("broadcast_dims", axis, x.ndim, "axes") for axis in broadcast_dims}
    mask_shape = tuple(1 if axis in shared else size for axis, size in enumerate(x.shape))
    return x, _parse_draws(key, rate, generator), scale_of(rate, x.dtype), mask_shape


def parse_for_mask(
    key: object, shape: object, rate: object, generator: Generator, out_sharding: object
) -> tuple[Draws, Shape, OutSharding]:
    draws = _parse_draws(key, parse_rate(rate), generator)
    if not isinstance(out_sharding, OutSharding):
        raise TypeError(
            f"out_sharding must be a NamedSharding or a PartitionSpec, got {out_sharding!r}"
        )
    given = cast(Iterable[int], shape if isinstance(shape, Iterable) else [shape])
    sizes = tuple(
        size if jax.export.is_symbolic_dim(size) else common.as_integer("shape", size)
        for size in given
    )
    if any(size < 0 for size in sizes):
        raise ValueError(f"shape must have no negative size, got {sizes}")
    return draws, cast(Shape, sizes), out_sharding


def parse_with_mask(x: object, mask: object, rate: object) -> tuple[AnyArray, AnyArray, Rate]:
    """Returns `x`, a boolean mask of its rank, and the scale."""
    x = common.as_floats("x", x)
    scale = scale_of(parse_rate(rate), x.dtype)
    mask = common.as_array("mask", mask)
    if mask.dtype != bool and not jnp.issubdtype(mask.dtype, jnp.integer):
        raise TypeError(f"mask must hold booleans or integers, got {mask.dtype}")
    # Like MIOpen's reserve space, a mask of integers keeps where it is not zero.
    keep = mask if mask.dtype == bool else mask != 0
    return x, common.broadcast_to_rank_of(x, "mask", keep), scale


def _parse_draws(key: object, rate: Rate, generator: Generator) -> Draws:
    common.check_choice("generator", generator, GENERATORS)
    key = _as_key(key)
    if jax.config.values["jax_debug_key_reuse"]:
        jax.random.bits(key)  # Reading a key's words does not count as a use, and this does.
        key = jax.random.clone(key)
    if isinstance(rate, jax.Array):
        # A bad rate keeps everything, so that its NaN scale reaches every element.
        rate = jnp.where(is_valid(rate), rate, 0)
    if generator == "threefry":
        return _bernoulli_draws(key, rate)
    words = jax.random.key_data(key)
    if words.shape != (2,):
        words = jax.random.bits(key, (2,), jnp.uint32)
    cutoff = common.as_array("rate", rate).astype(np.float32)
    return Draws(words, cutoff, generator, uniform_bits=24)


def _bernoulli_draws(key: jax.Array, rate: Rate) -> Draws:
    """The draws of `jax.random.bernoulli(key, 1 - rate)` under JAX's current settings."""
    dtype = jax.dtypes.canonicalize_dtype(jnp.result_type(rate))
    keep = common.as_array("rate", 1.0 - rate).astype(dtype)
    # These two are upgrade flags, so JAX will remove them.
    is_partitionable = jax.config.values.get("jax_threefry_partitionable", True)
    extra_bit = not jax.config.values.get("jax_legacy_random_uniform", True)
    impl = cast(str, jax.random.key_impl(key))
    has_kernel = impl == "threefry2x32" and is_partitionable and dtype.itemsize >= 4
    return Draws(
        jax.random.key_data(key),
        keep,
        "threefry",
        uniform_bits=jnp.finfo(dtype).nmant + extra_bit,
        other_impl=None if has_kernel else impl,
    )


def _as_key(key: object) -> jax.Array:
    advice = "key must come from jax.random.key or jax.random.PRNGKey"
    if not isinstance(key, jax.Array | np.ndarray):
        hint = ". Draw one from Flax's streams, as in rngs.dropout()" if callable(key) else ""
        raise TypeError(f"{advice}, got {type(key).__name__}{hint}")
    if jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        if key.shape != ():
            raise ValueError(
                f"key must be one key, got shape {key.shape}. Use jax.vmap for several"
            )
        return cast(jax.Array, key)
    key = common.as_array("key", key)
    if key.dtype != jnp.uint32:
        raise TypeError(f"{advice}, got an array of {key.dtype}")
    if key.shape == jax.eval_shape(jax.random.PRNGKey, 0).shape:
        return jax.random.wrap_key_data(jnp.asarray(key))
    if key.shape != (2,):
        raise ValueError(f"key must be one raw key, such as shape (2,), got shape {key.shape}")
    return jax.random.wrap_key_data(jnp.asarray(key), impl="threefry2x32")
