"""Extends an alignment from an anchor into the gap beside it, for many gaps at once.

`ctc_align` must place every label and explain every frame, but the words may stop being spoken
anywhere. So the labels end with a wildcard, which takes the speech that is left, and the frames end
with dummy ones, which take the labels that are left. The best path has the least sum of

                  real frame t                                     dummy frame
    label c       min(cost(t, c), MAX_LABEL_COST)                  DUMMY_COST
    blank         min(cost(t, silence), MAX_SILENCE_COST) + w(t)   0
    wildcard      WILDCARD_COST if t is speech, else 0             0

where cost is the nats below the frame's best class, and w(t) spreads WAITING_COST over a pause
within a part.
The score of the first i parts is the wildcard's cost on their frames, less the path's.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jax_miops.ops.ctc_align import ctc_align
from jax_miops.text.transcript.greedy import GreedyPath
from jax_miops.text.transcript.parts import Labels

# In nats, for each frame of speech passed over.
WILDCARD_COST = 3.0
# A model that errs is too sure of itself, and -inf must not forbid a word with a typo.
MAX_LABEL_COST, MAX_SILENCE_COST = 12.0, 8.0
# For a label on a dummy frame. If it were free, only exact words would be worth placing.
DUMMY_COST = 4.0
# For waiting through a pause. Without it, a word that lost its end takes the next sentence's.
WAITING_COST = 6.0

# The most that one row takes from a gap. A longer gap takes several rounds.
MAX_FRAMES, MAX_LABELS = 1024, 192
# The two shapes that are compiled, as rows, frames and labels. Most gaps are a word or two.
SHAPES = (64, 192, 32), (16, MAX_FRAMES + 2 * (MAX_LABELS + 1), MAX_LABELS + 1)

_SILENCE, _WILDCARD, _FIRST_LABEL = 0, 1, 2  # A row's classes. It has only the labels that it uses.
_ANY = -1  # The label of a word that cannot be spelt.


class Window(NamedTuple):
    """Frames and parts in order from the anchor, so that both are reversed before one."""

    frames: np.ndarray
    parts: Sequence[Labels]


class Placement(NamedTuple):
    """The frames on which a part's labels are emitted, and the label on each."""

    frames: np.ndarray
    labels: np.ndarray


class Extension(NamedTuple):
    """The parts that found real frames."""

    placements: list[Placement]
    scores: np.ndarray  # Entry i is for the first i parts.


def extend(greedy: GreedyPath, windows: Sequence[Window]) -> list[Extension]:
    rows = [_Row(window) for window in windows]
    results: dict[int, Extension] = {}
    for shape in SHAPES:
        size, frames, labels = shape
        fitting = [
            i
            for i, row in enumerate(rows)
            if i not in results and row.frame_count <= frames and len(row.labels) <= labels
        ]
        for start in range(0, len(fitting), size):
            batch = fitting[start : start + size]
            results.update(zip(batch, _align(greedy, [rows[i] for i in batch], shape), strict=True))
    return [results[i] for i in range(len(rows))]


class _Row:
    """A window as one row of `ctc_align`'s batch."""

    def __init__(self, window: Window) -> None:
        self.frames = window.frames
        spelt = [labels or (_ANY,) for labels in window.parts]
        self.part_ends = np.cumsum([len(labels) for labels in spelt])
        labels = np.array([*itertools.chain(*spelt), _ANY])
        self.classes, numbers = np.unique(labels, return_inverse=True)
        self.labels = numbers + _WILDCARD  # `_ANY` sorts first.
        repeats = np.count_nonzero(np.diff(labels) == 0)  # Each needs a blank.
        self.frame_count = len(self.frames) + len(labels) + repeats

    def write_costs(self, greedy: GreedyPath, costs: np.ndarray) -> None:
        real, dummy = costs[: len(self.frames)], costs[len(self.frames) : self.frame_count]
        frames = self.frames[:, None]
        silence = greedy.costs(frames, greedy.silent_classes).min(-1)
        real[:, _SILENCE] = silence.clip(max=MAX_SILENCE_COST) + self._waiting_costs(greedy)
        real[:, _WILDCARD] = WILDCARD_COST * greedy.is_speech[self.frames]
        labels = greedy.costs(frames, self.classes[1:]).clip(max=MAX_LABEL_COST)
        real[:, _FIRST_LABEL : _FIRST_LABEL + labels.shape[1]] = labels
        dummy[:, _FIRST_LABEL:] = DUMMY_COST

    def read(self, greedy: GreedyPath, path: np.ndarray, scores: np.ndarray) -> Extension:
        path = path[: self.frame_count]
        emitting = np.flatnonzero(path != _SILENCE)
        labels_so_far = np.cumsum((path != _SILENCE) & (np.diff(path, prepend=-1) != 0))
        stops = np.searchsorted(labels_so_far[emitting], self.part_ends, side="right")
        gains = scores[: len(self.frames)] + WILDCARD_COST * greedy.is_speech[self.frames]
        waiting_costs = self._waiting_costs(greedy)
        placed, frames_used = [], [0]
        for own in np.split(emitting, stops)[:-1]:
            real = own[own < len(self.frames)]
            # Its last label may linger on dummy frames, but must have started on a real one.
            if len(real) == 0 or labels_so_far[real[-1]] < labels_so_far[own[-1]]:
                break
            between = slice(frames_used[-1], real[0])
            gains[between] += waiting_costs[between]  # A pause between words is no fault.
            placed.append(Placement(self.frames[real], self.classes[path[real] - _WILDCARD]))
            frames_used.append(int(real[-1]) + 1)
        return Extension(placed, np.append(0, np.cumsum(gains))[frames_used])

    def _waiting_costs(self, greedy: GreedyPath) -> np.ndarray:
        return WAITING_COST / greedy.pause_frames * ~greedy.is_speech[self.frames]


def _align(
    greedy: GreedyPath, rows: list[_Row], shape: tuple[int, int, int]
) -> Iterator[Extension]:
    size, frames, width = shape
    classes = _FIRST_LABEL + min(width, greedy.logits.shape[1])
    costs = np.zeros((size, frames, classes), np.float32)
    labels = np.full((size, width), -1, np.int32)
    lengths = np.zeros(size, np.int32)
    for i, row in enumerate(rows):
        row.write_costs(greedy, costs[i])
        labels[i, : len(row.labels)] = row.labels
        lengths[i] = row.frame_count
    paths, scores = map(np.asarray, ctc_align(-costs, labels, lengths, apply_softmax=False))
    for row, path, row_scores in zip(rows, paths, scores, strict=False):
        yield row.read(greedy, path, row_scores)
