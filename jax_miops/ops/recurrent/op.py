"""`lstm` and `gru`."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jax_miops._core.forward_mode import with_forward_mode
from jax_miops._core.implementation import Implementation, allow_xla, wants_reference
from jax_miops.ops.recurrent import arguments, reference
from jax_miops.ops.recurrent.arguments import Given, Layer, Options, Precision, Recurrence
from jax_miops.ops.recurrent.primitives import Backward, Forward, why_no_kernel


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
    """A layer of H LSTM units, whose gates are side by side as in Flax: i, f, g, o.

    With a leading axis of 2 on the weights, the bias and the carry, the second set runs backwards,
    and `y` has 2 * H features.

    Args:
      x: `[*batch, T, I]`.
      input_kernel: `[I, 4 * H]`.
      recurrent_kernel: `[H, 4 * H]`.
      bias: `[4 * H]`.
      initial_carry: `(c, h)`, each `[*batch, H]`. Zeros by default.
      lengths: `[*batch]`. A row stops at its length, and `reverse` starts there.
      precision: Of float32 products. By default they have at least TF32's bits.

    Returns:
      `(c, h)` after each row's last real step, and `y`, which is `[*batch, T, H]`, in the order of
      `x`, and 0 in the padding. Under `jit` a row whose length is out of range gives NaN.

    >>> x, kernel = jnp.ones((3, 1)), jnp.ones((1, 4))
    >>> (c, h), y = jax_miops.lstm(x, kernel, kernel, lengths=2)
    >>> y[:, 0].round(2)
    Array([0.37, 0.65, 0.  ], dtype=float32)
    """
    weights = (input_kernel, recurrent_kernel, bias, None)
    parsed = arguments.parse("lstm", x, *weights, initial_carry, lengths, reverse, precision)
    return _apply(*parsed, implementation)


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
    """A layer of H GRU units, whose gates are side by side as in Flax: r, z, n.

    It is as `lstm`, with 3 * H in place of 4 * H, and `h` alone as its carry.

    Args:
      recurrent_bias: `[H]`, in `n = tanh(x_n + r * (h @ W_n + recurrent_bias))`.

    >>> x, kernels = jnp.ones((5, 7, 8)), jnp.ones((2, 8, 24))
    >>> h, y = jax_miops.gru(x, kernels, kernels)
    >>> h.shape, y.shape
    ((2, 5, 8), (5, 7, 16))
    """
    weights = (input_kernel, recurrent_kernel, bias, recurrent_bias)
    parsed = arguments.parse("gru", x, *weights, initial_carry, lengths, reverse, precision)
    return _apply(*parsed, implementation)


def _apply(given: Given, options: Options, implementation: Implementation) -> tuple[Any, jax.Array]:
    if wants_reference(implementation):
        return arguments.apply(reference.recurrence, given, options)
    return arguments.apply(_on_kernels(implementation), given, options)


@functools.cache  # jit must see the same function each time.
def _on_kernels(implementation: Implementation) -> Recurrence:
    def recurrence(layer: Layer, options: Options) -> tuple[jax.Array, jax.Array]:
        if reason := why_no_kernel(layer.recurrent_kernel):
            allow_xla(implementation, reason)
        kernel = Forward(options=options, saves=False, implementation=implementation)
        return with_forward_mode(functools.partial(_layer, kernel))(layer)

    return recurrence


def _run(kernel: Forward, layer: Layer) -> Sequence[jax.Array]:
    precision = kernel.options.precision
    projected = jnp.einsum("...i,dig->...dg", layer.x, layer.input_kernel, precision=precision)
    return kernel(projected, layer.lengths, layer.carry, layer.recurrent_kernel, layer.bias)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _layer(kernel: Forward, layer: Layer) -> tuple[jax.Array, jax.Array]:
    y, carry = _run(kernel, layer)
    return carry, y


def _forward(
    kernel: Forward, layer: Layer
) -> tuple[tuple[jax.Array, jax.Array], Sequence[jax.Array]]:
    y, carry, *saved = _run(kernel.sibling(Forward, saves=True), layer)
    return (carry, y), (layer.x, layer.input_kernel, layer.recurrent_kernel, layer.lengths, *saved)


def _backward(
    kernel: Forward, saved: Sequence[jax.Array], cotangents: Sequence[jax.Array]
) -> tuple[Layer]:
    x, input_kernel, weights, lengths, factors, previous = saved
    d_last, dy = cotangents
    dx, d_first, *others = kernel.sibling(Backward)(dy, lengths, d_last, weights, factors)
    dz = others[0] if others else dx

    def sum_over_steps(gradient: jax.Array) -> jax.Array:
        return gradient.sum(range(gradient.ndim - 2), d_first.dtype)

    d_bias = sum_over_steps(dx)
    if kernel.options.cell == "gru":
        d_recurrent_bias = sum_over_steps(dz[..., -weights.shape[-2] :])
        d_bias = jnp.concatenate([d_bias, d_recurrent_bias], -1)
    product = functools.partial(jnp.einsum, precision=kernel.options.precision)
    gradients = Layer(
        x=product("...dg,dig->...i", dx, input_kernel),
        input_kernel=product("...i,...dg->dig", x, dx),
        recurrent_kernel=product("...dh,...dg->dhg", previous, dz),
        bias=d_bias,
        carry=d_first,
        lengths=None,  # type: ignore[arg-type]
    )
    return (gradients,)


_layer.defvjp(_forward, _backward)
