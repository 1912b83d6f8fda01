"""Checks a layer's arguments, and puts them in the one form that both cells and directions have."""

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_miops._core import arguments as common
from jax_miops._core.mesh import run_on_mesh, spec_of
from jax_miops._core.types import AnyArray, Shape
from jax_miops._sequence.arguments import parse_lengths

Cell = Literal["lstm", "gru"]
Precision = jax.lax.Precision | str | None

GATES = {"lstm": 4, "gru": 3}
_NEED_ONLY_TF32 = (jax.lax.Precision.DEFAULT, jax.lax.Precision.HIGH)


class Options(NamedTuple):
    cell: Cell
    reverse: bool
    precision: jax.lax.Precision | str  # A string names one of JAX's dot algorithms.

    @property
    def needs_float32_products(self) -> bool:
        return self.precision not in _NEED_ONLY_TF32


class Given(NamedTuple):
    """The caller's arrays, checked."""

    x: AnyArray
    input_kernel: AnyArray
    recurrent_kernel: AnyArray
    bias: AnyArray | None
    recurrent_bias: AnyArray | None
    carry: tuple[AnyArray, ...] | None  # (c, h), or (h,).
    lengths: AnyArray | None


class Layer(NamedTuple):
    """The same for D directions. The carry and biases are float32, or float64 if x is."""

    x: jax.Array  # [*batch, T, I], with zeros in the padding
    input_kernel: jax.Array  # [D, I, G * H]
    recurrent_kernel: jax.Array  # [D, H, G * H]
    bias: jax.Array  # [D, 4 * H]. A GRU's ends with its recurrent bias.
    carry: jax.Array  # [*batch, D, part, H], where h is the last part
    lengths: jax.Array  # [*batch, 1]


# Returns the last carry, and y as [*batch, T, D, H].
Recurrence = Callable[[Layer, Options], tuple[jax.Array, jax.Array]]


def parse(
    cell: Cell,
    x: object,
    input_kernel: object,
    recurrent_kernel: object,
    bias: object,
    recurrent_bias: object,
    initial_carry: object,
    lengths: object,
    reverse: object,
    precision: object,
) -> tuple[Given, Options]:
    x = common.as_floats("x", x)
    if x.ndim < 2:
        raise ValueError(f"x must have shape [*batch, T, I], got {x.shape}")
    batch, (steps, inputs), gates = x.shape[:-2], x.shape[-2:], GATES[cell]

    recurrent_kernel = common.as_floats("recurrent_kernel", recurrent_kernel)
    shape = recurrent_kernel.shape
    if len(shape) < 2 or shape[:-2] not in ((), (2,)) or not 0 != shape[-1] == gates * shape[-2]:
        raise ValueError(
            f"recurrent_kernel must have shape [H, {gates} * H], or [2, H, {gates} * H] for both "
            f"directions, where H is at least 1, got {shape}"
        )
    both, width = shape[:-2], shape[-2]
    reverse = common.as_flag("reverse", reverse)
    if reverse and both:
        raise ValueError("reverse is for one direction. Of two, the second runs backwards")

    def checked(name: str, value: object, *wanted: int) -> AnyArray:
        return _with_shape(name, value, (*both, *wanted))

    def optional(name: str, value: object, size: int) -> AnyArray | None:
        return None if value is None else checked(name, value, size)

    carry = None
    if initial_carry is not None:
        parts = _named_parts(cell, initial_carry)
        carry = tuple(checked(name, part, *batch, width) for name, part in parts.items())
    given = Given(
        x,
        checked("input_kernel", input_kernel, inputs, gates * width),
        recurrent_kernel,
        optional("bias", bias, gates * width),
        optional("recurrent_bias", recurrent_bias, width),
        carry,
        None if lengths is None else parse_lengths("lengths", lengths, batch, steps, of="x's"),
    )
    return given, Options(cell, reverse, _parse_precision(precision))


def _with_shape(name: str, value: object, shape: Shape) -> AnyArray:
    array = common.as_floats(name, value)
    if array.shape != shape:
        raise ValueError(
            f"{name} must have shape {shape}, to suit x and recurrent_kernel, got {array.shape}"
        )
    return array


