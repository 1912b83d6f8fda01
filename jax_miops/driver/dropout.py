"""The `dropout` commands."""

import argparse
import math
from collections.abc import Sequence
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np

from jax_miops._core.cases import value_and_gradient
from jax_miops.driver import data
from jax_miops.driver.direction import Direction, Output, chosen_directions
from jax_miops.driver.flags import Parser, integer, vector
from jax_miops.ops.dropout.rate import parse_rate

_TOLERANCES = {"float32": 1e-6, "float16": 5e-4, "bfloat16": float(jnp.finfo(jnp.bfloat16).eps)}


def add_flags(parser: Parser) -> None:
    half = integer(-math.inf, 2**32 - 1)
    parser.common_flags(forw="0", iterations="1")
    parser.flag("-d --input_dim", "4", vector, "the input's shape, such as 16,4,8")
    parser.flag("-p --dropout", "0.5", float, "the rate")
    parser.flag("-l --seed_low", "0", half, "the XORWOW seed's low 32 bits; negative means 0")
    parser.flag("-m --seed_high", "0", half, "its high 32 bits; negative means 0")
    parser.switch("-e --use_mask", "0", "apply a mask drawn on the host")
    parser.dump_flag()
    parser.ignored("-f --gen_file", "0", "XORWOW needs no skip-ahead files")
    parser.ignored("-u --mt", "0", "XLA threads the reference")


def directions(flags: argparse.Namespace, dtype: np.dtype) -> list[Direction]:
    shape, size = flags.input_dim, math.prod(flags.input_dim)
    rate = np.float32(parse_rate(flags.dropout))
    data.require_memory(size * (3 * dtype.itemsize + 1), size * (4 + 16 * flags.verify))

    random = data.generator()
    x, cotangent = (data.uniform(random, shape, 0, 0.01, dtype) for _ in range(2))
    if flags.use_mask:
        key_or_mask = random.random(shape, np.float32) > rate
    else:
        key_or_mask = np.array([max(flags.seed_high, 0), max(flags.seed_low, 0)], np.uint32)
    if flags.dump_output:
        x.tofile("dump_in.bin")
        cotangent.tofile("dump_dout.bin")

    def forward(ops: ModuleType, key_or_mask: jax.Array, x: jax.Array) -> list[jax.Array]:
        if flags.use_mask:
            return [ops.masked_dropout(x, key_or_mask, rate)]
        return [ops.dropout(key_or_mask, x, rate, generator="xorwow")]

    def backward(ops: ModuleType, key_or_mask: jax.Array, cotangent: jax.Array) -> Sequence[object]:
        zeros = jnp.zeros_like(cotangent)
        return value_and_gradient(lambda x: forward(ops, key_or_mask, x)[0], zeros, cotangent)[1:]

    def direction(name: str) -> Direction:
        is_forward = name == "Forward"
        output = Output(
            "output" if is_forward else "gradient",
            _TOLERANCES[dtype.name],
            name + " Dropout Verifies on CPU and GPU ({error:g})",
            name + " Dropout FAILED: {error:g}",
            "dump_fwd_out_cpu.bin" if is_forward else "dump_bwd_out_cpu.bin",
        )
        average = f"Time {name} Dropout. Elapsed: {{:f}} ms (average)"
        return Direction(
            name,
            forward if is_forward else backward,
            (key_or_mask, x if is_forward else cotangent),
            [output],
            f"Wall-clock Time {'' if is_forward else 'Backward '}Dropout Elapsed: {{:f}} ms",
            f"GPU Kernel {average}",
            None if is_forward else f"CPU {average}",
        )

    return [direction(name) for name in chosen_directions(flags.forw)]
