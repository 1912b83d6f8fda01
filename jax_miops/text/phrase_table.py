"""Builds the automaton that src/language_model/phrases.h describes."""

import collections
import math
from collections.abc import Iterable, Mapping

import numpy as np

from jax_miops._core import native
from jax_miops.ops.ctc_beam import hashing, tables

# What extends a word's key at each step: one of its bytes plus 1, or the key of a run of marks.
Steps = tuple[int, ...]
Words = tuple[Steps, ...]


def table_of(bonuses: Mapping[Words, float], other_words: Iterable[Steps] = ()) -> np.ndarray:
    """`other_words` match nothing, but are listed as words of a phrase."""
    partial: dict[int, float] = collections.defaultdict(float)  # By the key of an open word.
    next_partial: dict[int, float] = collections.defaultdict(float)
    flags: dict[int, int] = collections.defaultdict(int)
    matches: dict[Words, int] = {(): 0}
    partial_between_words: dict[Words, float] = collections.defaultdict(float)

    for word in {*other_words, *(word for words in bonuses for word in words)}:
        entries = _entries_of_prefixes(0, word)
        partial.update(dict.fromkeys(entries[1:], 0.0))
        flags[entries[-1]] |= tables.IS_PHRASE_WORD

    for words, bonus in bonuses.items():
        length, spelt = sum(map(len, words)), 0
        for count, word in enumerate(words, 1):
            before, *entries = _entries_of_prefixes(matches[words[: count - 1]], word)
            for entry in entries:
                spelt += 1
                so_far = _partial_bonus(bonus, spelt / length)
                partial[entry] = max(partial[entry], so_far)
                next_partial[before] = max(next_partial[before], so_far)
                before = entry
            flags[entry] |= tables.EXTENDS_MATCH
            matches[words[:count]] = entry
            if count < len(words):
                start = words[:count]
                partial_between_words[start] = max(partial_between_words[start], so_far)

    values = {}
    for words, match in list(matches.items())[1:]:
        ends = [words[start:] for start in range(len(words) + 1) if words[start:] in matches]
        bonus = sum(bonuses.get(end, 0) for end in ends)
        so_far = max(partial_between_words[end] for end in ends)
        values[match + tables.REWARDS_OFFSET] = hashing.as_bits(bonus), hashing.as_bits(so_far)
        if shorter := matches[ends[1]]:
            values[match + tables.SHORTER_OFFSET] = shorter % 2**32, shorter >> 32
        if bonus == -math.inf:
            flags[match] |= tables.COMPLETES_BAN
    for key in sorted(partial):
        values[key] = hashing.as_bits(partial[key]), _with_flags(next_partial[key], flags[key])

    # Few distinct sizes, so that new phrases seldom need a new compilation. A bucket holds two.
    buckets = 2 ** max(len(values) * 5 // 8, 1024).bit_length()
    keys, pairs = np.array(list(values), np.uint64), np.array(list(values.values()), np.uint32)
    return native.modules["cpu"].hash_table(keys, pairs.reshape(-1, 2), buckets)


def _entries_of_prefixes(match: int, word: Steps) -> list[int]:
    """The table's keys for each prefix of a word after a match, from the empty one."""
    keys = [0]
    for step in word:
        keys.append(hashing.extended(keys[-1], step, hashing.BYTE_FACTOR))
    return [hashing.followed_by(match, key) for key in keys]


def _partial_bonus(bonus: float, part_spelt: float) -> float:
    """It starts slowly, or the first letters of a long list would crowd the beam."""
    return max(bonus, 0) * part_spelt**1.5


def _with_flags(next_partial_bonus: float, flags: int) -> int:
    """Rounds the bonus up, so that its two lowest bits are free."""
    return (hashing.as_bits(next_partial_bonus) + 3) // 4 * 4 | flags
