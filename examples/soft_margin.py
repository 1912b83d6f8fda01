"""The soft margin loss, under jit and grad."""

import jax
import jax.numpy as jnp

import jax_miops

x, y = jnp.array([2.0, -1.0, 0.5]), jnp.array([1, 1, -1])
loss, gradient = jax.jit(jax.value_and_grad(jax_miops.soft_margin_loss))(x, y)
print(f"loss {loss:.4f}, gradient {gradient}")
