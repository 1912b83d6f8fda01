"""Dropout and soft margin, alone."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from measure import (
    DTYPES,
    ON_GPU,
    Row,
    Run,
    Table,
    check_agreement,
    copy_rate,
    normal,
    run_jax,
    run_torch,
)

import jax_miops

SIZE = 2**27 if ON_GPU else 2**24
STEP_SIZES = [2**8, 2**14, 2**20, SIZE]
SHORT_ROWS = 20000
RATE = 0.1
DTYPES_HERE = DTYPES if ON_GPU else DTYPES[:1]


def flax_dropout(key: jax.Array, x: jax.Array) -> jax.Array:
    return jnp.where(jax.random.bernoulli(key, 1 - RATE, x.shape), x / (1 - RATE), 0)


def dropout() -> Iterator[Table]:
    key, rows = jax.random.key(0), []
    ours = functools.partial(jax_miops.dropout, rate=RATE)
    for dtype in DTYPES_HERE:
        x = normal((SIZE,), dtype)
        copy, flax = run_jax(jnp.copy, x), run_jax(flax_dropout, key, x)
        torch = run_torch(lambda torch, x: torch.nn.functional.dropout(x, RATE), x)

        runs = {
            "Philox": run_jax(ours, key, x),
            "Philox backward": run_jax(
                lambda key, x: jax.vjp(lambda x: ours(key, x), x)[1](x)[0], key, x
            ),
            "Philox, `fuse=True`": run_jax(functools.partial(ours, fuse=True), key, x),
            "Philox, odd length": run_jax(ours, key, x[:-1]),
            "Philox, `vmap` over odd rows": run_jax(
                jax.vmap(ours), jax.random.split(key, 128), x.reshape(128, -1)[:, :-1]
            ),
            "Threefry": run_jax(functools.partial(ours, generator="threefry"), key, x),
            "XORWOW": run_jax(functools.partial(ours, generator="xorwow"), key, x),
        }
        check_agreement(runs["Threefry"], flax, 2 * float(jnp.finfo(dtype).eps))
        for name in ("Philox backward", "Philox, `fuse=True`"):
            check_agreement(runs["Philox"], runs[name], 0)
        for name, run in {**runs, "Flax": flax, "PyTorch": torch, "Copy": copy}.items():
            rows.append(
                {
                    "Dtype": dtype,
                    "Dropout": name,
                    "Time": run.marked if name in runs else run.device,
                    "Over a copy": run.device / copy.device,
                }
            )
    yield Table("Dropout", f"2^{SIZE.bit_length() - 1} elements, forward unless said.", rows)


def dropout_of_short_rows() -> Iterator[Table]:
    """XORWOW must start a generator for each row, where the others only count."""
    keys, rows = jax.random.split(jax.random.key(0), SHORT_ROWS), []
    for width in (8, 64):
        x, times = normal((SHORT_ROWS, width)), {}
        for name in ("Philox", "Threefry", "XORWOW"):
            ours = functools.partial(jax_miops.dropout, rate=RATE, generator=name.lower())
            times[name] = run_jax(jax.vmap(ours), keys, x).marked
        times["Flax"] = run_jax(jax.vmap(flax_dropout), keys, x).device
        rows.append({"Width": width, **times, "XORWOW / Philox": times["XORWOW"] / times["Philox"]})
    yield Table("Dropout of short rows", f"Under `vmap` of {SHORT_ROWS:,} float32 rows.", rows)


def soft_margin() -> Iterator[Table]:
    rows = []
    for dtype in DTYPES_HERE:
        x, y = normal((SIZE,), dtype), jnp.sign(normal((SIZE,), dtype, seed=1))
        for reduction in ("none", "sum", "mean"):
            rows += _soft_margin_rows(x, y, reduction)
    note = (
        f"2^{SIZE.bit_length() - 1} elements, for a cotangent from memory, as a scaled loss has. "
        "The floor is one pass, also for both."
    )
    yield Table("Soft margin", note, rows)


def soft_margin_step() -> Iterator[Table]:
    rows = []
    for dtype in DTYPES_HERE:
        for size in STEP_SIZES:
            x, y = normal((size,), dtype), jnp.sign(normal((size,), dtype, seed=1))
            cases = {"mean": ("mean", x, y, None)}
            if size >= STEP_SIZES[-2]:
                cases |= {
                    "sum": ("sum", x, y, None),
                    "mean, odd length": ("mean", x[:-1], y[:-1], None),
                    "mean, a label a row": ("mean", x.reshape(-1, 1024), y[::1024, None], None),
                    "mean, a label a column": ("mean", x.reshape(-1, 1024), y[:1024], None),
                    "mean, with `where`": ("mean", x, y, normal((size,), seed=2) > -1),
                    "sum, with `where`": ("sum", x, y, normal((size,), seed=2) > -1),
                }
            for name, (reduction, *arrays) in cases.items():
                ours, xla = (
                    run_jax(functools.partial(_value_and_grad, ops, reduction), *arrays)
                    for ops in (jax_miops, jax_miops.reference)
                )
                check_agreement(ours, xla, max(1e-4, 4 * float(jnp.finfo(dtype).eps)))
                case = {"Dtype": dtype, "Elements": f"2^{size.bit_length() - 1}", "Loss": name}
                times = {"Ours": ours.marked, "XLA": xla.device}
                rows.append({**case, **times, "Ours / XLA": ours.device / xla.device})
    yield Table("Soft margin under `value_and_grad`", "XLA runs our reference.", rows)


def _value_and_grad(ops: Any, reduction: str, x: jax.Array, y: jax.Array, where: Any) -> Any:
    return jax.value_and_grad(ops.soft_margin_loss)(x, y, reduction=reduction, where=where)


def _soft_margin_rows(x: jax.Array, y: jax.Array, reduction: str) -> list[Row]:
    is_full = reduction == "none"
    cotangent = normal(x.shape, str(x.dtype), seed=2) if is_full else jnp.float32(1)

    def softplus(x: jax.Array, y: jax.Array, reduction: str) -> jax.Array:
        losses = jax.nn.softplus(-x.astype(jnp.float32) * y)
        return losses.astype(x.dtype) if is_full else getattr(losses, reduction)()

    def in_jax(loss: Any, wanted: slice) -> Run:
        def both(x: jax.Array, y: jax.Array, cotangent: jax.Array) -> Any:
            value, pull_back = jax.vjp(lambda x: loss(x, y, reduction=reduction), x)
            return (value, pull_back(cotangent)[0])[wanted]

        return run_jax(both, x, y, cotangent)

    def in_torch(torch: Any, x: Any, y: Any, cotangent: Any, gradient: bool) -> Any:
        value = torch.nn.functional.soft_margin_loss(
            x.requires_grad_(gradient), y.expand_as(x), reduction=reduction
        )
        return (
            (value, *torch.autograd.grad(value, x, cotangent.to(value.dtype)))
            if gradient
            else (value,)
        )

    forward = x.nbytes * (1 + is_full) + y.nbytes
    backward = x.nbytes * (2 + is_full) + y.nbytes
    one_pass = backward + x.nbytes * is_full  # It also writes the losses.
    rows = []
    for work, wanted, size in (
        ("value", slice(1), forward),
        ("gradient", slice(1, 2), backward),
        ("both", slice(2), one_pass),
    ):
        losses = (jax_miops.soft_margin_loss, softplus, jax_miops.reference.soft_margin_loss)
        ours, xla, reference = (in_jax(loss, wanted) for loss in losses)
        torch = Run()
        if work != "gradient":
            torch = run_torch(functools.partial(in_torch, gradient=work == "both"), x, y, cotangent)
        for other in (xla, reference, torch):
            check_agreement(ours, other, max(1e-4, 4 * float(jnp.finfo(x.dtype).eps)))
        rows.append(
            {
                "Dtype": str(x.dtype),
                "Reduction": reduction,
                "Work": work,
                "Ours": ours.marked,
                "XLA, softplus": xla.device,
                "XLA, our reference": reference.device,
                "PyTorch": torch.device,
                "Ours / floor": ours.device * copy_rate() / size,
            }
        )
    return rows
