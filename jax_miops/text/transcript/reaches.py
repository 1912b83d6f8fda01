"""Runs `ctc_align` from an anchor into the gap beside it, for many gaps at once.

`ctc_align` must place every label and explain every frame, but the words may stop being spoken
anywhere. So a row's labels end with a wildcard, which takes the speech that is left, and its frames
end with spare ones, which take the labels that are left.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jax_miops.ops.ctc_align import ctc_align
from jax_miops.text.transcript.heard import Heard

# Costs are in nats below a frame's best class. This one is for each frame of speech passed over.
WILDCARD_COST = 3.0
# A model that mishears is too sure of itself, and -inf must not forbid a word with a typo.
MAX_LABEL_COST, MAX_SILENCE_COST = 12.0, 8.0
# For a label on a spare frame. If it were free, no misheard word would be worth placing.
SPARE_COST = 4.0
# For waiting through a pause. Without it, a word whose end was not heard takes the next sentence's.
WAITING_COST = 6.0

# The most that one row takes from a gap. A longer gap takes several rounds.
MAX_FRAMES, MAX_LABELS = 1024, 192
# The two shapes that are compiled, as rows, frames and labels. Most gaps are a word or two.
SHAPES = (64, 192, 32), (16, MAX_FRAMES + 2 * (MAX_LABELS + 1), MAX_LABELS + 1)

_SILENCE, _WILDCARD, _FIRST_LABEL = 0, 1, 2  # A row's classes. It has only the labels that it uses.
_ANY = -1  # The label of a word that cannot be spelt.


class Reach(NamedTuple):
    """Frames and parts in order from the anchor, so that both are reversed before one."""

    frames: np.ndarray
    parts: Sequence[tuple[int, ...]]


class Placed(NamedTuple):
    """The frames on which a part's labels are emitted, and the label on each."""

    frames: np.ndarray
    labels: np.ndarray


class Reached(NamedTuple):
    """The parts that found real frames."""

    placed: list[Placed]
    gains: np.ndarray  # Entry i is for the first i parts, over giving their frames to the wildcard.


def align_reaches(heard: Heard, reaches: Sequence[Reach]) -> list[Reached]:
    rows = [_Row(reach) for reach in reaches]
    results: dict[int, Reached] = {}
    for shape in SHAPES:
        size, frames, labels = shape
        fitting = [
            i
            for i, row in enumerate(rows)
            if i not in results and row.frame_count <= frames and len(row.labels) <= labels
        ]
        for start in range(0, len(fitting), size):
            batch = fitting[start : start + size]
            results.update(zip(batch, _align(heard, [rows[i] for i in batch], shape), strict=True))
    return [results[i] for i in range(len(rows))]


class _Row:
    def __init__(self, reach: Reach) -> None:
        self.frames = reach.frames
        spelt = [labels or (_ANY,) for labels in reach.parts]
        self.part_ends = np.cumsum([len(labels) for labels in spelt])
        labels = np.array([*itertools.chain(*spelt), _ANY])
        self.classes, numbers = np.unique(labels, return_inverse=True)
        self.labels = numbers + _WILDCARD  # `_ANY` sorts first.
        repeats = np.count_nonzero(np.diff(labels) == 0)  # Each needs a blank.
        self.frame_count = len(self.frames) + len(labels) + repeats

    def write_costs(self, heard: Heard, costs: np.ndarray) -> None:
        real, spare = costs[: len(self.frames)], costs[len(self.frames) : self.frame_count]
        frames = self.frames[:, None]
        silence = heard.deficits(frames, heard.silent_classes).min(-1)
        real[:, _SILENCE] = silence.clip(max=MAX_SILENCE_COST) + self._waiting_costs(heard)
        real[:, _WILDCARD] = WILDCARD_COST * heard.is_speech[self.frames]
        labels = heard.deficits(frames, self.classes[1:]).clip(max=MAX_LABEL_COST)
        real[:, _FIRST_LABEL : _FIRST_LABEL + labels.shape[1]] = labels
        spare[:, _FIRST_LABEL:] = SPARE_COST

    def read(self, heard: Heard, path: np.ndarray, scores: np.ndarray) -> Reached:
        path = path[: self.frame_count]
        emitting = np.flatnonzero(path != _SILENCE)
        labels_so_far = np.cumsum((path != _SILENCE) & (np.diff(path, prepend=-1) != 0))
        stops = np.searchsorted(labels_so_far[emitting], self.part_ends, side="right")
        gains = scores[: len(self.frames)] + WILDCARD_COST * heard.is_speech[self.frames]
        waiting_costs = self._waiting_costs(heard)
        placed, frames_used = [], [0]
        for own in np.split(emitting, stops)[:-1]:
            real = own[own < len(self.frames)]
            # Its last label may linger on spare frames, but must have started on a real one.
            if len(real) == 0 or labels_so_far[real[-1]] < labels_so_far[own[-1]]:
                break
            between = slice(frames_used[-1], real[0])
            gains[between] += waiting_costs[between]  # A pause between words is no fault.
            placed.append(Placed(self.frames[real], self.classes[path[real] - _WILDCARD]))
            frames_used.append(real[-1] + 1)
        return Reached(placed, np.append(0, np.cumsum(gains))[frames_used])

    def _waiting_costs(self, heard: Heard) -> np.ndarray:
        return WAITING_COST / heard.pause_frames * ~heard.is_speech[self.frames]


def _align(heard: Heard, rows: list[_Row], shape: tuple[int, int, int]) -> Iterator[Reached]:
    size, frames, width = shape
    classes = _FIRST_LABEL + min(width, heard.logits.shape[1])
    costs = np.zeros((size, frames, classes), np.float32)
    labels = np.full((size, width), -1, np.int32)
    lengths = np.zeros(size, np.int32)
    for i, row in enumerate(rows):
        row.write_costs(heard, costs[i])
        labels[i, : len(row.labels)] = row.labels
        lengths[i] = row.frame_count
    paths, scores = map(np.asarray, ctc_align(-costs, labels, lengths, apply_softmax=False))
    for row, path, row_scores in zip(rows, paths, scores, strict=False):
        yield row.read(heard, path, row_scores)
