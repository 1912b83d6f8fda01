"""The two kernels as scans, for where XLA is quicker, and for second derivatives.

They follow src/recurrent/cells.h. The backward scan has one product a step, where differentiating
the reference would give two.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from jax_miops.ops.recurrent.arguments import GATES, Options

FACTORS = {"lstm": 6, "gru": 5}

Arrays = Sequence[jax.Array]
# From a carry's parts and a step's inputs to new parts and its outputs.
Step = Callable[[Arrays, Arrays], tuple[Arrays, Arrays]]


def forward(
    options: Options,
    saves: bool,
    projected: jax.Array,
    lengths: jax.Array,
    carry: jax.Array,
    weights: jax.Array,
    bias: jax.Array,
) -> list[jax.Array]:
    """Returns y, the last carry, and if it saves, the factors and each step's previous h."""
    gates = GATES[options.cell]

    def step_of(direction: int) -> Step:
        own_weights = weights[direction]
        b = jnp.split(jnp.expand_dims(bias[direction], range(lengths.ndim - 1)), 4, -1)

        def step(before: Arrays, inputs: Arrays) -> tuple[Arrays, Arrays]:
            if options.cell == "gru" and not saves:
                # XLA's CPU code would fuse the step's slice into the tanh, and not vectorise that.
                barrier = jax.lax.optimization_barrier
                inputs = jax.lax.platform_dependent(inputs, cpu=barrier, default=list)
            x = jnp.split(inputs[0].astype(carry.dtype), gates, -1)
            p = jnp.split(_product(before[-1], own_weights, options), gates, -1)
            after, factors = (_lstm if options.cell == "lstm" else _gru)(before, x, p, b)
            saved = [jnp.concatenate(factors, -1), before[-1]] if saves else []
            return after, [after[-1], *saved]

        return step

    last, (y, *saved) = _scan(
        step_of, options.reverse, lengths, carry, [projected], in_place=not saves
    )
    return [y, last, *saved]


def _lstm(before: Arrays, x: Arrays, p: Arrays, b: Arrays) -> tuple[Arrays, Arrays]:
    i, f, o = (jax.nn.sigmoid(x[gate] + b[gate] + p[gate]) for gate in (0, 1, 3))
    g = jnp.tanh(x[2] + b[2] + p[2])
    c = f * before[0] + i * g
    tanh_c = jnp.tanh(c)
    h = o * tanh_c
    by_gates = [g * i * (1 - i), before[0] * f * (1 - f), i * (1 - g * g), h * (1 - o)]
    return [c, h], [*by_gates, 1 - f, o * (1 - tanh_c * tanh_c)]


def _gru(before: Arrays, x: Arrays, p: Arrays, b: Arrays) -> tuple[Arrays, Arrays]:
    r, z = (jax.nn.sigmoid(x[gate] + b[gate] + p[gate]) for gate in (0, 1))
    recurrent = p[2] + b[3]
    n = jnp.tanh(x[2] + b[2] + r * recurrent)
    by_n = (1 - z) * (1 - n * n)
    by_gates = [by_n * recurrent * r * (1 - r), (before[0] - n) * z * (1 - z), by_n, by_n * r]
    return [(1 - z) * n + z * before[0]], [*by_gates, 1 - z]


def backward(
    options: Options,
    dy: jax.Array,
    lengths: jax.Array,
    d_carry: jax.Array,
    weights: jax.Array,
    factors: jax.Array,
) -> list[jax.Array]:
    """Returns the gradients of `projected`, of the first carry, and for a GRU of the product."""

    def step_of(direction: int) -> Step:
        transposed = weights[direction].T

        def step(after: Arrays, inputs: Arrays) -> tuple[Arrays, Arrays]:
            dh = after[-1] + inputs[0].astype(d_carry.dtype)
            by = jnp.split(inputs[1].astype(d_carry.dtype), FACTORS[options.cell], -1)
            if options.cell == "lstm":
                dc = after[0] + dh * by[5]
                dz = jnp.concatenate([dc * by[0], dc * by[1], dc * by[2], dh * by[3]], -1)
                return [dc - dc * by[4], _product(dz, transposed, options)], [dz]
            dx, dz = (jnp.concatenate([dh * by[k] for k in (0, 1, n)], -1) for n in (2, 3))
            return [dh - dh * by[4] + _product(dz, transposed, options)], [dx, dz]

        return step

    first, (dx, *dz) = _scan(step_of, not options.reverse, lengths, d_carry, [dy, factors])
    return [dx, first, *dz]


def _product(rows: jax.Array, weights: jax.Array, options: Options) -> jax.Array:
    narrowed = rows.astype(weights.dtype)
    return jnp.dot(
        narrowed, weights, precision=options.precision, preferred_element_type=rows.dtype
    )


def _scan(
    step_of: Callable[[int], Step],
    reverse: bool,
    lengths: jax.Array,
    carry: jax.Array,
    sequences: Arrays,
    in_place: bool = False,
) -> tuple[jax.Array, Arrays]:
    """Runs each direction over [*batch, T, D, ...]. Padding keeps the carry, and gives zeros.

    Reading each step `in_place` saves a copy, but its transpose would take T^2 time.
    """
    dtype, (steps, directions) = sequences[0].dtype, sequences[0].shape[-3:-1]
    in_place = in_place and steps != 0

    def run(direction: int) -> tuple[jax.Array, Arrays]:
        step = step_of(direction)

        def masked(old: Arrays, now: Arrays) -> tuple[Arrays, Arrays]:
            time, *inputs = now
            if in_place:
                slices = (
                    jax.lax.dynamic_index_in_dim(a, time, a.ndim - 3, False) for a in sequences
                )
                inputs = [each[..., direction, :] for each in slices]
            new, outputs = step(old, inputs)
            is_real = time < lengths
            new = [jnp.where(is_real, *pair) for pair in zip(new, old, strict=True)]
            return new, [jnp.where(is_real, each, 0).astype(dtype) for each in outputs]

        first: Arrays = [carry[..., direction, part, :] for part in range(carry.shape[-2])]
        inputs = [jnp.arange(steps, dtype=jnp.int32)]
        if not in_place:
            inputs += [jnp.moveaxis(each[..., direction, :], -2, 0) for each in sequences]
        last, outputs = jax.lax.scan(masked, first, inputs, reverse=reverse != (direction == 1))
        return jnp.stack(last, -2), [jnp.moveaxis(each, 0, -2) for each in outputs]

    carries, outputs = zip(*map(run, range(directions)), strict=True)
    return jnp.stack(carries, -3), [jnp.stack(each, -2) for each in zip(*outputs, strict=True)]
