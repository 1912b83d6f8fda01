"""Reads a transcript as a person typed it, and spells its words in a vocabulary's tokens."""

import functools
import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from jax_miops.text.vocabulary import Vocabulary

# A longer word, as in a script that has no spaces, is placed in several parts.
MAX_PART_LABELS = 24

# What people type in place of plainer characters, and Unicode does not decompose.
_PLAIN = {
    **dict.fromkeys("\u2018\u2019\u201b\u02bb\u02bc\u2032\u00b4`", "'"),
    **dict.fromkeys("\u201c\u201d\u201e\u00ab\u00bb", '"'),
    **{"æ": "ae", "œ": "oe", "ß": "ss", "þ": "th", "ð": "d", "\u0131": "i"},
}
_PARTS_WORDS = "/\u200b\u2026"  # Like a dash: a slash, a zero-width space and an ellipsis.


class Part(NamedTuple):
    """A word, or a piece of a long one. It is spoken or unspoken as a whole."""

    word: int
    labels: tuple[int, ...]  # With no bare delimiter. Empty if the word cannot be spelt.


def letters_of_tokens(vocabulary: Vocabulary) -> list[str]:
    """What is compared of each class. Models and people disagree on spaces, so those go."""
    return [text.replace(" ", "").casefold() for text in vocabulary.texts]


def read(transcript: str, vocabulary: Vocabulary) -> tuple[list[str], list[Part]]:
    """The words as typed, and their parts. Bare punctuation has none."""
    speller = _Speller(vocabulary)
    words = transcript.removeprefix("\ufeff").split()
    if vocabulary.delimiter is None:
        spelt = [token for word in words for token in speller.tokens(word)]
    else:
        spelt = [(word, speller.spell(word)) for word in words]
    parts = []
    for index, (_, labels) in enumerate(spelt):
        if labels is None:
            parts.append(Part(index, ()))
            continue
        count = -(-len(labels) // MAX_PART_LABELS)
        for i in range(count):
            piece = labels[i * len(labels) // count : (i + 1) * len(labels) // count]
            parts.append(Part(index, piece))
    return [word for word, _ in spelt], parts


class _Speller:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.spell = functools.cache(self._spell)
        self.nearest = functools.cache(self._nearest)

    def _spell(self, word: str) -> tuple[int, ...] | None:
        """No labels for bare punctuation, and None if a letter or a digit has no token."""
        if word in self.vocabulary.markers:
            return self._labels(word)
        texts = [self.nearest(character) for character in _characters(word)]
        if None in texts:
            return None
        text = "".join(filter(None, texts))
        if not any(map(str.isalnum, text)):
            return ()
        # An apostrophe at either end is a quotation mark, or else is not heard.
        pieces = [self._labels(piece.strip("'")) for piece in text.split()]
        if None in pieces:
            return None
        return tuple(label for piece in pieces for label in piece or ())

    def tokens(self, word: str) -> Iterator[tuple[str, tuple[int, ...] | None]]:
        """Where every token is a word: each one's text as typed, and its labels."""
        if word in self.vocabulary.markers:
            yield word, self._labels(word)
            return
        characters = _characters(word)
        texts = [self.nearest(character) for character in characters]
        start = 0
        while start < len(characters):
            stop = self._token_end(texts, start)
            token = "".join(characters[start:stop])
            yield token, self.spell(token)
            start = stop

    def _token_end(self, texts: list[str | None], start: int) -> int:
        stop, text = start + 1, ""
        if texts[start] is None:  # A number, or a foreign word, stays in one piece.
            while stop < len(texts) and texts[stop] is None:
                stop += 1
            return stop
        for end, more in enumerate(texts[start : start + self._longest_token], start + 1):
            if not more:
                break
            text += more
            if text in self._tokens:
                stop = end
        return stop

    def _labels(self, text: str) -> tuple[int, ...] | None:
        try:
            labels = self.vocabulary.spell(text)
        except ValueError:
            return None
        return tuple(label for label in labels if self.vocabulary.texts[label].strip())

    def _nearest(self, character: str) -> str | None:
        """What the vocabulary can write for a character and its accents, if anything."""
        for form in _plainer_forms(character):
            for cased in (self.vocabulary.fold(form), form.lower(), form.upper()):
                if cased and self.vocabulary.characters.issuperset(cased):
                    return cased
        category = unicodedata.category(character[0])
        if category == "Pd" or character[0] in _PARTS_WORDS:
            return " "
        is_spoken = category[0] in "LN" and character[0] not in "\u02bb\u02bc"
        return None if is_spoken else ""

    @functools.cached_property
    def _tokens(self) -> frozenset[str]:
        return frozenset(text.strip() for text in self.vocabulary.texts)

    @functools.cached_property
    def _longest_token(self) -> int:
        return max(map(len, self._tokens))


def _characters(word: str) -> list[str]:
    """Keeps each accent with its letter, and the letters of a decomposed Hangul syllable."""
    characters: list[str] = []
    for character in word:
        is_joined = unicodedata.combining(character) or "\u1160" <= character <= "\u11ff"
        if characters and is_joined:
            characters[-1] += character
        else:
            characters.append(character)
    return characters


def _plainer_forms(character: str) -> Iterator[str]:
    """From the character itself to its bare letter."""
    yield character
    yield unicodedata.normalize("NFC", character)
    yield unicodedata.normalize("NFD", character)
    if not character[0].isalnum():  # Or the trade mark sign would become two letters.
        yield _PLAIN.get(character, "")
        return
    yield unicodedata.normalize("NFKC", character)
    bare = unicodedata.normalize("NFKD", character)
    yield bare
    while len(bare) > 1 and unicodedata.combining(bare[-1]):
        bare = bare[:-1]
        yield unicodedata.normalize("NFC", bare)
    yield _PLAIN.get(bare.lower(), "")
    # A stroke or a hook is not a separate character, but the letter's name tells of it.
    if latin := re.match(r"LATIN \w+ LETTER (\w) WITH", unicodedata.name(bare[0], "")):
        yield latin[1].lower()
