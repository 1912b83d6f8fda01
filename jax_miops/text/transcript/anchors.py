"""Finds anchors: the words whose letters are exactly those of some tokens of the greedy path.

The chain of seeds, with an edit distance between near seeds, pairs letters of the transcript with
letters of the greedy path. A part matches if all of its letters are paired, in a row, with whole
tokens. Its diagonal is its place in the greedy letters less its place in the transcript's. Where
the diagonal jumps, one side lacks something, and the matches beside the jump may be ambiguous.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jax_miops.text.transcript.chain import Seeds, find_chain
from jax_miops.text.transcript.greedy import GreedyPath

# A transcript this short may not pay for a chain's jumps, so it is first searched for as it is.
MAX_SHORT_LETTERS = 40
# If only some of it is found, that must be half, and this many letters. "of the" is anywhere.
MIN_RUN_LETTERS = 8
# Between two seeds, letters are matched by edit distance if neither text has more than this many.
MAX_EDITED_LETTERS = 40
# Fewer equal letters in a row than this are often chance.
MIN_EQUAL_LETTERS = 3
# The texts have parted where one of them has this many letters more than the other.
JUMP_LETTERS = 8
# Words this near a jump may belong on its other side, if they are this alike (of 100) to it.
MAX_AMBIGUOUS_LETTERS, MIN_SIMILARITY = 100, 60
# How far the model's errors may have moved them.
SLACK_LETTERS = 4


class Match(NamedTuple):
    part: int
    tokens: slice  # Of the greedy tokens.
    greedy: int  # Its first letter among the greedy path's, and among the transcript's.
    text: int
    letters: str


def find_matches(greedy: GreedyPath, parts: Sequence[str]) -> tuple[list[Match], set[int]]:
    """The parts that match, in order, and the numbers of those that are too ambiguous to anchor."""
    text = "".join(parts)
    if not text or not greedy.letters:
        return [], set()
    is_short = len(text) <= MAX_SHORT_LETTERS
    if is_short and (matches := _longest_exact_run(greedy, parts, len(text))):
        return matches, set()
    greedy_at = np.full(len(text), -1)
    chain = find_chain(greedy.letters, text, len(greedy.vocabulary.alphabet.characters))
    for in_greedy, in_text, size in _equal_runs(greedy.letters, text, chain):
        greedy_at[in_text : in_text + size] = np.arange(in_greedy, in_greedy + size)
    matches = list(_whole_parts(greedy, parts, greedy_at.tolist()))
    if is_short and not matches:
        return _longest_exact_run(greedy, parts, max(len(text) // 2, MIN_RUN_LETTERS)), set()
    return matches, _ambiguous(matches, greedy.letters, text)


def find_exactly(greedy: GreedyPath, parts: Sequence[str], tokens: range) -> list[Match]:
    """The matches of all the parts, if whole words among these tokens have just their letters.

    Of several such places it takes the one with the longest pauses around it.
    """
    text, before = "".join(parts), greedy.letters_before
    if not text or not tokens:
        return []
    ends = np.cumsum([0, *map(len, parts)])
    search = re.compile(f"(?={re.escape(text)})").finditer
    places = [each.start() for each in search(greedy.letters, *before[[tokens.start, tokens.stop]])]
    letters = np.array(places, int)[:, None] + ends
    cuts = np.searchsorted(before, letters)
    is_whole = (before[cuts] == letters).all(-1)
    if greedy.vocabulary.delimiter != "":  # Without one, the model does not say where words start.
        outer = cuts[:, [0, -1]]
        is_edge = greedy.starts_word.take(outer, mode="clip")
        is_whole &= (is_edge | (outer == len(greedy.starts))).all(-1)
    cuts = cuts[is_whole]
    if len(cuts) == 0:
        return []
    pauses = greedy.pause_at(greedy.starts[cuts[:, 0]]) + greedy.pause_at(
        greedy.ends[cuts[:, -1] - 1]
    )
    best = cuts[pauses.argmax()].tolist()
    return [
        Match(i, slice(best[i], best[i + 1]), int(before[best[i]]), int(ends[i]), part)
        for i, part in enumerate(parts)
        if part
    ]


def _longest_exact_run(greedy: GreedyPath, parts: Sequence[str], min_letters: int) -> list[Match]:
    """The matches of the most letters in a row, or none if that is fewer than `min_letters`."""
    spelt = [i for i, part in enumerate(parts) if part]
    runs = [(i, parts[i : j + 1]) for i, j in itertools.combinations_with_replacement(spelt, 2)]
    for first, run in sorted(runs, key=lambda each: -len("".join(each[1]))):
        if len("".join(run)) < min_letters:
            break
        if matches := find_exactly(greedy, run, range(len(greedy.starts))):
            return [match._replace(part=first + match.part) for match in matches]
    return []


def _equal_runs(greedy: str, text: str, chain: Seeds) -> Iterator[tuple[int, int, int]]:
    """The place in each text, and the size, of the chain's seeds and of what agrees between."""
    from rapidfuzz.distance import Levenshtein  # Here, so that the ops need only JAX.

    seeds = zip(chain.greedy.tolist(), chain.text.tolist(), itertools.repeat(chain.length))
    greedy_end = text_end = 0
    for in_greedy, in_text, size in [*seeds, (len(greedy), len(text), 0)]:
        overlap = max(greedy_end - in_greedy, text_end - in_text, 0)
        in_greedy, in_text, size = in_greedy + overlap, in_text + overlap, size - overlap
        between = in_greedy - greedy_end, in_text - text_end
        if min(between) >= MIN_EQUAL_LETTERS and max(between) <= MAX_EDITED_LETTERS:
            edits = Levenshtein.editops(greedy[greedy_end:in_greedy], text[text_end:in_text])
            for block in edits.as_matching_blocks():
                if block.size >= MIN_EQUAL_LETTERS:
                    yield greedy_end + block.a, text_end + block.b, block.size
        yield in_greedy, in_text, size
        greedy_end, text_end = in_greedy + size, in_text + size


