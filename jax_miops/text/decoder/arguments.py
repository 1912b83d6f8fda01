"""Checks of what a `Decoder` is given."""

from typing import Any

import numpy as np

from jax_miops._sequence.arguments import parse_lengths
from jax_miops.text.logits import as_logits
from jax_miops.text.vocabulary import Vocabulary


def parse_rows(
    logits: Any, input_lengths: Any, vocabulary: Vocabulary
) -> tuple[list[np.ndarray], bool]:
    """Each utterance's real frames, and whether there is a batch of them."""
    is_list = isinstance(logits, list | tuple) and (not logits or np.ndim(logits[0]) > 1)
    shape = (len(logits), None, None) if is_list else tuple(np.shape(logits))
    if len(shape) not in (2, 3):
        raise ValueError(f"logits must be [T, C], [B, T, C] or a list of [T, C], got shape {shape}")
    is_batch = len(shape) == 3
    if not is_list and hasattr(logits, "devices"):  # One transfer, and not one for each row.
        logits = np.asarray(logits)
    rows = list(logits) if is_batch else [logits]
    if input_lengths is not None:
        longest = max(map(len, rows), default=0)
        lengths = np.asarray(parse_lengths("input_lengths", input_lengths, shape[:-2], longest))
        rows = [_cut(i, rows[i], length) for i, length in enumerate(lengths.ravel().tolist())]
    names = [f"row {i}" for i in range(len(rows))] if is_batch else ["logits"]
    return [parse_row(*each, vocabulary) for each in zip(names, rows, strict=True)], is_batch


def parse_row(name: str, row: Any, vocabulary: Vocabulary) -> np.ndarray:
    logits = as_logits(row, blank=vocabulary.blank)
    if logits.ndim != 2:
        raise ValueError(f"{name} must have shape [T, C], got {logits.shape}")
    if logits.shape[1] != len(vocabulary):
        raise ValueError(
            f"{name} has {logits.shape[1]} classes, but the vocabulary has {len(vocabulary)} tokens"
        )
    with np.errstate(over="ignore", invalid="ignore"):
        tops = logits.max(-1).astype(np.float32)
    if not np.isfinite(tops).all():
        frame = int(np.isfinite(tops).argmin())
        fault = "NaN" if np.isnan(tops[frame]) else "+inf" if tops[frame] > 0 else "only -inf"
        raise ValueError(f"{name} has {fault} in frame {frame}")
    return logits


def _cut(index: int, row: Any, length: int) -> Any:
    if length > len(row):
        raise ValueError(f"row {index} has {len(row)} frames, but its input length is {length}")
    return row[:length]
