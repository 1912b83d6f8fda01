"""Gives words that cannot be spelt, such as numbers, the speech next to their neighbours."""

import bisect
import itertools
from collections.abc import Sequence

import numpy as np

from jax_miops.text.transcript.heard import Heard
from jax_miops.text.transcript.typed import Part
from jax_miops.text.vocabulary import Word

# The most that one word takes. Each is about four seconds, of English and at 50 frames a second.
MAX_LETTERS, MAX_FRAMES = 60, 200


Span = tuple[int, int]


def place_unspelt(heard: Heard, parts: Sequence[Part], words: Sequence[Word]) -> dict[int, Span]:
    """The frames of each such word that finds speech, by its number. `words` has the others'."""
    is_spelt = {part.word: bool(part.labels) for part in parts}
    # Bare punctuation has no parts, and so does not come between neighbours.
    runs = [list(run) for _, run in itertools.groupby(is_spelt, key=is_spelt.get)]
    starts = [word.start for word in words if word.start is not None]
    spans: dict[int, Span] = {}
    start = 0  # Where the speech that no word has taken begins.
    for i, run in enumerate(runs):
        if is_spelt[run[0]]:
            start = max(start, *(words[word].end or 0 for word in run))
            continue
        follows = i > 0 and words[runs[i - 1][-1]].end is not None
        precedes = i + 1 < len(runs) and words[runs[i + 1][0]].start is not None
        if not (follows or precedes or len(runs) == 1):
            continue  # It lies in text that was never spoken.
        later = bisect.bisect_left(starts, start)
        end = starts[later] if later < len(starts) else heard.frames
        tokens = _free_tokens(heard, len(run), start, end, follows, precedes)
        shares = _share(heard, [words[word].text for word in run], *tokens)
        spans.update(zip(run, shares, strict=False))
        start = shares[-1][1] if shares else start
    return spans


def _free_tokens(
    heard: Heard, count: int, start: int, end: int, follows: bool, precedes: bool
) -> tuple[int, int]:
    """The first and the stop of the tokens, from frame `start` to `end`, that `count` words take.

    The run directly `follows` a word that ends at `start`, or `precedes` one that starts at `end`.
    """
    first = int(np.searchsorted(heard.starts, start))
    stop = int(np.searchsorted(heard.ends, end, side="right"))
    if first >= stop:
        return 0, 0
    first, stop = _whole_words(heard, first, stop)
    silence_before, silence_after = heard.starts[first] - start, end - heard.ends[stop - 1]
    if follows and precedes:  # The nearer neighbour is in the same sentence.
        precedes = silence_after < silence_before
    elif silence_before * follows + silence_after * precedes > MAX_FRAMES:
        return 0, 0  # This speech is not next to its one neighbour.
    return _within_limits(heard, first, stop, count, forwards=not precedes)


def _share(heard: Heard, words: Sequence[str], first: int, stop: int) -> list[Span]:
    """Parts the tokens by the words' lengths, between heard words if there are enough of those."""
    if first == stop:
        return []
    cuts = first + 1 + np.flatnonzero(heard.starts_word[first + 1 : stop])
    if len(cuts) < len(words) - 1:
        cuts = np.arange(first + 1, stop)
    words = words[: len(cuts) + 1]
    shares = np.cumsum([sum(map(str.isalnum, word)) for word in words])
    bounds, unused = [first], 0
    for i, share in enumerate(shares[:-1]):
        choices = cuts[unused : len(cuts) - (len(words) - 2 - i)]  # Leaves one for each later word.
        unused += _nearest(choices, first + (stop - first) * share / shares[-1]) + 1
        bounds.append(cuts[unused - 1])
    ends = heard.ends[np.array([*bounds[1:], stop]) - 1]
    return list(zip(heard.starts[bounds].tolist(), ends.tolist(), strict=True))


def _nearest(ascending: np.ndarray, value: float) -> int:
    above = int(np.searchsorted(ascending, value))
    pair = ascending[max(above - 1, 0) : above + 1]
    return max(above - 1, 0) + int(abs(pair - value).argmin())


def _whole_words(heard: Heard, first: int, stop: int) -> tuple[int, int]:
    """Leaves out the misheard ends of the neighbours, if that leaves anything."""
    bounds = first + np.flatnonzero(heard.starts_word[first : stop + 1])
    if stop == len(heard.starts):
        bounds = np.append(bounds, stop)
    return (bounds[0], bounds[-1]) if len(bounds) > 1 else (first, stop)


def _within_limits(
    heard: Heard, first: int, stop: int, count: int, forwards: bool
) -> tuple[int, int]:
    """If there is too much speech, keeps one end of it, up to a pause or the longest silence."""
    starts, ends = heard.starts[first:stop], heard.ends[first:stop]
    letters = np.diff(heard.letters_before[first : stop + 1])
    if not forwards:
        starts, ends, letters = -ends[::-1], -starts[::-1], letters[::-1]
    is_within = (ends - starts[0] <= count * MAX_FRAMES) & (letters.cumsum() <= count * MAX_LETTERS)
    kept = int(np.count_nonzero(is_within))
    if 0 < kept < len(starts):
        silences = np.minimum(starts[1 : kept + 1] - ends[:kept], heard.pause_frames)
        is_pause = silences.max() == heard.pause_frames
        kept = int(silences.argmax()) + 1 if is_pause else kept - int(silences[::-1].argmax())
    return (first, first + kept) if forwards else (stop - kept, stop)
