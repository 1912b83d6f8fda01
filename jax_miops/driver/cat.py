"""The `cat` commands."""

import argparse
import functools
import math
from collections.abc import Sequence
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np

from jax_miops import reference
from jax_miops._core.cases import value_and_gradient
from jax_miops.driver import data
from jax_miops.driver.direction import Direction, Output, chosen_directions
from jax_miops.driver.flags import Parser, tensor

_INPUTS = range(1, 9)


def add_flags(parser: Parser) -> None:
    def shape(text: str) -> tuple[int, ...]:
        return tensor(text) if text else ()

    parser.common_flags(forw="1", iterations="10")
    for i in _INPUTS:
        default = "2x32x128x128x128" if i <= 2 else ""
        parser.flag(f"-{i} --input{i}", default, shape, f"input {i}'s shape", metavar="SHAPE")
    parser.flag("-d --dim", "0", int, "the axis to join along")
    parser.ignored("-M --mt", "0", "XLA threads the reference. The result line echoes it")


def directions(flags: argparse.Namespace, dtype: np.dtype) -> list[Direction]:
    shapes = [shape for i in _INPUTS if (shape := getattr(flags, f"input{i}"))]
    size = sum(map(math.prod, shapes)) * dtype.itemsize
    data.require_memory((1 + len(chosen_directions(flags.forw))) * size, 2 * size * flags.verify)
    abstract = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
    joined = jax.eval_shape(functools.partial(reference.cat, axis=flags.dim), abstract)
    draw = functools.partial(data.uniform, data.generator(), low=0, high=1, dtype=dtype)

    def forward(ops: ModuleType, *parts: jax.Array) -> list[jax.Array]:
        return [ops.cat(parts, flags.dim)]

    def backward(ops: ModuleType, cotangent: jax.Array) -> Sequence[object]:
        zeros = [jnp.zeros(shape, dtype) for shape in shapes]
        return value_and_gradient(lambda parts: ops.cat(parts, flags.dim), zeros, cotangent)[1:]

    def direction(name: str) -> Direction:
        is_forward = name == "Forward"
        oracle = f"{'multi' if flags.mt else 'single'}-threaded CPU reference"
        output = Output(
            "output" if is_forward else "gradient",
            0.0,
            f"{name} Cat Verifies OK on {oracle}",
            f"{name} Cat FAILED against {oracle}: {{error:g}} > 0",
        )
        return Direction(
            name,
            forward if is_forward else backward,
            [draw(shape) for shape in (shapes if is_forward else [joined.shape])],
            [output],
            f"Wall-clock Time {name} Cat Elapsed: {{:f}} ms",
            f"GPU Kernel Time {name} Cat Elapsed: {{:f}} ms",
        )

    return [direction(name) for name in chosen_directions(flags.forw)]
