"""Small calls that between them reach every kernel variant."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

import jax_miops.optax
from jax_miops.driver import data
from jax_miops.driver.direction import value_and_gradient

_HALVES = ("bfloat16", "float16")
_WIDE = ("float32", "float64")
_FLOATS = (*_WIDE, *_HALVES)


class Case(NamedTuple):
    name: str
    function: Callable[..., Any]  # Takes `jax_miops` or `jax_miops.reference`, and the inputs.
    inputs: Sequence[Any]  # Exact in each dtype, so that all share one run of the reference.
    targets: Sequence[str]  # The kernels that it must call, without "miops_".
    dtypes: Sequence[str] = _FLOATS
    needs_x64: bool = False


def cases() -> Iterator[Case]:
    random = data.generator()
    for family in (_soft_margin_cases, _cat_cases, _dropout_cases, _ctc_cases):
        yield from family(random)


def _values(random: np.random.Generator, *shape: int, steps: int = 32) -> np.ndarray:
    return np.asarray(random.integers(-4 * steps, 4 * steps, shape) / steps)


def _soft_margin(reduction: str, ops: Any, x: Any, y: Any, cotangent: Any) -> Any:
    return value_and_gradient(
        lambda x: ops.soft_margin_loss(x, y, reduction=reduction), x, cotangent
    )


def _soft_margin_cases(random: np.random.Generator) -> Iterator[Case]:
    shape, targets = (3, 2851), ["soft_margin", "soft_margin_bwd"]
    x, y = _values(random, *shape), random.choice([-1.0, 1.0], shape)
    # The mean is scaled so that its gradient does not underflow in float16.
    cotangents = {"none": _values(random, *shape), "sum": np.array(1.5), "mean": np.array(8192.0)}
    for reduction, cotangent in cotangents.items():
        name, function = f"soft margin, {reduction}", functools.partial(_soft_margin, reduction)
        yield Case(name, function, (x, y, cotangent), targets)
        # Integer labels reach a half type's kernel as float32.
        inputs = (x, y.astype(np.int32), cotangent)
        yield Case(f"{name}, integer labels", function, inputs, targets, _HALVES)


def _cat(ops: Any, cotangent: Any, *parts: Any) -> Any:
    return value_and_gradient(lambda parts: ops.cat(parts, 1), parts, cotangent)


def _cat_cases(random: np.random.Generator) -> Iterator[Case]:
    kinds = {"aligned": (16, 4112, 1376), "odd": (3, 4099, 1371), "many short": (16, 48) * 16}
    for name, widths in kinds.items():
        inputs = [_values(random, 5, width, steps=4) for width in (sum(widths), *widths)]
        dtypes = (*_FLOATS, "float8_e4m3fn")
        yield Case(f"cat, {name} rows", _cat, inputs, ["cat", "cat_bwd"], dtypes)


def _dropout(ops: Any, key: Any, x: Any, cotangent: Any, **options: Any) -> Any:
    return value_and_gradient(lambda x: ops.dropout(key, x, **options), x, cotangent)


def _dropout_mask(ops: Any, key: Any, **options: Any) -> Any:
    return ops.dropout_mask(key, **options)


def _dropout_cases(random: np.random.Generator) -> Iterator[Case]:
    shape = (3, 5501)  # More elements than XORWOW has subsequences.
    key = random.integers(2**32, size=2, dtype=np.uint32)
    inputs = (key, _values(random, *shape), _values(random, *shape))
    # Under x64 a Python float makes threefry draw in float64.
    for name, generator, rate in [
        ("philox", "philox", np.float32(0.3)),
        ("threefry", "threefry", np.float32(0.3)),
        ("64-bit threefry", "threefry", 0.3),
        ("xorwow", "xorwow", np.float32(0.3)),
    ]:
        case = functools.partial(Case, needs_x64=isinstance(rate, float))
        apply = functools.partial(_dropout, rate=rate, generator=generator)
        target = "dropout_mask" if generator == "xorwow" else "dropout"
        yield case(f"dropout, {name}", apply, inputs, [target, f"{target}_bwd"])
        fused = functools.partial(apply, fuse=True)
        yield case(f"dropout, {name}, fused", fused, inputs, ["dropout_mask"], ["float32"])
        mask = functools.partial(_dropout_mask, shape=shape, rate=rate, generator=generator)
        yield case(f"dropout mask, {name}", mask, [key], ["dropout_mask"], ["bool"])


def _ctc(ops: Any, logits: Any, cotangent: Any, *targets: Any, **options: Any) -> Any:
    def loss(logits: Any) -> Any:
        return ops.ctc_loss(logits, *targets, **options)

    # The loss alone has kernels of its own.
    return loss(logits), value_and_gradient(loss, logits, cotangent)


def _optax_ctc(ops: Any, logits: Any, cotangent: Any, is_skipped: Any, labels: Any) -> Any:
    def loss(logits: Any) -> Any:
        if ops is jax_miops:
            return jax_miops.optax.ctc_loss(logits, is_skipped, labels, jnp.zeros_like(labels))
        real_first = jnp.argsort(is_skipped, stable=True)[..., None]
        return ops.ctc_loss(
            jnp.take_along_axis(logits, real_first, 1), labels, (~is_skipped).sum(1)
        )

    return value_and_gradient(loss, logits, cotangent)


def _ctc_align(ops: Any, logits: Any, _: Any, *targets: Any) -> Any:
    return ops.ctc_align(logits, *targets)


def _ctc_cases(random: np.random.Generator) -> Iterator[Case]:
    def batch(frames: list[int], labels: list[int]) -> tuple[np.ndarray, ...]:
        rows, classes = len(frames), 29
        return (
            _values(random, rows, max(frames), classes),
            1 + np.arange(rows) / 2,
            random.integers(1, classes, (rows, max(labels)), np.int32),
            np.array(frames, np.int32),
            np.array(labels, np.int32),
        )

    rows = {
        "few frames": batch([45, 38, 11], [13, 7, 0]),
        "few labels": batch([131, 38], [13, 7]),
        "many labels": batch([731, 301], [645, 131]),
    }
    targets = ["ctc", "ctc_bwd"]
    for name, inputs in rows.items():
        yield Case(f"CTC, {name}", _ctc, inputs, targets, _WIDE if "many" in name else _FLOATS)
    unnormalised = functools.partial(_ctc, apply_softmax=False)
    yield Case("CTC, no softmax", unnormalised, rows["few frames"], targets, ["float32"])
    for name in ("few frames", "few labels"):
        logits, cotangent, labels, *_ = rows[name]
        inputs = (logits, cotangent, random.random(logits.shape[:2]) < 0.25, labels)
        yield Case(f"CTC as in optax, {name}", _optax_ctc, inputs, targets, _WIDE)
    for name in ("few labels", "many labels"):
        yield Case(f"CTC alignment, {name}", _ctc_align, rows[name], ["ctc_align"])
