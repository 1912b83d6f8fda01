"""What the two Flax layers share."""

import functools
from collections.abc import Callable, Sequence
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_miops._core.arguments import FLOATS, as_array, as_index, weak_like
from jax_miops.ops.dropout.arguments import Generator
from jax_miops.ops.dropout.op import dropout
from jax_miops.ops.dropout.rate import parse_rate


class Layer(Protocol):
    rate: float
    broadcast_dims: Sequence[int]
    generator: Generator
    fuse: bool | None


def layer_dropout(
    layer: Layer, next_key: Callable[[], jax.Array], x: jax.Array, rate: ArrayLike | None
) -> jax.Array:
    """A layer's call in training. Like Flax's own, it takes no key at rate 0 or 1."""
    rate = parse_rate(layer.rate if rate is None else rate)
    if not isinstance(rate, jax.Array) and rate in (0, 1):
        return x if rate == 0 else jnp.zeros_like(x)
    # Inside a model on a GPU, keeping XLA's fusions is worth more than storing no mask.
    fuse = jax.default_backend() != "cpu" if layer.fuse is None else layer.fuse
    drop = functools.partial(dropout, next_key(), rate=rate, generator=layer.generator, fuse=fuse)
    array = as_array("inputs", x)
    if jnp.issubdtype(array.dtype, jnp.complexfloating):
        # The two parts go on a new last axis, along which the mask is shared.
        shared = [as_index("broadcast_dims", i, array.ndim, "axes") for i in layer.broadcast_dims]
        parts = drop(jnp.stack([array.real, array.imag], -1), broadcast_dims=[*shared, -1])
        return weak_like(jax.lax.complex(parts[..., 0], parts[..., 1]), jnp.asarray(array))
    if jnp.issubdtype(array.dtype, jnp.floating) and array.dtype not in FLOATS:  # Such as float8.
        widened = array.astype(np.float32)
        return drop(widened, broadcast_dims=layer.broadcast_dims).astype(array.dtype)
    return drop(array, broadcast_dims=layer.broadcast_dims)
