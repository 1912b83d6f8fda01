"""Soft margin's part of `jax-miops check`."""

import functools
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType

import jax
import numpy as np

from jax_miops._core.cases import HALF_DTYPES, Case, exact_values, value_and_gradient


def cases(random: np.random.Generator) -> Iterator[Case]:
    shape = (3, 2851)
    x, y = exact_values(random, *shape), random.choice([-1.0, 1.0], shape)
    where = random.random(shape) < 0.75
    cotangents = {
        "none": exact_values(random, *shape),
        "sum": np.array(1.5),
        "mean": np.array(8192.0),  # So that its gradient does not underflow in float16.
    }
    for reduction, cotangent in cotangents.items():
        function = functools.partial(_soft_margin, reduction)
        # With a mask, a mean is the sum's kernel and a division.
        mask = None if reduction == "mean" else where
        yield from _for_each_kernel(f"soft margin, {reduction}", function, (cotangent, x), y, mask)
    yield from _for_each_kernel(
        "soft margin, both", _in_one_pass, (x,), y, where, ["soft_margin_bwd"]
    )


def _for_each_kernel(
    name: str,
    function: Callable[..., object],
    first_inputs: tuple[np.ndarray, ...],
    y: np.ndarray,
    where: np.ndarray | None,
    targets: Sequence[str] = ("soft_margin", "soft_margin_bwd"),
) -> Iterator[Case]:
    # Integer labels reach a half type's kernel as float32.
    floats, integers = (*first_inputs, y), (*first_inputs, y.astype(np.int32))
    yield Case(name, function, floats, targets)
    yield Case(f"{name}, integer labels", function, integers, targets, HALF_DTYPES)
    if where is not None:
        yield Case(f"{name}, masked", function, (*floats, where), targets)
        yield Case(f"{name}, masked integers", function, (*integers, where), targets, HALF_DTYPES)


def layer(ops: ModuleType, key: jax.Array, x: jax.Array) -> jax.Array:
    # A mean would get its value from the gradient's kernel.
    return x - ops.soft_margin_loss(x, 1.0, reduction="none").mean()


def _soft_margin(
    reduction: str,
    ops: ModuleType,
    cotangent: jax.Array,
    x: jax.Array,
    y: jax.Array,
    where: jax.Array | None = None,
) -> object:
    def loss(x: jax.Array) -> jax.Array:
        return ops.soft_margin_loss(x, y, reduction=reduction, where=where, implementation="kernel")

    # Asked for apart, the two results have a kernel each.
    return loss(x), value_and_gradient(loss, x, cotangent)[1]


def _in_one_pass(
    ops: ModuleType, x: jax.Array, y: jax.Array, where: jax.Array | None = None
) -> object:
    return jax.value_and_grad(ops.soft_margin_loss)(
        x, y, reduction="sum", where=where, implementation="kernel"
    )
