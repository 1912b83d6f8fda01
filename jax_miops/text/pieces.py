"""Cuts tokens into the pieces that src/language_model/pieces.h describes."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jax_miops.ops.ctc_beam import hashing, tables
from jax_miops.text import words
from jax_miops.text.unknown_words import LetterModel
from jax_miops.text.vocabulary import Vocabulary

# Python reads a byte that is no whole character as this code point plus the byte.
_LONE_BYTES = 0xDC00
# The first bytes of the characters of two, three and four bytes. The trie leaves out the last kind,
# which are mostly Han or emoji: their bytes are spelt one by one, as of a script without spaces.
_SHORT_LEADS, _LONG_LEADS, _LONGEST_LEADS = range(0xC2, 0xE0), range(0xE0, 0xF0), range(0xF0, 0xF5)
_CONTINUATIONS = range(0x80, 0xC0)


class Run(NamedTuple):
    """A piece's text, as in its token."""

    text: str
    flags: int


def runs_of(text: str, vocabulary: Vocabulary) -> list[Run]:
    """The pieces of a token or a phrase."""
    runs: list[Run] = []
    for word in text.split(" "):
        if runs:
            runs[-1] = Run(runs[-1].text, runs[-1].flags | tables.BEFORE_SPACE)
        if word in vocabulary.markers or not word:
            runs.append(Run(word, 0))
            continue
        first = len(runs)
        for character in word:
            flags = _flags_of(character, vocabulary)
            if len(runs) > first and _goes_on(runs[-1].flags, flags):
                runs[-1] = Run(runs[-1].text + character, runs[-1].flags)
            else:
                runs.append(Run(character, flags))
    return runs


def spelling_of(text: str, vocabulary: Vocabulary, *, cased: bool) -> bytes:
    """The bytes by which a piece is compared."""
    alphabet = vocabulary.alphabet
    form = alphabet.normal(text) if cased else alphabet.caseless(text)
    # No word has this byte, so a marker spells none.
    return b"\xff" * (text in vocabulary.markers) + form.encode(errors="surrogateescape")


def most_cuts(vocabulary: Vocabulary, model_words: bytes) -> int:
    """In how many places in one token a search with a model of these words tries to end one."""
    pieces, _ = _plain_table(vocabulary)
    if vocabulary.delimiter is None or not (pieces["flags"] & tables.UNSPACED).any():
        return 0
    # Cuts slow the search, and a vocabulary of many scripts often has a model of a spaced one.
    characters = set() if model_words.isascii() else set(model_words.decode(errors="replace"))
    if _has_spaces(vocabulary) and not any(map(words.is_unspaced, characters)):
        return 0
    return min(int(pieces["cuts"].max()), tables.MAX_CUTS)


def table_of(
    vocabulary: Vocabulary,
    letters: LetterModel | None = None,
    token_ids: Sequence[int] | None = None,
) -> np.ndarray:
    """With a model, each piece also has its letters' score, or each class its id."""
    pieces, texts = _plain_table(vocabulary)
    pieces = pieces.copy()
    if letters is not None:
        columns = pieces["first_letters"], pieces["last_letters"], pieces["inner_score"]
        for column, values in zip(columns, letters.describe(texts), strict=True):
            column[:] = values
    if token_ids is not None:
        pieces["id"][: len(vocabulary)] = token_ids
    return pieces.view(np.uint32)


