"""The soft margin loss in jnp."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jax_miops._core.arguments import compute_dtype, weak_like
from jax_miops._core.implementation import (
    Implementation,
    check_implementation,
)
from jax_miops.ops.soft_margin import arguments
from jax_miops.ops.soft_margin.arguments import Reduction


def soft_margin_loss(
    x: ArrayLike,
    y: ArrayLike,
    *,
    reduction: Reduction = "mean",
    where: ArrayLike | None = None,
    implementation: Implementation = "auto",
) -> jax.Array:
    """The reference for `jax_miops.soft_margin_loss`."""
    check_implementation(implementation)
    x, y, *masks = map(jnp.asarray, arguments.parse(x, y, reduction, where))
    value = loss(reduction, 0, x, arguments.as_numbers(y, x), *masks)
    return weak_like(value, x) if reduction == "none" else value


def loss(
    reduction: Reduction,
    batch_rank: int,
    x: jax.Array,
    y: jax.Array,
    where: jax.Array | None = None,
) -> jax.Array:
    real = compute_dtype(x.dtype)
    scores, labels = x.astype(real), y.astype(real)
    labels += jnp.where(labels == 0, jnp.nan, 0).astype(real)  # A label of 0 has no class.
    if where is not None:  # Masking only the losses would leave NaN in the gradients.
        scores, labels = jnp.where(where, scores, 0), jnp.where(where, labels, 0)
    losses = _softplus(-scores * labels)
    if where is not None:
        losses = jnp.where(where, losses, 0)
    if reduction == "none":
        return losses.astype(x.dtype)
    axes = tuple(range(batch_rank, x.ndim))
    if reduction == "sum":
        return losses.sum(axes)
    if where is None:
        return losses.mean(axes)
    return losses.sum(axes) / jnp.maximum(jnp.broadcast_to(where, x.shape).sum(axes, real), 1)


@jax.custom_jvp
def _softplus(z: jax.Array) -> jax.Array:
    return jax.nn.softplus(z)


# Some JAX versions take exp(z - softplus(z)), which loses |z| ulp and is NaN at infinity.
_softplus.defjvps(lambda tangent, _, z: tangent * jax.nn.sigmoid(z))
