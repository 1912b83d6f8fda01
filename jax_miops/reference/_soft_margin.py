"""The soft margin loss in jnp."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jax_miops._arguments import soft_margin as arguments
from jax_miops._arguments.common import compute_dtype


def soft_margin_loss(x: ArrayLike, y: ArrayLike, *, reduction: str = "mean") -> jax.Array:
    """The reference for `jax_miops.soft_margin_loss`."""
    x, y = arguments.parse(x, y, reduction)
    return loss(jnp.asarray(x), jnp.asarray(y), reduction, batch_rank=0)


def loss(x: jax.Array, y: jax.Array, reduction: str, batch_rank: int) -> jax.Array:
    real = compute_dtype(x.dtype)
    losses = _softplus(-x.astype(real) * y.astype(real))
    if reduction == "none":
        return losses.astype(x.dtype)
    axes = tuple(range(batch_rank, x.ndim))
    return losses.sum(axes) if reduction == "sum" else losses.mean(axes)


@jax.custom_jvp
def _softplus(z: jax.Array) -> jax.Array:
    return jax.nn.softplus(z)


# Some JAX versions take exp(z - softplus(z)), which loses |z| ulp and is NaN at infinity.
_softplus.defjvps(lambda tangent, _, z: tangent * jax.nn.sigmoid(z))
