"""Decides which words between two anchors were spoken.

An anchor is a word whose frames are known. A gap is what lies between two: n parts (words, mostly)
and some frames. Its first i parts carry on from the left anchor, its last j lead up to the right
one, and between them lies at most one break, where text is skipped, speech is passed over, or both:

    text     anchor | 1 ... i | skipped parts | j ... 1 | anchor
    frames   anchor | aligned | passed speech | aligned | anchor
                              e(i)            s(j)

extension.py force-aligns the gap once from each side. That gives e(i) and s(j), and the scores L(i)
and R(j): how many nats better those parts explain their frames than a wildcard does. The choice is

    argmax  L(i) + R(j) - break(i, j)      over i + j <= n and e(i) <= s(j)

    break = SKIP_COST * [skipped > 0]
          + PASS_COST * passed
          + MID_SPEECH_COST * max(passed, [skipped > 1]) * (2 - pause(e(i)) - pause(s(j)))

Here skipped = n - i - j, and passed = min(1, greedy letters from e(i) to s(j) / PASSED_LETTERS).
pause(t) runs from 0 within a token to 1 in a long silence. A break costs the same whatever its
length, so one missing chapter is as likely as one missing word.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jax_miops.text.transcript.extension import (
    MAX_FRAMES,
    MAX_LABELS,
    Extension,
    Placement,
    Window,
    extend,
)
from jax_miops.text.transcript.greedy import GreedyPath
from jax_miops.text.transcript.parts import Labels

# In nats. Without these, a word that the model got wrong would be skipped and its speech passed.
SKIP_COST, PASS_COST = 8.0, 12.0
# For each end of a break that is not at a pause. People leave out whole sentences.
MID_SPEECH_COST = 6.0
# Passing over speech costs in full from this many letters. Fewer are often a misspelt word's end.
PASSED_LETTERS = 4
# Only frames this near to speech are aligned, so that a long silence does not fill a window.
MAX_SILENT_FRAMES = 64
# Gaps are solved this many at a time, which bounds the memory.
GAPS_AT_ONCE = 512


class Gap(NamedTuple):
    parts: range
    start: int  # In frames.
    end: int


def fill_gaps(
    greedy: GreedyPath, labels: Sequence[Labels], gaps: list[Gap]
) -> dict[int, Placement]:
    """The frames of each spoken part, by its number. `labels` has those of every part."""
    placed = dict(_spoken_parts(greedy, labels, gaps))
    is_free = np.zeros(greedy.frames + 1, bool)  # The last stops a walk past either end.
    for gap in gaps:
        is_free[gap.start : gap.end] = True
    for each in placed.values():
        is_free[each.frames] = False
    return {part: _with_whole_tokens(greedy, each, is_free) for part, each in placed.items()}


def _spoken_parts(
    greedy: GreedyPath, labels: Sequence[Labels], gaps: list[Gap]
) -> Iterator[tuple[int, Placement]]:
    near_speech = _frames_near_speech(greedy)
    waiting = list(gaps)
    while waiting:
        batch, waiting = waiting[:GAPS_AT_ONCE], waiting[GAPS_AT_ONCE:]
        windows = [window for gap in batch for window in _windows(gap, labels, near_speech)]
        extensions = extend(greedy, windows)
        for gap, left, right in zip(batch, extensions[::2], extensions[1::2], strict=True):
            i, j, middle = _choose_break(greedy, gap, left, right)
            yield from zip(gap.parts, left.placements[:i], strict=False)
            yield from zip(reversed(gap.parts), right.placements[:j], strict=False)
            # A window may have ended before the spoken words did, so the middle gets a new round.
            if middle.parts and i + j > 0:
                waiting.append(middle)


def _choose_break(
    greedy: GreedyPath, gap: Gap, left: Extension, right: Extension
) -> tuple[int, int, Gap]:
    """The best i and j, and the gap that they leave. Axis 0 is i, and axis 1 is j."""
    # A placement's frames run away from its anchor, so the last is the one beside the break.
    ends = np.array([gap.start, *(each.frames[-1] + 1 for each in left.placements)])[:, None]
    starts = np.array([gap.end, *(each.frames[-1] for each in right.placements)])[None, :]
    skipped = len(gap.parts) - np.arange(ends.size)[:, None] - np.arange(starts.size)[None, :]
    letters = greedy.letters_before_frames(starts) - greedy.letters_before_frames(ends)
    passed = np.clip(letters / PASSED_LETTERS, 0, 1)

    mid_speech = 2 - greedy.pause_at(ends) - greedy.pause_at(starts)
    costs = SKIP_COST * (skipped > 0) + PASS_COST * passed
    costs += MID_SPEECH_COST * np.maximum(passed, skipped > 1) * mid_speech
    totals = left.scores[:, None] + right.scores[None, :] - costs
    totals[(skipped < 0) | (ends > starts)] = -np.inf

    i, j = map(int, np.unravel_index(totals.argmax(), totals.shape))
    return i, j, Gap(gap.parts[i : len(gap.parts) - j], int(ends[i, 0]), int(starts[0, j]))


def _windows(gap: Gap, labels: Sequence[Labels], near_speech: np.ndarray) -> tuple[Window, Window]:
    """The gap's beginning, and its end read backwards."""
    first, stop = np.searchsorted(near_speech, [gap.start, gap.end])
    frames = near_speech[first:stop]
    forwards = _as_many_as_fit(labels[part] for part in gap.parts)
    backwards = _as_many_as_fit(labels[part][::-1] for part in reversed(gap.parts))
    return Window(frames[:MAX_FRAMES], forwards), Window(frames[::-1][:MAX_FRAMES], backwards)


def _as_many_as_fit(parts: Iterable[Labels]) -> list[Labels]:
    taken, count = [], 0
    for labels in parts:
        count += max(len(labels), 1)  # A part that cannot be spelt is one wildcard.
        if count > MAX_LABELS:
            break
        taken.append(labels)
    return taken


def _frames_near_speech(greedy: GreedyPath) -> np.ndarray:
    frames = np.arange(greedy.frames)
    up_to_earlier = greedy.speech_before.take(frames - MAX_SILENT_FRAMES, mode="clip")
    up_to_later = greedy.speech_before.take(frames + MAX_SILENT_FRAMES, mode="clip")
    return frames[up_to_later > up_to_earlier]


def _with_whole_tokens(greedy: GreedyPath, placement: Placement, is_free: np.ndarray) -> Placement:
    """Gives a part the rest of its first and last tokens' frames, and marks them as taken.

    Forced alignment places the skipped parts too, and they may have taken some of those frames.
    """
    frames, labels = placement.frames.tolist(), placement.labels.tolist()
    for edge, step in (placement.frames.argmin(), -1), (placement.frames.argmax(), 1):
        frame = frames[edge] + step
        while is_free[frame] and greedy.best[frame] == labels[edge]:
            is_free[frame] = False
            frames.append(frame)
            labels.append(labels[edge])
            frame += step
    return Placement(np.array(frames), np.array(labels))
