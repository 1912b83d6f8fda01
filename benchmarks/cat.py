"""Concatenation and its gradient."""

import functools
import math
import statistics
import time
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from cat_shapes import MODEL_SHAPES
from measure import DTYPES, ON_GPU, Row, Table, check_agreement, copy_rate, run_jax, run_torch

import jax_miops

Template = tuple[int | None, ...]

CASES: list[tuple[str, Template, list[int]]] = [
    ("2 of (2, 32, 128, 128, 128)", (None, 32, 128, 128, 128), [2, 2]),
    ("(65536, 16) and (65536, 351)", (65536, None), [16, 351]),
    ("(2^23, w) for w = 3, 1, 4", (2**23, None), [3, 1, 4]),
    ("8 of (2^15, 257 + 2i)", (2**15, None), [257 + 2 * i for i in range(8)]),
    ("200 of (8192, 32)", (8192, None), [32] * 200),
    ("1,000 of (30000 + 7i,)", (None,), [30000 + 7 * i for i in range(1000)]),
]
OPERAND_COUNTS = [256, 1024, 4096]


def speed() -> Iterator[Table]:
    # On two CPU cores, the largest case and the long lists would take minutes.
    rows = [
        {"Dtype": dtype, "Operands": name, **_measure(template, sizes, dtype, with_gradient=True)}
        for dtype in (DTYPES if ON_GPU else DTYPES[:1])
        for name, template, sizes in (CASES if ON_GPU else CASES[1:4])
    ]
    yield Table("Cat", "The copy is of the joined array.", rows)


def models() -> Iterator[Table]:
    rows = [
        {"Model": name, "Shape": str(template).replace("None", "*"), "Parts": len(sizes)}
        for name, template, sizes in MODEL_SHAPES
    ]
    mean: Row = {"Model": "Geometric mean", "Shape": "", "Parts": ""}
    for dtype in DTYPES:
        measured = [
            _measure(template, sizes, dtype, with_gradient=False)
            for _, template, sizes in MODEL_SHAPES
        ]
        for name in ("Ours", "XLA", "PyTorch"):
            times = [each[name] for each in measured]
            for row, value in zip(
                [*rows, mean], [*times, statistics.geometric_mean(times)], strict=True
            ):
                row[f"{name}, {dtype}"] = value
    yield Table("Cat on MIOpen's model shapes", "Joined along the axis marked *.", [*rows, mean])


def compile_time() -> Iterator[Table]:
    rows = []
    for count in OPERAND_COUNTS:
        parts = [jax.ShapeDtypeStruct((300, 1), jnp.float32)] * count
        start = time.perf_counter()
        jax.jit(lambda parts: jax_miops.cat(parts, 1)).lower(parts).compile()
        rows.append({"Operands": count, "Seconds": time.perf_counter() - start})
    yield Table(
        "Cat's compile time", "Tracing and compiling operands of (300, 1), along axis 1.", rows
    )


def of_one_array() -> Iterator[Table]:
    array, rows = jax.block_until_ready(jnp.ones((2000, 16))), []
    for name, concatenate in (("Ours", jax_miops.cat), ("jnp", jnp.concatenate)):
        jax.clear_caches()  # Or the second would use what the first has compiled.
        times = []
        for _ in range(21):
            start = time.perf_counter()
            concatenate(array).block_until_ready()
            times.append(1e6 * (time.perf_counter() - start))
        rows.append({"Cat": name, "First call": times[0], "Later": statistics.median(times[1:])})
    yield Table("Cat of one array", "Wall time for the rows of (2000, 16), outside `jit`.", rows)


def _measure(template: Template, sizes: Sequence[int], dtype: str, with_gradient: bool) -> Row:
    axis = template.index(None)
    shapes = [[size if n is None else n for n in template] for size in sizes]
    # Only the bytes matter here, so a short random pattern repeats.
    pattern = np.random.default_rng(0).standard_normal(100003).astype(jnp.dtype(dtype))
    bits = pattern.view(f"u{pattern.itemsize}")
    parts = jax.device_put(
        [np.resize(np.roll(bits, i), shape).view(pattern.dtype) for i, shape in enumerate(shapes)]
    )
    ours = run_jax(lambda parts: jax_miops.cat(parts, axis), parts)
    concatenate = functools.partial(jnp.concatenate, axis=axis)
    xla = run_jax(concatenate, parts)
    torch = run_torch(lambda torch, parts: torch.cat(parts, axis), parts)
    check_agreement(ours, xla, 0)
    check_agreement(ours, torch, 0)
    row: Row = {"Ours": ours.marked, "XLA": xla.device, "PyTorch": torch.device}
    if not with_gradient:
        return row

    def gradient(ops: Any) -> Any:
        return run_jax(
            lambda parts, g: jax.vjp(lambda xs: ops.cat(xs, axis), parts)[1](g), parts, ours.result
        )

    split, xla_split = gradient(jax_miops), gradient(jax_miops.reference)
    rejoined = jax.jit(concatenate)(*split.result)
    check_agreement(split._replace(result=rejoined), xla, 0)
    floor = 2 * sum(map(math.prod, shapes)) * pattern.itemsize / copy_rate()
    copy = run_jax(jnp.copy, ours.result).device
    return row | {
        "Our gradient": split.marked,
        "XLA's": xla_split.device,
        "Copy": copy,
        "Floor": floor,
    }
