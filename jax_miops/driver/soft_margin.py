"""The `softmarginloss` commands."""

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
from jax_miops.driver.flags import Parser, tensor
from jax_miops.ops.soft_margin.arguments import REDUCTIONS


def add_flags(parser: Parser) -> None:
    def strides(text: str) -> tuple[int, ...] | None:
        return None if text == "-1" else tensor(text)

    parser.common_flags(forw="1", iterations="10")
    parser.flag("-D --dim", "4x25x4x25", tensor, "the input's shape")
    parser.flag("-S --stride", "-1", strides, "the input's strides, or -1. It is packed on upload")
    parser.switch("-C --contiguous", "1", "without -S, 0 doubles the first stride")
    parser.flag("-R --reduce", "none", str, "the reduction", choices=REDUCTIONS)


def directions(flags: argparse.Namespace, dtype: np.dtype) -> list[Direction]:
    shape, size = flags.dim, math.prod(flags.dim)
    strides = _strides(flags)
    span = 1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True)) if size else 0
    data.require_memory(4 * size * dtype.itemsize, 6 * span + 16 * size * flags.verify)

    random = data.generator()
    storage = data.uniform(random, span, -1, 1, dtype)
    byte_strides = [stride * dtype.itemsize for stride in strides]
    x = np.ascontiguousarray(np.lib.stride_tricks.as_strided(storage, shape, byte_strides))
    y = np.array([-1, 1], dtype)[random.integers(2, size=shape, dtype=np.uint8)]
    if flags.reduce == "mean" and not size:
        raise ValueError(f"-R mean needs at least one element, but -D is {shape}")
    # Loss scaling: a large mean's gradient would underflow in float16.
    scale = size if flags.reduce == "mean" and dtype == np.float16 else 1
    cotangent = np.ones(shape, dtype) if flags.reduce == "none" else np.float32(scale)

    def forward(ops: ModuleType, x: jax.Array, y: jax.Array) -> list[jax.Array]:
        return [ops.soft_margin_loss(x, y, reduction=flags.reduce)]

    def backward(
        ops: ModuleType, x: jax.Array, y: jax.Array, cotangent: jax.Array
    ) -> Sequence[object]:
        return value_and_gradient(lambda x: forward(ops, x, y)[0], x, cotangent)[1:]

    def direction(name: str) -> Direction:
        title = f"{name} SoftMarginLoss"
        is_forward = name == "Forward"
        output = Output(
            "loss" if is_forward else "gradient",
            10 * float(jnp.finfo(dtype).eps),
            title + " Verifies OK on CPU reference ({error:g} < {tolerance:g})",
            title + " FAILED: {error:g} > {tolerance:g}",
        )
        return Direction(
            name,
            forward if is_forward else backward,
            (x, y) if is_forward else (x, y, cotangent),
            [output],
            f"Wall-clock Time {title} Elapsed: {{:g}} ms",
            f"GPU Kernel Time {title} Elapsed: {{:g}} ms",
        )

    return [direction(name) for name in chosen_directions(flags.forw)]


def _strides(flags: argparse.Namespace) -> tuple[int, ...]:
    if flags.stride is None:
        first, *rest = (math.prod(flags.dim[axis + 1 :]) for axis in range(len(flags.dim)))
        return (first if flags.contiguous else 2 * first, *rest)
    if len(flags.stride) != len(flags.dim):
        raise ValueError(f"-S must have a stride for each axis of {flags.dim}, got {flags.stride}")
    return flags.stride
