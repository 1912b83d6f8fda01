"""`Phrases`: hot words as people type them, and their bonuses."""

import dataclasses
import math
import numbers
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jax_miops.ops.ctc_beam import hashing, tables
from jax_miops.text import phrase_table, pieces, words
from jax_miops.text.phrase_table import Steps, Words
from jax_miops.text.typed import read_phrase
from jax_miops.text.vocabulary import Vocabulary

MAX_BONUS = 1e30  # So that sums of them stay within float32.

# The default bonus. A short word is within reach of much other speech, so it gets little.
FREE_LETTERS, BONUS_PER_LETTER = 3, 1.5
LEAST_DEFAULT_BONUS, MOST_DEFAULT_BONUS = 2.5, 10.0
# A character that is a whole syllable tells as much as several letters.
LETTERS_PER_HAN, LETTERS_PER_KANA = 4, 2

Given = str | Iterable[str] | Mapping[str, float]


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True, eq=False, repr=False, init=False)
class Phrases(tables.PhraseTables):
    """Phrases for `ctc_beam_search` to favour. A hypothesis gains a bonus each time it holds one.

    Args:
      phrases: Strings, with a phrase on each line, or a mapping from string to bonus in nats.
        By default a phrase gets from 2.5 to 10, by its length.
    """

    def __init__(self, phrases: Given, vocabulary: Vocabulary) -> None:
        if not isinstance(vocabulary, Vocabulary):
            raise TypeError(f"vocabulary must be a Vocabulary, got {type(vocabulary).__name__}")
        read = _read(phrases, vocabulary)
        caseless: dict[Words, float] = {}
        cased: dict[Words, float] = {}
        for typed, text, bonus in read:
            is_cased = vocabulary.alphabet.has_both_cases and text != text.lower()
            steps = _words_of(typed, text, vocabulary, is_cased)
            if (cased if is_cased else caseless).setdefault(steps, bonus) != bonus:
                raise ValueError(f"the phrase {typed!r} is given twice, with different bonuses")
        for_model = {each for _, text, _ in read for each in _as_models_see(text, vocabulary)}
        arrays = (
            pieces.table_of(vocabulary),
            phrase_table.table_of(caseless, for_model),
            _class_bonuses({text: bonus for _, text, bonus in read}, vocabulary).view(np.uint32),
            phrase_table.table_of(cased) if cased else None,
            np.float32(max((abs(bonus) for *_, bonus in read), default=0)),
        )
        with jax.ensure_compile_time_eval():
            self._assign(vocabulary, *jax.device_put(arrays))

    def __repr__(self) -> str:
        return f"Phrases(..., {self.vocabulary})"

    def tree_flatten(self) -> tuple[list[Any], tables.Tokens]:
        *arrays, vocabulary = (getattr(self, field.name) for field in dataclasses.fields(self))
        return arrays, vocabulary

    @classmethod
    def tree_unflatten(cls, vocabulary: tables.Tokens, arrays: Iterable[Any]) -> "Phrases":
        phrases = cls.__new__(cls)
        phrases._assign(vocabulary, *arrays)
        return phrases

    def _assign(self, vocabulary: tables.Tokens, *arrays: Any) -> None:
        names = (field.name for field in dataclasses.fields(self))
        vars(self).update(zip(names, [*arrays, vocabulary], strict=True))


def default_bonus(text: str) -> float:
    letters = sum(map(_worth_in_letters, unicodedata.normalize("NFD", text)))
    bonus = BONUS_PER_LETTER * (letters - FREE_LETTERS)
    return min(max(bonus, LEAST_DEFAULT_BONUS), MOST_DEFAULT_BONUS)


def _worth_in_letters(character: str) -> int:
    if words.is_han_or_kana(character) and character.isalnum():
        return LETTERS_PER_HAN if unicodedata.name(character)[:3] == "CJK" else LETTERS_PER_KANA
    # A vowel sign is as good as a letter, and an accent is not.
    is_sign = words.is_combining(character) and not unicodedata.combining(character)
    return character.isalnum() or is_sign


