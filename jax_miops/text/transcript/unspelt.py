"""Gives words that cannot be spelt, such as "1984" or "&", the speech next to their neighbours.

A run of n such words takes the greedy tokens that lie between the placed words around it, up to
n * MAX_LETTERS letters and n * MAX_FRAMES frames. Word k gets the share len(k) / sum(len) of them,
cut where the greedy path starts a word.
"""

import bisect
import itertools
from collections.abc import Sequence

import numpy as np

from jax_miops.text.transcript.greedy import GreedyPath
from jax_miops.text.transcript.parts import Part
from jax_miops.text.vocabulary import Word

# The most that one word takes. Each is about four seconds, of English and at 50 frames a second.
MAX_LETTERS, MAX_FRAMES = 60, 200


Span = tuple[int, int]


def place_unspelt(
    greedy: GreedyPath, parts: Sequence[Part], words: Sequence[Word]
) -> dict[int, Span]:
    """The frames of each such word that finds speech, by its number. `words` has the others'."""
    is_spelt = {word: bool(part.labels) for part in parts for word in part.words}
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
        end = starts[later] if later < len(starts) else greedy.frames
        tokens = _free_tokens(greedy, len(run), start, end, follows, precedes)
        shares = _share(greedy, [words[word].text for word in run], *tokens)
        spans.update(zip(run, shares, strict=False))
        start = shares[-1][1] if shares else start
    return spans


def _free_tokens(
    greedy: GreedyPath, count: int, start: int, end: int, follows: bool, precedes: bool
) -> tuple[int, int]:
    """The first and the stop of the tokens, from frame `start` to `end`, that `count` words take.

    The run directly `follows` a word that ends at `start`, or `precedes` one that starts at `end`.
    """
    tokens = greedy.tokens_between(start, end)
    if not tokens:
        return 0, 0
    first, stop = _whole_words(greedy, tokens.start, tokens.stop)
    silence_before, silence_after = greedy.starts[first] - start, end - greedy.ends[stop - 1]
    if follows and precedes:  # The nearer neighbour is in the same sentence.
        precedes = bool(silence_after < silence_before)
    elif silence_before * follows + silence_after * precedes > MAX_FRAMES:
        return 0, 0  # This speech is not next to its one neighbour.
    return _within_limits(greedy, first, stop, count, forwards=not precedes)


def _share(greedy: GreedyPath, words: Sequence[str], first: int, stop: int) -> list[Span]:
    """Parts the tokens by the words' lengths, at the model's word starts if there are enough."""
    if first == stop:
        return []
    cuts = first + 1 + np.flatnonzero(greedy.starts_word[first + 1 : stop])
    if len(cuts) < len(words) - 1:
        cuts = np.arange(first + 1, stop)
    words = words[: len(cuts) + 1]
    shares = np.cumsum([max(sum(map(str.isalnum, word)), 1) for word in words])
    bounds, unused = [first], 0
    for i, share in enumerate(shares[:-1]):
        choices = cuts[unused : len(cuts) - (len(words) - 2 - i)]  # Leaves one for each later word.
        unused += _nearest(choices, first + (stop - first) * share / shares[-1]) + 1
        bounds.append(int(cuts[unused - 1]))
    ends = greedy.ends[np.array([*bounds[1:], stop]) - 1]
    return list(zip(greedy.starts[bounds].tolist(), ends.tolist(), strict=True))


def _nearest(ascending: np.ndarray, value: float) -> int:
    above = int(np.searchsorted(ascending, value))
    pair = ascending[max(above - 1, 0) : above + 1]
    return max(above - 1, 0) + int(abs(pair - value).argmin())


def _whole_words(greedy: GreedyPath, first: int, stop: int) -> tuple[int, int]:
    """Leaves out the neighbours' wrongly spelt ends, if that leaves anything."""
    bounds = first + np.flatnonzero(greedy.starts_word[first : stop + 1])
    if stop == len(greedy.starts):
        bounds = np.append(bounds, stop)
    return (int(bounds[0]), int(bounds[-1])) if len(bounds) > 1 else (first, stop)


def _within_limits(
    greedy: GreedyPath, first: int, stop: int, count: int, forwards: bool
) -> tuple[int, int]:
    """If there is too much speech, keeps one end of it, up to a pause or the longest silence."""
    starts, ends = greedy.starts[first:stop], greedy.ends[first:stop]
    letters = np.diff(greedy.letters_before[first : stop + 1])
    if not forwards:
        starts, ends, letters = -ends[::-1], -starts[::-1], letters[::-1]
    is_within = (ends - starts[0] <= count * MAX_FRAMES) & (letters.cumsum() <= count * MAX_LETTERS)
    kept = int(np.count_nonzero(is_within))
    if 0 < kept < len(starts):
        silences = np.minimum(starts[1 : kept + 1] - ends[:kept], greedy.pause_frames)
        is_pause = silences.max() == greedy.pause_frames
        kept = int(silences.argmax()) + 1 if is_pause else kept - int(silences[::-1].argmax())
    return (first, first + kept) if forwards else (stop - kept, stop)
