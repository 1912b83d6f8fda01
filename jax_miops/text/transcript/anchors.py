"""Finds the words that the model heard letter for letter, whose frames are then known."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jax_miops.text.transcript.chain import Seeds, find_chain
from jax_miops.text.transcript.heard import Heard

# Between two seeds, letters are matched by edit distance if neither text has more than this many.
MAX_EDITED_LETTERS = 40
# Fewer equal letters in a row than this are often chance.
MIN_EQUAL_LETTERS = 3
# The texts have parted where one of them has this many letters more than the other.
JUMP_LETTERS = 8
# Words this near a jump may belong on its other side, if they are this alike (of 100) to it.
MAX_DOUBTED_LETTERS, DOUBT_LIKENESS = 100, 60
# How far mishearing may have moved them.
SLACK_LETTERS = 4


class Match(NamedTuple):
    part: int
    tokens: slice  # Of the heard tokens.
    heard: int  # Its first letter in each text.
    typed: int
    letters: str


def find_matches(heard: Heard, parts: Sequence[str], alphabet: int) -> tuple[list[Match], set[int]]:
    """The parts whose letters were heard, in order, and the numbers of those that are in doubt."""
    typed = "".join(parts)
    if not typed or not heard.letters:
        return [], set()
    heard_at = np.full(len(typed), -1)
    chain = find_chain(heard.letters, typed, alphabet)
    for in_heard, in_typed, size in _equal_runs(heard.letters, typed, chain):
        heard_at[in_typed : in_typed + size] = np.arange(in_heard, in_heard + size)
    matches = list(_whole_parts(heard, parts, heard_at.tolist()))
    return matches, _doubted(matches, heard.letters, typed)


def _equal_runs(heard: str, typed: str, chain: Seeds) -> Iterator[tuple[int, int, int]]:
    """The place in each text, and the size, of the chain's seeds and of what agrees between."""
    from rapidfuzz.distance import Levenshtein  # Here, so that the ops need only JAX.

    seeds = zip(chain.heard.tolist(), chain.typed.tolist(), itertools.repeat(chain.length))
    heard_end = typed_end = 0
    for in_heard, in_typed, size in [*seeds, (len(heard), len(typed), 0)]:
        overlap = max(heard_end - in_heard, typed_end - in_typed, 0)
        in_heard, in_typed, size = in_heard + overlap, in_typed + overlap, size - overlap
        between = in_heard - heard_end, in_typed - typed_end
        if min(between) >= MIN_EQUAL_LETTERS and max(between) <= MAX_EDITED_LETTERS:
            edits = Levenshtein.editops(heard[heard_end:in_heard], typed[typed_end:in_typed])
            for block in edits.as_matching_blocks():
                if block.size >= MIN_EQUAL_LETTERS:
                    yield heard_end + block.a, typed_end + block.b, block.size
        yield in_heard, in_typed, size
        heard_end, typed_end = in_heard + size, in_typed + size


def _whole_parts(heard: Heard, parts: Sequence[str], heard_at: list[int]) -> Iterator[Match]:
    token_at = {letter: token for token, letter in enumerate(heard.letters_before.tolist())}
    end = 0
    for part, letters in enumerate(parts):
        start, end = end, end + len(letters)
        if not letters:
            continue
        first, stop = heard_at[start], heard_at[start] + len(letters)
        is_whole = heard_at[start:end] == list(range(first, stop))
        if is_whole and first in token_at and stop in token_at:
            yield Match(part, slice(token_at[first], token_at[stop]), first, start, letters)


def _doubted(matches: list[Match], heard: str, typed: str) -> set[int]:
    """If two sentences start alike and one is left out, letters cannot say which start was read."""
    from rapidfuzz import fuzz

    ends = Match(-1, slice(0), 0, 0, ""), Match(-1, slice(0), len(heard), len(typed), "")
    stretches = [[ends[0]]]
    for before, after in itertools.pairwise([ends[0], *matches, ends[1]]):
        if abs(_shift(after) - _shift(before)) >= JUMP_LETTERS:
            stretches.append([])
        stretches[-1].append(after)

    def fits(match: Match, shift: int) -> bool:
        places = (heard, match.typed + shift), (typed, match.heard - shift)
        for text, start in places:
            stop = start + len(match.letters) + SLACK_LETTERS
            near = text[max(start - SLACK_LETTERS, 0) : max(stop, 0)]
            if fuzz.partial_ratio(match.letters, near) >= DOUBT_LIKENESS:
                return True
        return False

    doubted = set()
    for left, right in itertools.pairwise(stretches):
        # Each stretch keeps its middle, from which the rest can be found again.
        left_half, right_half = left[: len(left) // 2 : -1], right[: len(right) // 2]
        for inwards, other in (left_half, right[0]), (right_half, left[-1]):
            for match in inwards:
                is_near = abs(match.typed - inwards[0].typed) <= MAX_DOUBTED_LETTERS
                if match is not inwards[0] and not (is_near and fits(match, _shift(other))):
                    break
                doubted.add(match.part)
    return doubted


def _shift(match: Match) -> int:
    return match.heard - match.typed
