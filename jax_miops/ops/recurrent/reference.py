"""The LSTM and the GRU as a scan in plain jnp, which JAX differentiates."""

import functools

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jax_miops._core.implementation import Implementation, check_implementation
from jax_miops.ops.recurrent import arguments
from jax_miops.ops.recurrent.arguments import Layer, Options, Precision


def lstm(
    x: ArrayLike,
    input_kernel: ArrayLike,
    recurrent_kernel: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    initial_carry: tuple[ArrayLike, ArrayLike] | None = None,
    lengths: ArrayLike | None = None,
    reverse: bool = False,
    precision: Precision = None,
    implementation: Implementation = "auto",
) -> tuple[tuple[jax.Array, jax.Array], jax.Array]:
    """See `jax_miops.lstm`."""
    check_implementation(implementation)
    weights = (input_kernel, recurrent_kernel, bias, None)
    parsed = arguments.parse("lstm", x, *weights, initial_carry, lengths, reverse, precision)
    return arguments.apply(recurrence, *parsed)


def gru(
    x: ArrayLike,
    input_kernel: ArrayLike,
    recurrent_kernel: ArrayLike,
    bias: ArrayLike | None = None,
    recurrent_bias: ArrayLike | None = None,
    *,
    initial_carry: ArrayLike | None = None,
    lengths: ArrayLike | None = None,
    reverse: bool = False,
    precision: Precision = None,
    implementation: Implementation = "auto",
) -> tuple[jax.Array, jax.Array]:
    """See `jax_miops.gru`."""
    check_implementation(implementation)
    weights = (input_kernel, recurrent_kernel, bias, recurrent_bias)
    parsed = arguments.parse("gru", x, *weights, initial_carry, lengths, reverse, precision)
    return arguments.apply(recurrence, *parsed)


def recurrence(layer: Layer, options: Options) -> tuple[jax.Array, jax.Array]:
    directions = range(layer.recurrent_kernel.shape[0])
    carries, ys = zip(*(_one_direction(layer, options, d) for d in directions), strict=True)
    return jnp.stack(carries, -3), jnp.stack(ys, -2)


def _one_direction(layer: Layer, options: Options, direction: int) -> tuple[jax.Array, jax.Array]:
    dtype, wide = layer.x.dtype, layer.carry.dtype
    product = functools.partial(jnp.dot, precision=options.precision, preferred_element_type=wide)
    bias = jnp.split(jnp.expand_dims(layer.bias[direction], range(layer.x.ndim - 2)), 4, -1)
    # In the wide type, so that the steps' gradients are summed in it.
    weights = layer.recurrent_kernel[direction].astype(wide)
    sigmoid = jax.nn.sigmoid

    def step(carry: jax.Array, inputs: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        projected, is_real = inputs
        h, gates = carry[..., -1, :], arguments.GATES[options.cell]
        x = jnp.split(projected, gates, -1)
        p = jnp.split(product(h, weights), gates, -1)
        if options.cell == "lstm":
            i, f, g, o = (x[gate] + p[gate] + bias[gate] for gate in range(4))
            c = sigmoid(f) * carry[..., 0, :] + sigmoid(i) * jnp.tanh(g)
            new = jnp.stack([c, sigmoid(o) * jnp.tanh(c)], -2)
        else:
            r, z = (sigmoid(x[gate] + p[gate] + bias[gate]) for gate in range(2))
            n = jnp.tanh(x[2] + bias[2] + r * (p[2] + bias[3]))
            new = ((1 - z) * n + z * h)[..., None, :]
        y = jnp.where(is_real[..., None], new[..., -1, :], 0)
        return jnp.where(is_real[..., None, None], new, carry), y.astype(dtype)

    projected = product(jnp.moveaxis(layer.x, -2, 0), layer.input_kernel[direction])
    is_real = jnp.moveaxis(arguments.real_steps(layer.lengths, layer.x.shape[-2]), -1, 0)
    first, backwards = layer.carry[..., direction, :, :], options.reverse != (direction == 1)
    last, y = jax.lax.scan(step, first, (projected, is_real), reverse=backwards)
    return last, jnp.moveaxis(y, 0, -2)
