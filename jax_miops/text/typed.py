"""Reads words as people type them, and writes them in the characters that a vocabulary has."""

import functools
import unicodedata
from collections.abc import Iterator

from jax_miops.text import words
from jax_miops.text.vocabulary import Vocabulary

BYTE_ORDER_MARK = "\ufeff"


def read_phrase(text: str, vocabulary: Vocabulary) -> str:
    """A typed phrase as the vocabulary writes it: "J. O'Néill" as "J O'NEILL". "" if it is blank.

    Raises:
      ValueError: If it cannot be spelt, as "4711" cannot in letters.
    """
    if not isinstance(text, str):
        raise TypeError(f"a phrase must be a string, got {type(text).__name__}")
    typed = text.replace(BYTE_ORDER_MARK, "").split()
    if not typed:
        return ""
    reader = reader_of(vocabulary)
    plain = [reader.plain(word) for word in typed]
    # Spelling what could not be read raises the error that names the character.
    spelt = " ".join(
        word if each is None else each for word, each in zip(typed, plain, strict=True)
    )
    written = vocabulary.text_of(vocabulary.spell(spelt))
    if not written:
        raise ValueError(f"the vocabulary has no token for any of {text.strip()!r}")
    return written


@functools.lru_cache(maxsize=4)
def reader_of(vocabulary: Vocabulary) -> "Reader":
    return Reader(vocabulary)


class Reader:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._alphabet = vocabulary.alphabet
        self._delimiter = vocabulary.delimiter
        self._bytes = frozenset("".join(vocabulary.texts).encode(errors="surrogateescape"))
        self.nearest = functools.cache(self._nearest)

    def plain(self, word: str) -> str | None:
        """The word in the vocabulary's characters, with spaces for its dashes.

        None if it has a letter, a digit or a spoken symbol that the vocabulary cannot write.
        """
        if word in self._alphabet.markers:
            return word
        if word.strip(",.;:!?") in self._alphabet.markers:
            return word.strip(",.;:!?")
        # The whole word is put in case first, as a sigma's depends on its place.
        texts = [self.nearest(each) for each in words.clusters(self._alphabet.in_case(word))]
        if None in texts:
            return None
        # An apostrophe at either end is a quotation mark, or else is not spoken.
        pieces = [piece.strip("'") for piece in "".join(filter(None, texts)).split()]
        return " ".join(filter(None, pieces))

    def _nearest(self, cluster: str) -> str | None:
        """What the vocabulary writes for a character and its accents: "" if it is not spoken."""
        alphabet, first = self._alphabet, cluster[0]
        is_letter = first.isalnum() and not _is_apostrophe(first)
        is_spoken = is_letter or words.is_spoken_symbol(first)
        for form in _plainer_forms(cluster):
            for cased in alphabet.in_case(form), form.lower(), form.upper():
                if cased and (self._has_tokens(cased) or (is_spoken and self._has_bytes(cased))):
                    return cased
        if words.parts_words(first) or first == self._delimiter:
            return " "
        return None if is_spoken else ""

    def _has_tokens(self, text: str) -> bool:
        return self._alphabet.characters.issuperset(text)

    def _has_bytes(self, text: str) -> bool:
        if not self._alphabet.has_bytes:
            return False
        return self._bytes.issuperset(text.encode(errors="surrogatepass"))


def _plainer_forms(cluster: str) -> Iterator[str]:
    """From the character itself to its bare letter."""
    first = cluster[0]
    yield unicodedata.normalize("NFC", cluster)
    yield cluster
    decomposed = unicodedata.normalize("NFD", cluster)
    yield decomposed
    if _is_apostrophe(first):
        yield "'"
    elif first.isalnum():
        yield from _partly_composed(decomposed)
        yield unicodedata.normalize("NFKC", cluster)
        bare = unicodedata.normalize("NFKD", cluster)
        yield bare
        while len(bare) > 1 and _is_accent(bare[-1]):
            bare = bare[:-1]
            yield unicodedata.normalize("NFC", bare)
        # Only Latin: a model of English does not write a Russian word letter by letter.
        if unicodedata.name(bare[0], "").startswith("LATIN"):
            yield _as_ascii(bare)
    elif words.is_spoken_symbol(first):
        yield unicodedata.normalize("NFKC", first)
    elif _as_ascii(first) == '"' or "HYPHEN" in unicodedata.name(first, "").replace("SOFT HY", ""):
        yield _as_ascii(first)


def _partly_composed(decomposed: str) -> Iterator[str]:
    """With one accent left over, as where "ậ" is written by the tokens "â" and a dot."""
    for i in range(1, len(decomposed)):
        if unicodedata.combining(decomposed[i]):
            yield unicodedata.normalize("NFC", decomposed[:i] + decomposed[i + 1 :]) + decomposed[i]


def _is_accent(character: str) -> bool:
    """Unlike a vowel sign, it can be left out of a word. So can a joiner."""
    is_invisible = character in "\u200c\u200d" or "\ufe00" <= character <= "\ufe0f"
    return is_invisible or unicodedata.combining(character) > 0


def _is_apostrophe(character: str) -> bool:
    is_letter = unicodedata.category(character) in ("Ll", "Lu", "Lo")  # Such as the soft sign.
    return not is_letter and _as_ascii(character) in ("'", "`")


def _as_ascii(text: str) -> str:
    if text.isascii():
        return text
    from anyascii import anyascii  # Here, so that the ops need only JAX.

    return anyascii(text)