def _named_parts(cell: Cell, carry: object) -> dict[str, object]:
    if cell == "gru":
        return {"initial_carry": carry}
    if not isinstance(carry, tuple | list) or len(carry) != 2:
        raise TypeError(f"initial_carry must be a pair (c, h), got {type(carry).__name__}")
    return {"initial_carry's c": carry[0], "initial_carry's h": carry[1]}


def _parse_precision(precision: object) -> jax.lax.Precision | str:
    """Reads JAX's default now, since a gradient may be traced outside the caller's context."""
    default = jax.config.values["jax_default_matmul_precision"]
    try:
        return jax.lax.Precision(default if precision is None else precision)
    except (TypeError, ValueError):
        if precision is None:
            return default
        raise ValueError(
            'precision must be None, a jax.lax.Precision, "default", "high" or "highest", got '
            f"{precision!r}"
        ) from None


@functools.partial(jax.jit, static_argnums=(0, 2))
def apply(recurrence: Recurrence, given: Given, options: Options) -> tuple[Any, jax.Array]:
    """Returns the carry and y in the caller's form."""
    batch_spec, batch_rank = spec_of(jnp.asarray(given.x))[:-2], given.x.ndim - 2

    def body(given: Given) -> tuple[list[jax.Array], jax.Array]:
        # Under shard_map, the second call makes the zeros that stand in for None vary as x does.
        layer = _layer_of(given, options)
        carry, y = run_on_mesh(lambda each: recurrence(each, options), (), layer)
        carry = carry.astype(jnp.result_type(y, *given.carry or ()))
        parts = [carry[..., part, :] for part in range(carry.shape[-2])]
        return parts, y.reshape(*y.shape[:-2], y.shape[-2] * y.shape[-1])

    parts, y = run_on_mesh(body, batch_spec, given)
    has_both = given.recurrent_kernel.ndim == 3
    parts = [jnp.moveaxis(each, batch_rank, 0) if has_both else each[..., 0, :] for each in parts]
    return (tuple(parts) if options.cell == "lstm" else parts[0]), y


def _layer_of(given: Given, options: Options) -> Layer:
    x = jnp.asarray(given.x)
    dtype = jnp.result_type(*(each for each in given[:5] if each is not None))
    wide = common.compute_dtype(dtype)
    *batch, steps, _ = x.shape
    has_both = given.recurrent_kernel.ndim == 3
    directions, width = 1 + has_both, given.recurrent_kernel.shape[-2]

    def by_direction(array: AnyArray, dtype: np.dtype) -> jax.Array:
        return jnp.asarray(array if has_both else array[None], dtype)

    def bias_or_zeros(array: AnyArray | None, size: int) -> jax.Array:
        return jnp.zeros((directions, size), wide) if array is None else by_direction(array, wide)

    bias = bias_or_zeros(given.bias, GATES[options.cell] * width)
    if options.cell == "gru":
        bias = jnp.concatenate([bias, bias_or_zeros(given.recurrent_bias, width)], -1)

    if given.carry is None:
        carry = jnp.zeros((*batch, directions, 2 if options.cell == "lstm" else 1, width), wide)
    else:
        carry = jnp.moveaxis(jnp.stack([by_direction(a, wide) for a in given.carry], -2), 0, -3)

    lengths = jnp.full((*batch, 1), steps, jnp.int32)
    if given.lengths is not None:
        # Under jit a wrong length cannot raise, so its row gives NaN.
        is_valid = (given.lengths >= 0) & (given.lengths <= steps)
        lengths = jnp.where(is_valid, given.lengths, lengths)
        carry = jnp.where(is_valid[..., None, None], carry, jnp.nan)
        # Otherwise a NaN in the padding would reach the input kernel's gradient.
        x = jnp.where(real_steps(lengths, steps)[..., None], x, 0)

    kernels = (by_direction(each, dtype) for each in (given.input_kernel, given.recurrent_kernel))
    return Layer(x.astype(dtype), next(kernels), next(kernels), bias, carry, lengths)


def real_steps(lengths: jax.Array, steps: int) -> jax.Array:
    """From [*batch, 1] to [*batch, T]."""
    shape = (*lengths.shape[:-1], steps)
    return jax.lax.broadcasted_iota(jnp.int32, shape, len(shape) - 1) < lengths
