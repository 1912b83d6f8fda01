"""Dropout with a given mask. It has no kernel, since XLA fuses it into its neighbours."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jax_miops._core.arguments import weak_like
from jax_miops._core.mesh import run_on_mesh, spec_of
from jax_miops.ops.dropout import arguments


def masked_dropout(x: ArrayLike, mask: ArrayLike, rate: ArrayLike) -> jax.Array:
    """Dropout with a given mask, which must broadcast to `x`.

    This is plain jnp, which XLA fuses into its neighbours.

    >>> jax_miops.masked_dropout(jnp.ones(3), jnp.array([True, False, True]), 0.5)
    Array([2., 0., 2.], dtype=float32)
    """
    return _masked_dropout(*arguments.parse_with_mask(x, mask, rate))


def apply_mask(x: jax.Array, keep: jax.Array, scale: jax.Array) -> jax.Array:
    return jnp.where(keep, x.astype(scale.dtype) * scale, 0).astype(x.dtype)


@jax.jit
def _masked_dropout(x: jax.Array, keep: jax.Array, scale: jax.Array) -> jax.Array:
    # A bad traced rate shows as NaN everywhere, as it does in `dropout`.
    return weak_like(run_on_mesh(apply_mask, spec_of(x), x, keep | jnp.isnan(scale), scale), x)
