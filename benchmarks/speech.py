"""Loads wav2vec2's logits on real utterances, from the folder `speech` beside MIOPS_VECTORS."""

import functools
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from rapidfuzz.distance import Levenshtein

import jax_miops

FRAMES_PER_SECOND = 50

Kind = Literal["clean", "noisy"]


def is_present() -> bool:
    if not os.environ.get("MIOPS_VECTORS"):
        print("MIOPS_VECTORS is not set, so real speech is skipped", file=sys.stderr)
        return False
    return True


def folder() -> Path:
    return Path(os.environ["MIOPS_VECTORS"]).resolve().parent / "speech"


def emissions(kind: Kind) -> list[np.ndarray]:
    """Each utterance's float32 logits, `[T, 32]`."""
    ends = np.cumsum(_arrays()["lengths"])
    return np.split(_arrays()[kind].astype(np.float32), ends[:-1])


def texts() -> list[str]:
    return _arrays()["texts"].tolist()


@functools.cache
def vocabulary() -> jax_miops.Vocabulary:
    return jax_miops.Vocabulary(_arrays()["tokens"].tolist())


def padded(rows: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    lengths = np.array([len(row) for row in rows], np.int32)
    padding = [((0, lengths.max() - len(row)), (0, 0)) for row in rows]
    return np.stack(list(map(np.pad, rows, padding)), dtype=np.float32), lengths


def word_errors(decoded: list[str]) -> int:
    pairs = zip(decoded, texts(), strict=True)
    return sum(Levenshtein.distance(text.split(), truth.split()) for text, truth in pairs)


@functools.cache
def _arrays() -> dict[str, np.ndarray]:
    with np.load(folder() / "emissions.npz") as file:
        return dict(file)
