"""Cuts a transcript into words, and spells those as the parts that are aligned."""

import collections
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jax_miops.text import typed, words
from jax_miops.text.transcript.annotations import find_annotations
from jax_miops.text.transcript.letters import letters_of, letters_of_tokens
from jax_miops.text.vocabulary import Vocabulary

# A longer word, as in Thai, is placed in several parts.
MAX_PART_LABELS = 24

Labels = tuple[int, ...]


class Part(NamedTuple):
    """What is spoken or unspoken as a whole.

    It is a word, a piece of a long one, or the Han characters that share a token.
    """

    words: range
    labels: Labels  # Only those that write letters. Empty if the word cannot be spelt.


class Transcript(NamedTuple):
    words: list[str]  # As typed.
    parts: list[Part]  # Bare punctuation has none.
    annotations: list[list[Part]]  # The parts of each time stamp, name or note.


def read(transcript: str | Sequence[str], vocabulary: Vocabulary) -> Transcript:
    speller = _Speller(vocabulary)
    if isinstance(transcript, str):
        text = transcript.removeprefix(typed.BYTE_ORDER_MARK)
        bounds = list(speller.tokens(text) if vocabulary.delimiter is None else words.bounds(text))
    else:
        text = " ".join(transcript)
        stops = itertools.accumulate(len(word) + 1 for word in transcript)
        bounds = [(i - 1 - len(word), i - 1) for word, i in zip(transcript, stops, strict=True)]
    texts = [text[start:stop] for start, stop in bounds]

    # For each character, the number of its annotation or 0. A marker such as "[noise]" is spoken.
    owners = [0] * (len(text) + 1)
    for number, (start, stop) in enumerate(find_annotations(text), 1):
        if text[start:stop] not in vocabulary.markers:
            owners[start:stop] = [number] * (stop - start)
    rest = "".join(" " if owner else each for each, owner in zip(text, owners, strict=False))

    spoken: dict[int, str] = {}
    annotated: dict[int, dict[int, str]] = collections.defaultdict(dict)
    for word, (start, stop) in enumerate(bounds):
        if owners[start] and not any(map(str.isalnum, rest[start:stop])):
            annotated[owners[start]][word] = texts[word]
        else:
            spoken[word] = rest[start:stop].strip()
    annotations = (list(speller.parts(each)) for each in annotated.values())
    return Transcript(texts, list(speller.parts(spoken)), list(filter(None, annotations)))


class _Speller:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._reader = typed.reader_of(vocabulary)
        self._letters = letters_of_tokens(vocabulary)
        self._plain = functools.cache(self._reader.plain)
        self._labels = functools.cache(self._spell)

    def parts(self, texts: dict[int, str]) -> Iterator[Part]:
        """Of some words, given by their numbers."""
        plain = {word: self._plain(text) for word, text in texts.items()}
        # Along a run of neighbours, a word's number less its place here is constant.
        runs = itertools.groupby(
            enumerate(plain), lambda x: (x[1] - x[0], self._is_han(plain[x[1]]))
        )
        for (_, is_han), group in runs:
            run = [word for _, word in group]
            shared = self._sharing_tokens(run[0], [plain[i] or "" for i in run]) if is_han else []
            yield from shared or (part for i in run for part in self._parts_of_word(i, plain[i]))

    def tokens(self, text: str) -> Iterator[tuple[int, int]]:
        """Where every token is a word: the start and stop of each."""
        for run in re.finditer(r"\S+", text):
            if run[0] in self._vocabulary.markers:
                yield run.span()
                continue
            clusters = words.clusters(run[0])
            places = list(itertools.accumulate(map(len, clusters), initial=run.start()))
            texts = [self._reader.nearest(cluster) for cluster in clusters]
            start = 0
            while start < len(clusters):
                stop = self._token_end(texts, start)
                yield places[start], places[stop]
                start = stop

    def _parts_of_word(self, word: int, plain: str | None) -> Iterator[Part]:
        labels = None if plain is None else self._labels(plain)
        if labels is None:
            yield Part(range(word, word + 1), ())
            return
        count = -(-len(labels) // MAX_PART_LABELS)
        for i in range(count):
            piece = labels[i * len(labels) // count : (i + 1) * len(labels) // count]
            yield Part(range(word, word + 1), piece)

    def _sharing_tokens(self, first: int, run: list[str]) -> list[Part]:
        """Spells Han characters together, as a token may hold several. Empty if that fails."""
        labels = self._spell("".join(run)) or ()
        word_ends = np.cumsum([len(letters_of(word, self._vocabulary)) for word in run])
        label_ends = np.cumsum([len(self._letters[label]) for label in labels])
        if not labels or word_ends[-1] != label_ends[-1]:
            return []
        _, last_words, last_labels = np.intersect1d(word_ends, label_ends, return_indices=True)
        cuts = [(0, 0), *zip((last_words + 1).tolist(), (last_labels + 1).tolist(), strict=True)]
        parts = [
            Part(range(first + word, first + next_word), labels[label:next_label])
            for (word, label), (next_word, next_label) in itertools.pairwise(cuts)
        ]
        return parts if all(len(part.labels) <= MAX_PART_LABELS for part in parts) else []

    def _is_han(self, plain: str | None) -> bool:
        if not plain or plain.isascii() or self._vocabulary.delimiter is None:
            return False
        return any(map(words.is_han_or_kana, plain))

    def _spell(self, plain: str) -> Labels | None:
        """No labels for bare punctuation, and None if the word cannot be spelt."""
        if all(words.is_mark(character) or character == " " for character in plain):
            return ()
        try:
            # Byte-level pieces spell a word otherwise at a text's start.
            labels = self._vocabulary.spell(f" {plain}")
        except ValueError:
            return None
        return tuple(label for label in labels if self._letters[label])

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

    @functools.cached_property
    def _tokens(self) -> frozenset[str]:
        return frozenset(text.strip() for text in self._vocabulary.texts)

    @functools.cached_property
    def _longest_token(self) -> int:
        return max(map(len, self._tokens))
