"""`Phrases`: hot words, as the table that src/language_model/phrases.h describes."""

import collections
import dataclasses
import math
import numbers
from collections.abc import Iterable, Mapping

import jax
import numpy as np

from jax_miops._core import native
from jax_miops.ops.ctc_beam import hashing, tables
from jax_miops.text.vocabulary import Vocabulary

DEFAULT_BONUS = 10.0
MAX_BONUS = 1e30  # So that sums of them stay within float32.

Words = tuple[bytes, ...]


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True, eq=False, repr=False, init=False)
class Phrases(tables.PhraseTables):
    """Phrases for `ctc_beam_search` to favour. A hypothesis gains a bonus each time it holds one.

    Args:
      phrases: Strings, which get a bonus of 10 nats, or a mapping from string to bonus.
    """

    def __init__(
        self, phrases: Iterable[str] | Mapping[str, float], vocabulary: Vocabulary
    ) -> None:
        if not isinstance(vocabulary, Vocabulary):
            raise TypeError(f"vocabulary must be a Vocabulary, got {type(vocabulary).__name__}")
        if isinstance(phrases, str):
            phrases = [phrases]
        if not isinstance(phrases, Mapping):
            phrases = dict.fromkeys(phrases, DEFAULT_BONUS)
        bonuses: dict[Words, float] = {}
        for phrase, bonus in phrases.items():
            words, bonus = _words_of(phrase, vocabulary), _as_bonus(phrase, bonus)
            if words and bonuses.setdefault(words, bonus) != bonus:
                raise ValueError(f"the phrase {phrase!r} is given twice, with different bonuses")
        with jax.ensure_compile_time_eval():
            arrays = tables.spellings_of(vocabulary), _table_of(bonuses)
            spellings, matches = jax.device_put(arrays)
        super().__init__(spellings, matches, vocabulary)

    def __repr__(self) -> str:
        return f"Phrases(..., {self.vocabulary})"

    def tree_flatten(self) -> tuple[tuple[jax.Array, jax.Array], tables.Tokens]:
        return (self.spellings, self.matches), self.vocabulary

    @classmethod
    def tree_unflatten(
        cls, vocabulary: tables.Tokens, arrays: tuple[jax.Array, jax.Array]
    ) -> "Phrases":
        phrases = cls.__new__(cls)
        tables.PhraseTables.__init__(phrases, *arrays, vocabulary)
        return phrases


def _words_of(phrase: str, vocabulary: Vocabulary) -> Words:
    words = [b""]
    for label in vocabulary.spell(phrase):
        first, *others = (
            tables.spelling_of(p, vocabulary) for p in vocabulary.texts[label].split(" ")
        )
        words[-1:] = [words[-1] + first, *others]
    spelt = tuple(filter(None, words))
    if len(spelt) > tables.MAX_PHRASE_WORDS:
        raise ValueError(
            f"a phrase may have at most {tables.MAX_PHRASE_WORDS} words, but {phrase[:40]!r}... "
            f"has {len(spelt)}"
        )
    return spelt


def _as_bonus(phrase: str, bonus: object) -> float:
    if isinstance(bonus, jax.Array | np.ndarray) and bonus.shape == ():
        bonus = bonus.item()
    if not isinstance(bonus, numbers.Real):
        raise TypeError(f"the bonus of {phrase!r} must be a number, got {bonus!r}")
    if not (abs(float(bonus)) <= MAX_BONUS or bonus == -math.inf):
        raise ValueError(f"the bonus of {phrase!r} must be within ±1e30, or -inf, got {bonus}")
    return float(bonus)


def _credit(bonus: float, part_spelt: float) -> float:
    """It starts slowly, or the first letters of a long list would crowd the beam."""
    return max(bonus, 0) * part_spelt**1.5


def _with_flags(next_credit: float, flags: int) -> int:
    """Rounds the credit up, so that its two lowest bits are free."""
    return (hashing.as_bits(next_credit) + 3) // 4 * 4 | flags


def _table_of(bonuses: Mapping[Words, float]) -> np.ndarray:
    credits: dict[int, float] = collections.defaultdict(float)  # By the key of an open word.
    next_credits: dict[int, float] = collections.defaultdict(float)
    flags: dict[int, int] = collections.defaultdict(int)
    matches: dict[Words, int] = {(): 0}
    credits_between_words: dict[Words, float] = collections.defaultdict(float)
    for words, bonus in bonuses.items():
        length, spelt = sum(map(len, words)), 0
        for count, word in enumerate(words, 1):
            match, key = matches[words[: count - 1]], 0
            in_match = hashing.followed_by(match, key)
            for byte in word:
                key, spelt = hashing.word_key(bytes([byte]), key), spelt + 1
                before, in_match = in_match, hashing.followed_by(match, key)
                credit = _credit(bonus, spelt / length)
                credits[in_match] = max(credits[in_match], credit)
                next_credits[before] = max(next_credits[before], credit)
                credits.setdefault(hashing.followed_by(0, key), 0)
            flags[hashing.followed_by(0, key)] |= tables.IS_PHRASE_WORD
            flags[in_match] |= tables.EXTENDS_MATCH
            matches[words[:count]] = in_match
            if count < len(words):
                so_far = credits_between_words[words[:count]]
                credits_between_words[words[:count]] = max(so_far, credit)

    entries = {
        key: (hashing.as_bits(credit), _with_flags(next_credits[key], flags[key]))
        for key, credit in credits.items()
    }
    for words, match in list(matches.items())[1:]:
        ends = [words[start:] for start in range(len(words) + 1) if words[start:] in matches]
        bonus = sum(bonuses.get(end, 0) for end in ends)
        credit = max(credits_between_words[end] for end in ends)
        entries[match + tables.REWARDS_OFFSET] = hashing.as_bits(bonus), hashing.as_bits(credit)
        if shorter := matches[ends[1]]:
            entries[match + tables.SHORTER_OFFSET] = shorter % 2**32, shorter >> 32

    # Few distinct sizes, so that new phrases seldom need a new compilation. A bucket holds two.
    buckets = 2 ** max(len(entries) * 5 // 8, 1024).bit_length()
    keys, values = np.array(list(entries), np.uint64), np.array(list(entries.values()), np.uint32)
    return native.modules["cpu"].hash_table(keys, values.reshape(-1, 2), buckets)


Phrases.__module__ = "jax_miops"