def _read(phrases: Given, vocabulary: Vocabulary) -> list[tuple[str, str, float]]:
    """Each phrase as typed, as the vocabulary writes it, and its bonus."""
    read, unspelt = [], {}
    for typed, bonus in _lines(phrases):
        try:
            text = read_phrase(typed, vocabulary)
        except ValueError as error:
            unspelt[typed.strip()] = error
            continue
        if not all(words.is_mark(character) or character == " " for character in text):
            read.append((typed, text, default_bonus(text) if bonus is None else bonus))
        elif text:
            unspelt[typed.strip()] = ValueError("punctuation alone is no phrase")
    if unspelt:
        names, first_cause = ", ".join(map(repr, unspelt)), next(iter(unspelt.values()))
        raise ValueError(f"these phrases cannot be spelt: {names}. In the first, {first_cause}")
    return read


def _lines(phrases: Given) -> Iterator[tuple[str, float | None]]:
    if isinstance(phrases, bytes) or not isinstance(phrases, Iterable):
        kind = type(phrases).__name__
        raise TypeError(f"phrases must be strings, such as a file's text, got {kind}")
    for text in [phrases] if isinstance(phrases, str) else phrases:
        if not isinstance(text, str):
            raise TypeError(f"a phrase must be a string, got {type(text).__name__}")
        bonus = _as_bonus(text, phrases[text]) if isinstance(phrases, Mapping) else None
        yield from ((line, bonus) for line in text.splitlines())


def _as_bonus(phrase: str, bonus: object) -> float:
    if isinstance(bonus, jax.Array | np.ndarray) and bonus.shape == ():
        bonus = bonus.item()
    if not isinstance(bonus, numbers.Real):
        raise TypeError(f"the bonus of {phrase!r} must be a number, got {bonus!r}")
    if not (abs(float(bonus)) <= MAX_BONUS or bonus == -math.inf):
        raise ValueError(f"the bonus of {phrase!r} must be within ±1e30, or -inf, got {bonus}")
    return float(bonus)


def _words_of(typed: str, text: str, vocabulary: Vocabulary, is_cased: bool) -> Words:
    """Reads a phrase as the scorer reads a hypothesis."""
    found: list[list[int]] = [[]]
    marks, is_after_unspaced = b"", False
    for run in pieces.runs_of(text, vocabulary):
        spelling = pieces.spelling_of(run.text, vocabulary, cased=is_cased)
        if run.flags & tables.MARK:
            marks += spelling
        elif spelling:
            if not run.flags & tables.COMBINING:
                if is_after_unspaced or run.flags & tables.UNSPACED:
                    found.append([])
                is_after_unspaced = bool(run.flags & tables.UNSPACED)
            if found[-1] and marks:
                found[-1].append(hashing.word_key(marks) % 2**32)
            found[-1] += _steps_of(spelling)
            marks = b""
        if run.flags & tables.BEFORE_SPACE:
            found.append([])
    result = tuple(tuple(word) for word in found if word)
    if len(result) > tables.MAX_PHRASE_WORDS:
        raise ValueError(
            f"a phrase may have at most {tables.MAX_PHRASE_WORDS} words, but {typed[:40]!r}... "
            f"has {len(result)}"
        )
    return result


def _as_models_see(text: str, vocabulary: Vocabulary) -> Iterator[Steps]:
    """A phrase's words as a model would look them up, be it of one case or of both."""
    for word in filter(None, map(words.strip_marks, text.split())):
        yield _steps_of(pieces.spelling_of(word, vocabulary, cased=False))
        is_any_case = vocabulary.alphabet.has_both_cases and text == text.lower()
        for form in (word, word.capitalize(), word.upper()) if is_any_case else (word,):
            yield _steps_of(pieces.spelling_of(form, vocabulary, cased=True))


def _steps_of(spelling: bytes) -> Steps:
    return tuple(byte + 1 for byte in spelling)


def _class_bonuses(bonuses: Mapping[str, float], vocabulary: Vocabulary) -> np.ndarray:
    """A class can help to spell a phrase if its text is part of the phrase's."""

    def form_of(text: str) -> bytes:
        return pieces.spelling_of(text.strip() or text, vocabulary, cased=False)

    forms = list(map(form_of, vocabulary.texts))
    best, longest = dict.fromkeys(forms, 0.0), max(map(len, forms))
    for text, bonus in bonuses.items():
        # A token that is one byte spells the composed character.
        composed = unicodedata.normalize("NFC", text).encode(errors="surrogateescape")
        for form in {b" " + form_of(text), composed}:
            for start in range(len(form)):
                for stop in range(start + 1, min(start + longest, len(form)) + 1):
                    if best.get(form[start:stop], math.inf) < bonus:
                        best[form[start:stop]] = bonus
    return np.array([best[form] for form in forms], np.float32)


Phrases.__module__ = "jax_miops"
