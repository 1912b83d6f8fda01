"""Each differentiable op under `jax.grad` alone, where XLA may drop the work of the value."""

import functools
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import ctc_peers
import jax
import jax.numpy as jnp
import numpy as np
import transducer_peers
from measure import ON_GPU, Table, check_agreement, normal, run_jax

import jax_miops
import transducer

SIZE = 24_000_000 if ON_GPU else 1_500_000
CTC_SHAPE = ctc_peers.SHAPES["ocr"]
TRANSDUCER_SHAPE = transducer.SHAPES["pieces"]
RECURRENT_SHAPE = (32, 100, 128)  # Rows, steps, and both the inputs and the units.

# A name, a function of `jax_miops` or its reference and then of the arrays, and those arrays.
Case = tuple[str, Callable[..., jax.Array], list[Any]]


def soft_margin(ops: ModuleType, x: jax.Array, y: jax.Array) -> jax.Array:
    return ops.soft_margin_loss(x, y)


def dropout(ops: ModuleType, x: jax.Array, weights: jax.Array) -> jax.Array:
    return jnp.vdot(ops.dropout(jax.random.key(0), x, 0.1), weights)


def cat(ops: ModuleType, parts: list[jax.Array], weights: jax.Array) -> jax.Array:
    return jnp.vdot(ops.cat(parts, -1), weights)


def ctc(ops: ModuleType, logits: jax.Array, labels: jax.Array) -> jax.Array:
    return ops.ctc_loss(logits, labels).sum()


def transducer_loss(ops: ModuleType, logits: jax.Array, *transcripts: jax.Array) -> jax.Array:
    loss = ops.transducer_loss if ops is jax_miops else transducer_peers.loss
    return loss(logits, *transcripts).sum()


def recurrent(cell: str, ops: ModuleType, weights: list[jax.Array], x: jax.Array) -> jax.Array:
    return jnp.square(getattr(ops, cell)(x, *weights)[1]).sum()


def cases() -> Iterator[Case]:
    rows = SIZE // 3
    for name, x, y in (
        ("flat", (SIZE,), (SIZE,)),
        ("[N, 3]", (rows, 3), (rows, 3)),
        ("[N, 3], a label a row", (rows, 3), (rows, 1)),
    ):
        yield f"Soft margin, {name}", soft_margin, [normal(x), jnp.sign(normal(y, seed=1))]
    yield "Dropout", dropout, [normal((SIZE,)), normal((SIZE,), seed=1)]
    parts = [normal((SIZE // 100, width)) for width in (33, 67)]
    yield "Cat, widths 33 and 67", cat, [parts, normal((SIZE // 100, 100))]
    rows, frames, classes, width = CTC_SHAPE
    labels = np.random.default_rng(0).integers(1, classes, (rows, width), np.int32)
    yield "CTC, ocr", ctc, [normal((rows, frames, classes)), labels]
    logits = transducer.logits_of(TRANSDUCER_SHAPE, "float32")
    transcripts = transducer.transcripts_of(TRANSDUCER_SHAPE)
    yield "Transducer, pieces", transducer_loss, [logits, *transcripts]
    units = RECURRENT_SHAPE[-1]
    for cell, gates in (("lstm", 4), ("gru", 3)):
        weights = [normal((units, gates * units), seed=seed) / 16 for seed in (1, 2)]
        name = f"{cell.upper()}, {' x '.join(map(str, RECURRENT_SHAPE))}"
        yield name, functools.partial(recurrent, cell), [weights, normal(RECURRENT_SHAPE)]


def alone() -> Iterator[Table]:
    rows = []
    for name, loss, arrays in cases():
        ours, plain = (
            run_jax(jax.grad(functools.partial(loss, ops)), *arrays)
            for ops in (jax_miops, jax_miops.reference)
        )
        check_agreement(ours, plain, 0.03)  # The jnp's own error, on the two lattices.
        times = {"Ours": ours.marked, "jnp": plain.device, "Ours / jnp": ours.device / plain.device}
        rows.append({"Op": name, **times})
    note = (
        f"float32, with {SIZE:,} elements where no shape is named. The jnp is our reference, or "
        "for the transducer its quicker peer."
    )
    yield Table("Gradients alone", note, rows)
