"""Each op beside its reference, on awkward shapes: narrow and odd rows, broadcasts and `vmap`."""

import functools
import math
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from measure import DTYPES, ON_GPU, Table, check_agreement, normal, run_jax

import jax_miops

SIZE = 2**25 if ON_GPU else 2**21


class Case(NamedTuple):
    name: str
    function: Callable[..., Any]  # Takes `jax_miops` or its reference, and the arrays.
    shapes: list[tuple[int, ...]]


def rows_of(*inner: int) -> tuple[int, ...]:
    return (max(1, SIZE // math.prod(inner)), *inner)


def mean_and_gradient(ops: ModuleType, x: jax.Array, y: jax.Array, *scores: jax.Array) -> Any:
    where = scores[0] > -1 if scores else None
    return jax.value_and_grad(ops.soft_margin_loss)(x, y, where=where)


def soft_margin_cases() -> Iterator[Case]:
    def losses(ops: ModuleType, x: jax.Array, y: jax.Array) -> jax.Array:
        return ops.soft_margin_loss(x, y, reduction="none")

    def of_each_example(ops: ModuleType, x: jax.Array, y: jax.Array) -> Any:
        return jax.vmap(functools.partial(mean_and_gradient, ops))(x, y)

    for width in (2, 3, 1001):
        x = rows_of(width)
        for labels, y in (("row", (x[0], 1)), ("column", (width,))):
            yield Case(f"Mean of [N, {width}], a label a {labels}", mean_and_gradient, [x, y])
    x = rows_of(50, 3)
    yield Case("Mean of [N, 50, 3], labels [N, 1, 3]", mean_and_gradient, [x, (x[0], 1, 3)])
    yield Case("Mean of [N, 50, 3], mask [N, 50, 1]", mean_and_gradient, [x, x, (x[0], 50, 1)])
    yield Case("Losses of [N, 3], a label a row", losses, [rows_of(3), (rows_of(3)[0], 1)])
    for width in (1, 4, 101, 10001, 20001):
        yield Case(f"`vmap` of means of {width}", of_each_example, [rows_of(width)] * 2)


def dropout_cases() -> Iterator[Case]:
    def drop(ops: ModuleType, x: jax.Array, seed: Any = 0, **options: Any) -> jax.Array:
        return ops.dropout(jax.random.key(seed), x, 0.1, **options)

    def drop_rows(ops: ModuleType, x: jax.Array, **options: Any) -> jax.Array:
        return jax.vmap(functools.partial(drop, ops, **options))(x, jnp.arange(len(x)))

    yield Case("[N, 3]", drop, [rows_of(3)])
    yield Case("[N, 3], `fuse=True`", functools.partial(drop, fuse=True), [rows_of(3)])
    shared = functools.partial(drop, broadcast_dims=(1,))
    yield Case("[N, 5, 33], shared along axis 1", shared, [rows_of(5, 33)])
    for generator in ("philox", "threefry"):
        for width in (3, 9, 33, 1001, 5001):
            function = functools.partial(drop_rows, generator=generator)
            yield Case(f"`vmap` over rows of {width}, {generator}", function, [rows_of(width)])


def cat_cases() -> Iterator[Case]:
    def join(ops: ModuleType, *parts: jax.Array) -> jax.Array:
        return ops.cat(parts, -1)

    def split(ops: ModuleType, joined: jax.Array, *parts: jax.Array) -> Any:
        return jax.vjp(functools.partial(join, ops), *parts)[1](joined)

    columns = [[1] * count for count in (2, 3, 4, 8)]
    for widths in (*columns, [2, 2], [1, 2], [3, 1], [2, 3], [3, 3], [1, 2, 3], [5, 1, 33]):
        joined = rows_of(sum(widths))
        parts = [(joined[0], width) for width in widths]
        yield Case(f"Widths {widths}", join, parts)
        yield Case(f"Widths {widths}, gradient", split, [joined, *parts])


def sequence_cases() -> Iterator[Case]:
    def decode(ops: ModuleType, logits: jax.Array) -> Any:
        return ops.ctc_greedy_decode(logits)

    for frames, classes in ((1, 2), (4, 2), (4, 1001), (129, 8), (256, 32), (4001, 3)):
        yield Case(f"Greedy, [N, {frames}, {classes}]", decode, [rows_of(frames, classes)])


GROUPS = {
    "Soft margin": soft_margin_cases,
    "Dropout": dropout_cases,
    "Cat": cat_cases,
    "Decoding": sequence_cases,
}


def sweep() -> Iterator[Table]:
    rows = []
    for group, cases in GROUPS.items():
        for name, function, shapes in cases():
            row: dict[str, Any] = {"Op": group, "Case": name}
            for dtype in DTYPES:
                arrays = [normal(shape, dtype, seed) for seed, shape in enumerate(shapes)]
                ours, plain = (
                    run_jax(functools.partial(function, ops), *arrays)
                    for ops in (jax_miops, jax_miops.reference)
                )
                check_agreement(ours, plain, max(1e-4, 4 * float(jnp.finfo(dtype).eps)))
                row[f"Ours, {dtype}"] = ours.marked
                row[f"Over jnp, {dtype}"] = ours.device / plain.device
            rows.append(row)
    note = (
        f"About 2^{SIZE.bit_length() - 1} elements. The jnp is our reference, and a mean is under "
        "`value_and_grad`."
    )
    yield Table("Awkward shapes", note, rows)
