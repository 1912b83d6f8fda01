"""The gradient of an invalid row, for the references."""

import jax
import jax.numpy as jnp


def nan_unless_zero(value: jax.Array) -> jax.Array:
    """Treated as linear, so it does the same to a cotangent, which no product with NaN can.

    A `custom_vjp` could too, but would rule out `jax.jvp`.
    """
    return jax.lax.custom_linear_solve(
        lambda x: x, value, lambda _, x: jnp.where(x == 0, x, jnp.nan), symmetric=True
    )
