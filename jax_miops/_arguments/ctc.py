"""The arguments of the CTC functions."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_miops._arguments import common

MAX_LABELS = 2**16
MAX_FRAMES = 2**20
MAX_CLASSES = 2**30


class Batch(NamedTuple):
    """The operands of a CTC op. The two lengths have a unit axis at the end."""

    logits: Any
    labels: Any
    frames: Any  # A length for each row, or a boolean for each frame.
    label_lengths: Any


class LossOptions(NamedTuple):
    blank: int
    apply_softmax: bool
    infeasible_loss: float

    @classmethod
    def of(cls, blank: int, apply_softmax: Any, zero_infinity: Any) -> "LossOptions":
        infeasible_loss = 0.0 if common.as_flag("zero_infinity", zero_infinity) else math.inf
        return cls(blank, common.as_flag("apply_softmax", apply_softmax), infeasible_loss)


def parse_logits(logits: Any, blank: Any, time_major: Any = False) -> tuple[Any, int]:
    """Returns `[*batch, T, C]` logits and a non-negative blank."""
    logits = common.as_floats("logits", logits)
    if common.as_flag("time_major", time_major):
        if logits.ndim != 3:
            raise ValueError(f"time-major logits must have shape [T, B, C], got {logits.shape}")
        logits = logits.swapaxes(0, 1)
    if logits.ndim < 2:
        raise ValueError(f"logits must have shape [*batch, T, C], got {logits.shape}")
    _check_limit("logits", logits.shape[-2], MAX_FRAMES, "frames")
    _check_limit("logits", logits.shape[-1], MAX_CLASSES, "classes")
    return logits, common.as_index("blank", blank, logits.shape[-1], "classes")


def parse_batch(
    logits: Any, labels: Any, input_lengths: Any, label_lengths: Any, blank: int
) -> Batch:
    """`logits` and `blank` come from `parse_logits`."""
    *rows, frames, classes = logits.shape
    labels = _as_integers("labels", labels)
    if labels.ndim == 0 or labels.shape[:-1] != tuple(rows):
        raise ValueError(
            f"labels must have shape [*batch, L], with the logits' batch {tuple(rows)}, "
            f"got {labels.shape}"
        )
    _check_limit("labels", labels.shape[-1], MAX_LABELS, "labels a row")
    input_lengths = parse_lengths("input_lengths", input_lengths, tuple(rows), frames)
    label_lengths = parse_lengths("label_lengths", label_lengths, tuple(rows), labels.shape[-1])
    if _is_readable(labels) and _is_readable(label_lengths):
        values = np.asarray(labels)
        in_row = np.arange(values.shape[-1]) < np.asarray(label_lengths)
        for *row, position in np.argwhere(
            in_row & ((values < 0) | (values >= classes) | (values == blank))
        )[:1]:
            raise ValueError(
                f"labels must be in [0, {classes}) and differ from blank ({blank}), but "
                f"{_name_row(row)} has {values[*row, position]} at position {position}"
            )
    return Batch(logits, _to_int32(labels), input_lengths, label_lengths)


def parse_lengths(name: str, lengths: Any, rows: tuple[int, ...], full: int) -> Any:
    """Returns int32 lengths with a unit axis at the end."""
    if lengths is None:
        is_symbolic = any(map(jax.export.is_symbolic_dim, (*rows, full)))
        return (jnp if is_symbolic else np).full((*rows, 1), full, np.int32)
    lengths = _as_integers(name, lengths)
    if lengths.shape != rows:
        raise ValueError(f"{name} must have the logits' batch shape {rows}, got {lengths.shape}")
    if _is_readable(lengths) and not jax.export.is_symbolic_dim(full):
        lengths = np.asarray(lengths)
        for row in np.argwhere((lengths < 0) | (lengths > full))[:1]:
            raise ValueError(
                f"{name} must be in [0, {full}], but {_name_row(row)} has {lengths[*row]}"
            )
    return _to_int32(lengths)[..., None]


def _check_limit(name: str, size: int, limit: int, things: str) -> None:
    if not jax.export.is_symbolic_dim(size) and size > limit:
        raise ValueError(f"{name} may have at most {limit} {things}, got {size}")


def _as_integers(name: str, value: Any) -> Any:
    array = common.as_array(name, value)
    if array.size == 0:  # NumPy makes an empty list float.
        return array.astype(np.int32)
    if not jnp.issubdtype(array.dtype, jnp.integer):
        raise TypeError(f"{name} must hold integers, got {array.dtype}")
    return array


def _to_int32(array: Any) -> Any:
    if array.dtype.itemsize > 4:  # Wrapping could turn an invalid value into a valid one.
        array = array.clip(-1 if array.dtype.kind == "i" else 0, 2**31 - 1)
    return array.astype(np.int32)


def _is_readable(array: Any) -> bool:
    return not common.is_traced(array) and getattr(array, "is_fully_addressable", True)


def _name_row(index: Any) -> str:
    numbers = tuple(map(int, index))
    return f"row {numbers if len(numbers) > 1 else sum(numbers)}"
