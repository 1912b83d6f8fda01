"""Decides which words between two anchors were spoken, from the scores of their frames.

Some words carry on from the anchor before, and some lead up to the anchor after. Between those two
runs may lie one break, where text is skipped, speech is passed over, or both.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jax_miops.text.transcript.heard import Heard
from jax_miops.text.transcript.reaches import (
    MAX_FRAMES,
    MAX_LABELS,
    Placed,
    Reach,
    Reached,
    align_reaches,
)

# In nats: for skipping any words, and for passing over any speech. They keep misheard words.
SKIP_COST, PASS_COST = 8.0, 12.0
# For each end of a break that is not at a pause. People leave out whole sentences.
MID_SPEECH_COST = 6.0
# Passing over speech costs in full from this many letters. Fewer are often a word's misheard end.
PASSED_LETTERS = 4
# Only frames this near to speech are searched, so that a long silence does not fill a row.
MAX_SILENT_FRAMES = 64
# Gaps are solved this many at a time, which bounds the memory.
GAPS_AT_ONCE = 512

Labels = Sequence[tuple[int, ...]]


class Gap(NamedTuple):
    parts: range
    start: int  # In frames.
    end: int


def fill_gaps(heard: Heard, labels: Labels, gaps: list[Gap]) -> dict[int, Placed]:
    """Each spoken part's frames, by its number. `labels` has those of every part."""
    placed = dict(_spoken_parts(heard, labels, gaps))
    is_free = np.zeros(heard.frames + 1, bool)  # The last stops a walk past either end.
    for gap in gaps:
        is_free[gap.start : gap.end] = True
    for each in placed.values():
        is_free[each.frames] = False
    return {part: _with_whole_tokens(heard, each, is_free) for part, each in placed.items()}


def _with_whole_tokens(heard: Heard, placed: Placed, is_free: np.ndarray) -> Placed:
    """A row must place unspoken words too, and they may clip the last token before them."""
    frames, labels = placed.frames.tolist(), placed.labels.tolist()
    for edge, step in (placed.frames.argmin(), -1), (placed.frames.argmax(), 1):
        frame = frames[edge] + step
        while is_free[frame] and heard.best[frame] == labels[edge]:
            is_free[frame] = False
            frames.append(frame)
            labels.append(labels[edge])
            frame += step
    return Placed(np.array(frames), np.array(labels))


def _spoken_parts(heard: Heard, labels: Labels, gaps: list[Gap]) -> Iterator[tuple[int, Placed]]:
    searched = _frames_near_speech(heard)
    waiting = list(gaps)
    while waiting:
        batch, waiting = waiting[:GAPS_AT_ONCE], waiting[GAPS_AT_ONCE:]
        reaches = [reach for gap in batch for reach in _reaches(gap, labels, searched)]
        results = align_reaches(heard, reaches)
        for gap, left, right in zip(batch, results[::2], results[1::2], strict=True):
            before, after = _choose_break(heard, gap, labels, left, right)
            yield from zip(gap.parts, left.placed[:before], strict=False)
            yield from zip(reversed(gap.parts), right.placed[:after], strict=False)
            rest = Gap(
                gap.parts[before : len(gap.parts) - after],
                _end_of(left, gap)[before],
                _start_of(right, gap)[after],
            )
            # A row may have ended before the words did, so the rest gets another round.
            if rest.parts and rest.parts != gap.parts:
                waiting.append(rest)


def _frames_near_speech(heard: Heard) -> np.ndarray:
    frames = np.arange(heard.frames)
    after = heard.speech_before.take(frames + MAX_SILENT_FRAMES, mode="clip")
    return frames[after > heard.speech_before.take(frames - MAX_SILENT_FRAMES, mode="clip")]


def _reaches(gap: Gap, labels: Labels, searched: np.ndarray) -> tuple[Reach, Reach]:
    frames = searched[slice(*np.searchsorted(searched, [gap.start, gap.end]))]
    forwards = _one_row(labels[part] for part in gap.parts)
    backwards = _one_row(labels[part][::-1] for part in reversed(gap.parts))
    return Reach(frames[:MAX_FRAMES], forwards), Reach(frames[::-1][:MAX_FRAMES], backwards)


def _one_row(parts: Iterable[tuple[int, ...]]) -> Labels:
    taken, count = [], 0
    for labels in parts:
        count += max(len(labels), 1)
        if count > MAX_LABELS:
            break
        taken.append(labels)
    return taken


def _end_of(left: Reached, gap: Gap) -> np.ndarray:
    return np.array([gap.start, *(placed.frames[-1] + 1 for placed in left.placed)])


def _start_of(right: Reached, gap: Gap) -> np.ndarray:
    return np.array([gap.end, *(placed.frames[-1] for placed in right.placed)])


def _choose_break(
    heard: Heard, gap: Gap, labels: Labels, left: Reached, right: Reached
) -> tuple[int, int]:
    """How many parts to take from each side. Axis 0 counts the left's, and axis 1 the right's."""
    ends, starts = _end_of(left, gap)[:, None], _start_of(right, gap)
    skipped = len(gap.parts) - np.arange(len(ends))[:, None] - np.arange(len(starts))
    letters_at = [heard.letters_before[np.searchsorted(heard.starts, x)] for x in (ends, starts)]
    passing = np.clip((letters_at[1] - letters_at[0]) / PASSED_LETTERS, 0, 1)
    mid_speech = 2 - heard.pause_at(ends) - heard.pause_at(starts)
    costs = SKIP_COST * (skipped > 0) + PASS_COST * passing
    costs += MID_SPEECH_COST * mid_speech * np.maximum(passing, skipped > 1)
    totals = left.gains[:, None] + right.gains - costs
    totals[(skipped < 0) | (ends > starts)] = -np.inf
    before, after = np.unravel_index(totals.argmax(), totals.shape)
    return int(before), int(after)
