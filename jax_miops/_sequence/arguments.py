"""Checks of logits, labels and their lengths."""

from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_miops._core import arguments as common
from jax_miops._core.types import AnyArray, Shape, Shaped

MAX_LABELS = 2**16
MAX_FRAMES = 2**20
MAX_CLASSES = 2**30


class Batch(NamedTuple):
    """The operands of a CTC op. The two lengths have a unit axis at the end."""

    logits: jax.Array
    labels: jax.Array
    frames: jax.Array  # A length for each row, or a boolean for each frame.
    label_lengths: jax.Array

    def batch_major(self, time_major: bool) -> "Batch":
        return self._replace(logits=self.logits.swapaxes(0, 1)) if time_major else self


def parse_logits(logits: object, blank: object, time_major: object = False) -> tuple[AnyArray, int]:
    """Returns the logits, in their own order of axes, and a non-negative blank."""
    logits = common.as_floats("logits", logits)
    if common.as_flag("time_major", time_major) and logits.ndim != 3:
        raise ValueError(f"time-major logits must have shape [T, B, C], got {logits.shape}")
    if logits.ndim < 2:
        raise ValueError(f"logits must have shape [*batch, T, C], got {logits.shape}")
    check_limits(logits.shape[0 if time_major else -2], logits.shape[-1])
    return logits, common.as_index("blank", blank, logits.shape[-1], "classes")


def check_limits(frames: int, classes: int) -> None:
    _check_limit("logits", frames, MAX_FRAMES, "frames")
    _check_limit("logits", classes, MAX_CLASSES, "classes")


def parse_batch(
    logits: Shaped,
    labels: object,
    input_lengths: object,
    label_lengths: object,
    blank: int,
    time_major: bool = False,
) -> Batch:
    """`logits` and `blank` come from `parse_logits`."""
    *rows, frames, classes = logits.shape
    if time_major:
        frames, *rows, classes = logits.shape
    labels = _as_integers("labels", labels)
    if labels.ndim == 0 or labels.shape[:-1] != tuple(rows):
        raise ValueError(
            f"labels must have shape [*batch, L], with the logits' batch {tuple(rows)}, "
            f"got {labels.shape}"
        )
    _check_limit("labels", labels.shape[-1], MAX_LABELS, "labels a row")
    input_lengths = parse_lengths("input_lengths", input_lengths, tuple(rows), frames)
    if label_lengths is None:
        # A negative label before a real one falls within this count, so it is still invalid.
        values = np.asarray(labels) if common.is_readable(labels) else labels
        label_lengths = (values >= 0).sum(-1, dtype=np.int32)
    label_lengths = parse_lengths("label_lengths", label_lengths, tuple(rows), labels.shape[-1])
    if common.is_readable(labels) and common.is_readable(label_lengths):
        _check_labels(np.asarray(labels), np.asarray(label_lengths), classes, blank)
    # Host arrays among these become JAX's when the batch enters `jit`.
    return Batch._make([logits, _to_int32(labels), input_lengths, label_lengths])


def parse_lengths(
    name: str, lengths: object, rows: Shape, full: int, of: str = "the logits'"
) -> AnyArray:
    """Returns int32 lengths with a unit axis at the end."""
    if lengths is None:
        is_symbolic = any(map(jax.export.is_symbolic_dim, (*rows, full)))
        return (jnp if is_symbolic else np).full((*rows, 1), full, np.int32)
    lengths = _as_integers(name, lengths)
    if lengths.shape != rows:
        raise ValueError(f"{name} must have {of} batch shape {rows}, got {lengths.shape}")
    if common.is_readable(lengths) and not jax.export.is_symbolic_dim(full):
        lengths = np.asarray(lengths)
        is_wrong = (lengths < 0) | (lengths > full)
        if is_wrong.any():
            row = np.argwhere(is_wrong)[0]
            raise ValueError(
                f"{name} must be in [0, {full}], but {_name_row(row)} has {lengths[*row]}"
            )
    return _to_int32(lengths)[..., None]


def _check_labels(labels: np.ndarray, lengths: np.ndarray, classes: int, blank: int) -> None:
    in_row = np.arange(labels.shape[-1]) < lengths
    is_wrong = in_row & ((labels < 0) | (labels >= classes) | (labels == blank))
    if is_wrong.any():
        *row, position = np.argwhere(is_wrong)[0].tolist()
        raise ValueError(
            f"labels must be in [0, {classes}) and differ from blank ({blank}), but "
            f"{_name_row(row)} has {labels[*row, position]} at position {position}"
        )


def _check_limit(name: str, size: int, limit: int, things: str) -> None:
    if not jax.export.is_symbolic_dim(size) and size > limit:
        raise ValueError(f"{name} may have at most {limit} {things}, got {size}")


def _as_integers(name: str, value: object) -> AnyArray:
    array = common.as_array(name, value)
    if array.size == 0:  # NumPy makes an empty list float.
        return array.astype(np.int32)
    if not jnp.issubdtype(array.dtype, jnp.integer):
        raise TypeError(f"{name} must hold integers, got {array.dtype}")
    return array


def _to_int32(array: AnyArray) -> AnyArray:
    if array.dtype.itemsize > 4:  # Wrapping could turn an invalid value into a valid one.
        array = array.clip(-1 if array.dtype.kind == "i" else 0, 2**31 - 1)
    return array.astype(np.int32)


def _name_row(index: Iterable[int]) -> str:
    numbers = tuple(map(int, index))
    if len(numbers) > 1:
        return f"row {numbers}"
    return f"row {numbers[0] if numbers else 0}"