@functools.lru_cache(maxsize=4)
def _plain_table(vocabulary: Vocabulary) -> tuple[np.ndarray, list[str]]:
    """Each class's first piece, the other pieces, and the trie. Also each one's caseless text."""
    by_class = [runs_of(text, vocabulary) for text in vocabulary.texts]
    runs = [each[0] for each in by_class]
    nexts = [0] * len(runs)
    for label, each in enumerate(by_class):
        if len(each) > tables.MAX_PIECES:
            raise ValueError(
                f"a token may hold at most {tables.MAX_PIECES} words and marks, but "
                f"{vocabulary.texts[label][:40]!r}... has more"
            )
        previous = label
        for run in each[1:]:
            nexts[previous], previous = len(runs), len(runs)
            runs.append(run)
            nexts.append(0)
    nodes = _add_trie(runs, vocabulary) if vocabulary.alphabet.has_bytes else {}

    pieces = np.zeros(len(runs), tables.PIECE)
    pieces["next"][: len(nexts)] = nexts
    pieces["flags"] = [run.flags for run in runs]
    pieces["node"] = [nodes.get(run.text, 0) for run in runs]
    pieces["cuts"][: len(by_class)] = [_count_letters(each) for each in by_class]
    for name in ("caseless", "cased"):
        spellings = [spelling_of(run.text, vocabulary, cased=name == "cased") for run in runs]
        pieces[f"{name}_key"] = list(map(hashing.word_key, spellings))
        pieces[f"{name}_factor"] = [_factor_of(len(each)) for each in spellings]
    # To the letter model, a marker is one letter that no word has.
    texts = ["\uffff" if run.text in vocabulary.markers else run.text for run in runs]
    return pieces, list(map(vocabulary.alphabet.caseless, texts))


def _add_trie(runs: list[Run], vocabulary: Vocabulary) -> dict[str, int]:
    """Appends what each continuation byte makes of each unfinished character, and says where."""
    nodes = {}
    for start in _unfinished_characters():
        nodes[start.decode(errors="surrogateescape")] = len(runs)
        for byte in _CONTINUATIONS:
            text = (start + bytes([byte])).decode(errors="surrogateescape")
            if start[0] in _LONG_LEADS and len(start) == 1:
                runs.append(Run(text, tables.INCOMPLETE))
            else:
                runs.append(Run(text, _flags_of(text, vocabulary) if len(text) == 1 else 0))
    return nodes


def _unfinished_characters() -> Iterator[bytes]:
    for lead in (*_SHORT_LEADS, *_LONG_LEADS):
        yield bytes([lead])
    for lead in _LONG_LEADS:
        yield from (bytes([lead, second]) for second in _CONTINUATIONS)


def _flags_of(character: str, vocabulary: Vocabulary) -> int:
    byte = ord(character) - _LONE_BYTES
    if byte in _CONTINUATIONS:
        return tables.CONTINUATION_BYTE | tables.COMBINING
    if byte in _SHORT_LEADS or byte in _LONG_LEADS:
        return tables.INCOMPLETE
    if vocabulary.alphabet.has_bytes and (byte in _LONGEST_LEADS or character > "\uffff"):
        return tables.UNSPACED
    if words.is_mark(character):
        return tables.MARK
    if words.is_combining(character):
        return tables.COMBINING
    # With no delimiter at all, a word may end anywhere in any script.
    return tables.UNSPACED if words.is_unspaced(character) or not _has_spaces(vocabulary) else 0


def _goes_on(run_flags: int, flags: int) -> bool:
    """Whether a character joins the piece before it."""
    is_accent = flags == tables.COMBINING and run_flags in (0, tables.UNSPACED)
    return is_accent or flags == run_flags == 0


def _count_letters(runs: list[Run]) -> int:
    """The pieces before which a word might end, without a space."""
    count, is_after_space = 0, False
    for text, flags in runs:
        is_letter = text and not flags & (tables.MARK | tables.COMBINING | tables.INCOMPLETE)
        count += not is_after_space and bool(is_letter or flags & tables.CONTINUATION_BYTE)
        is_after_space = bool(flags & tables.BEFORE_SPACE)
    return count


@functools.lru_cache(maxsize=4)
def _has_spaces(vocabulary: Vocabulary) -> bool:
    return any(" " in text for text in vocabulary.texts)


@functools.cache
def _factor_of(length: int) -> int:
    return pow(hashing.BYTE_FACTOR, length, 2**64)
