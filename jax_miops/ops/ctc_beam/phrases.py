"""The reference's phrase automaton. src/language_model/phrases.h describes its table."""

from typing import NamedTuple

import numpy as np

from jax_miops.ops.ctc_beam import hashing, tables
from jax_miops.ops.ctc_beam.state import NOT_IN_PHRASES


class Entry(NamedTuple):
    partial_bonus: float
    flags: int


class Automaton:
    def __init__(self, table: np.ndarray) -> None:
        self.table = table

    def find(self, match: int, word: int) -> Entry | None:
        found = hashing.find(self.table, hashing.followed_by(match, word))
        return found and Entry(hashing.as_float(found[0]), found[1])

    def spell(self, word: int, marks: int, key: int, factor: int) -> int:
        """The key of an open word with any marks that follow it, and then some letters."""
        if word == NOT_IN_PHRASES:
            return word
        if word and marks:
            word = hashing.extended(word, marks, hashing.BYTE_FACTOR)
        word = hashing.extended(word, key, factor)
        return word if self.find(0, word) else NOT_IN_PHRASES

    def entries(self, match: int, word: int) -> list[Entry]:
        """Those of an open word, by itself and after the match."""
        return [entry for each in (0, match) if (entry := self.find(each, word))]

    def match_after(self, match: int, word: int) -> int:
        entry = self.find(match, word)
        if entry and entry.flags & tables.EXTENDS_MATCH:
            return hashing.followed_by(match, word)
        if match == 0:
            return 0
        low, high = hashing.find(self.table, match + tables.SHORTER_OFFSET) or (0, 0)
        return self.match_after(low | high << 32, word)

    def rewards(self, match: int) -> tuple[float, float]:
        """The bonus of the phrases that end with a match, and its partial bonus."""
        bonus, partial_bonus = hashing.find(self.table, match + tables.REWARDS_OFFSET) or (0, 0)
        return hashing.as_float(bonus), hashing.as_float(partial_bonus)
