"""Lines of handwritten digits, composed from the 8 x 8 scans that scikit-learn ships.

The scans are from Alpaydin and Kaynak's "Optical Recognition of Handwritten Digits" (UCI).
"""

from typing import NamedTuple

import numpy as np
from sklearn.datasets import load_digits

SIDE, MOST_DIGITS, WIDEST_GAP = 8, 7, 2
WIDTH = MOST_DIGITS * (SIDE + WIDEST_GAP) + WIDEST_GAP
BLANK = 10


class Lines(NamedTuple):
    columns: np.ndarray  # [line, WIDTH, SIDE]
    widths: np.ndarray
    digits: np.ndarray  # [line, MOST_DIGITS], padded with -1
    counts: np.ndarray


class Scans(NamedTuple):
    columns: np.ndarray
    digits: np.ndarray

    def compose(self, rng: np.random.Generator, lines: int) -> Lines:
        picks = rng.integers(len(self.digits), size=(lines, MOST_DIGITS))
        counts = rng.integers(2, MOST_DIGITS + 1, lines)
        is_used = np.arange(MOST_DIGITS) < counts[:, None]
        ends = (SIDE + rng.integers(WIDEST_GAP + 1, size=picks.shape)).cumsum(1)
        columns = np.zeros((lines, WIDTH, SIDE), np.float32)
        places = ends[..., None] + np.arange(-SIDE, 0)
        columns[np.arange(lines)[:, None, None], places] = (
            self.columns[picks] * is_used[..., None, None]
        )
        widths = ends[np.arange(lines), counts - 1] + WIDEST_GAP
        return Lines(columns, widths, np.where(is_used, self.digits[picks], -1), counts)


def load_scans() -> tuple[Scans, Scans]:
    """Scans to train on, and a fifth that is kept apart for testing."""
    data = load_digits()
    columns = data.images.swapaxes(1, 2) / 16
    order = np.random.default_rng(0).permutation(len(columns))
    test, train = np.split(order, [len(order) // 5])
    return Scans(columns[train], data.target[train]), Scans(columns[test], data.target[test])