def _whole_parts(greedy: GreedyPath, parts: Sequence[str], greedy_at: list[int]) -> Iterator[Match]:
    token_at = {letter: token for token, letter in enumerate(greedy.letters_before.tolist())}
    end = 0
    for part, letters in enumerate(parts):
        start, end = end, end + len(letters)
        if not letters:
            continue
        first, stop = greedy_at[start], greedy_at[start] + len(letters)
        is_whole = greedy_at[start:end] == list(range(first, stop))
        if is_whole and first in token_at and stop in token_at:
            yield Match(part, slice(token_at[first], token_at[stop]), first, start, letters)


def _ambiguous(matches: list[Match], greedy: str, text: str) -> set[int]:
    """If two sentences start alike and one is left out, letters cannot say which start was read."""
    from rapidfuzz import fuzz

    ends = Match(-1, slice(0), 0, 0, ""), Match(-1, slice(0), len(greedy), len(text), "")
    stretches = [[ends[0]]]
    for before, after in itertools.pairwise([ends[0], *matches, ends[1]]):
        if abs(_diagonal(after) - _diagonal(before)) >= JUMP_LETTERS:
            stretches.append([])
        stretches[-1].append(after)

    def fits(match: Match, diagonal: int) -> bool:
        """Whether like letters lie where the match would be on the other diagonal."""
        places = (greedy, match.text + diagonal), (text, match.greedy - diagonal)
        for letters, start in places:
            stop = start + len(match.letters) + SLACK_LETTERS
            near = letters[max(start - SLACK_LETTERS, 0) : max(stop, 0)]
            if fuzz.partial_ratio(match.letters, near) >= MIN_SIMILARITY:
                return True
        return False

    ambiguous = set()
    for left, right in itertools.pairwise(stretches):
        # Each stretch keeps its middle, from which the rest can be found again.
        left_half, right_half = left[: len(left) // 2 : -1], right[: len(right) // 2]
        for inwards, other in (left_half, right[0]), (right_half, left[-1]):
            for match in inwards:
                is_near = abs(match.text - inwards[0].text) <= MAX_AMBIGUOUS_LETTERS
                if match is not inwards[0] and not (is_near and fits(match, _diagonal(other))):
                    break
                ambiguous.add(match.part)
    return ambiguous


def _diagonal(match: Match) -> int:
    return match.greedy - match.text
