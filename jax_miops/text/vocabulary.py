"""`Vocabulary`: from labels to text, and back."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike

from jax_miops._core import arguments as common
from jax_miops.ops.ctc_align import Span, ctc_spans


class Word(NamedTuple):
    text: str
    start: int | None  # None if the word was never spoken.
    end: int | None  # Exclusive.
    score: float  # The mean probability of its tokens' frames.


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Vocabulary:
    """The token of each class. A row's text is its tokens joined, with each delimiter a space.

    Args:
      tokens: Strings in class order, or a mapping from string to class, as in a `vocab.json`.
      delimiter: What parts words, such as `"|"`, `" "` or `"▁"`. With None every token is a word.

    >>> vocabulary = jax_miops.Vocabulary(["<pad>", "|", "A", "B"])
    >>> labels, length = vocabulary.encode("ab ba")
    >>> labels.tolist(), vocabulary.decode(labels)
    ([2, 3, 1, 3, 2], 'AB BA')
    """

    tokens: tuple[str, ...]
    blank: int
    delimiter: str | None

    def __init__(
        self,
        tokens: Sequence[str] | Mapping[str, int],
        *,
        blank: int = 0,
        delimiter: str | None = "|",
    ) -> None:
        in_order = _in_class_order(tokens)
        blank = common.as_index("blank", blank, len(in_order), "tokens")
        if delimiter is not None:
            if not isinstance(delimiter, str) or not delimiter:
                raise TypeError(f"delimiter must be a non-empty string or None, got {delimiter!r}")
            if not any(delimiter in token for i, token in enumerate(in_order) if i != blank):
                raise ValueError(
                    f"no token contains the delimiter {delimiter!r}. Pass the one that parts your "
                    'words, such as " " or "▁", or None if every token is a word'
                )
        vars(self).update(tokens=in_order, blank=blank, delimiter=delimiter)

    def __len__(self) -> int:
        return len(self.tokens)

    def __getstate__(self) -> dict[str, object]:
        """Leaves out the cached properties, which a later release may define otherwise."""
        return {"tokens": self.tokens, "blank": self.blank, "delimiter": self.delimiter}

    def __repr__(self) -> str:
        return f"Vocabulary({len(self)} tokens, blank={self.blank}, delimiter={self.delimiter!r})"

    def decode(self, labels: ArrayLike) -> Any:
        """The text of `[L]` labels, or nested lists of texts. Negatives and blanks are skipped."""
        array = np.asarray(common.as_array("labels", labels))
        if array.ndim == 0 or (array.size > 0 and array.dtype.kind not in "iu"):
            raise TypeError(
                f"labels must be rows of integers, got {array.dtype}{list(array.shape)}"
            )
        self._check_classes("labels", array)

        def of_row(row: np.ndarray) -> str:
            return " ".join("".join(self.texts[i] for i in row.tolist() if i >= 0).split())

        return _for_each_row(of_row, array)

    def encode(self, texts: str | Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
        """`(labels, lengths)` of a string or a list of them, padded with -1.

        It takes the longest token that fits. A character with no token is a `ValueError`.
        """
        if isinstance(texts, str):
            row = self.spell(texts)
            return np.array(row, np.int32), np.array(len(row), np.int32)
        rows = [self.spell(text) for text in texts]
        lengths = np.array([len(row) for row in rows], np.int32)
        labels = np.full((len(rows), lengths.max(initial=0)), -1, np.int32)
        for padded, row in zip(labels, rows, strict=True):
            padded[: len(row)] = row
        return labels, lengths

    def words(self, path: ArrayLike, log_probs: ArrayLike) -> list[Any]:
        """The `Word`s of `ctc_align`'s result, in nested lists for a batch."""
        classes = np.asarray(common.as_array("path", path))
        scores = np.asarray(common.as_array("log_probs", log_probs))
        if classes.ndim == 0 or classes.shape != scores.shape:
            raise ValueError(
                f"path and log_probs must both be [*batch, T]: got {classes.shape}, {scores.shape}"
            )
        self._check_classes("path", classes)
        return _for_each_row(self._words_of_row, classes, scores)

    @functools.cached_property
    def markers(self) -> frozenset[str]:
        """The tokens in angle brackets, such as `<unk>`."""
        return frozenset(token for token in self.tokens if re.fullmatch(r"<\S+>", token))

    @functools.cached_property
    def texts(self) -> tuple[str, ...]:
        """What each class adds to a text, with one space wherever it parts two words."""

        def text_of(token: str) -> str:
            if self.delimiter is None:
                token = f"{token} "
            elif token not in self.markers:
                token = token.replace(self.delimiter, " ")
            return re.sub(r"\s+", " ", token)

        return tuple("" if i == self.blank else text_of(t) for i, t in enumerate(self.tokens))

    @functools.cached_property
    def characters(self) -> frozenset[str]:
        """Those that words can hold, outside markers."""
        texts = (text for text in self.texts if text.strip() not in self.markers)
        return frozenset("".join(texts)) - {" "}

    def fold(self, text: str) -> str:
        """The text in the vocabulary's case, if it has only one. Markers stay as they are."""
        if self._case is None:
            return text
        parts = self._unfolded.split(text)
        parts[::2] = map(self._case, parts[::2])
        return "".join(parts)

    def spell(self, text: str) -> list[int]:
        """One row of `encode`."""
        if not isinstance(text, str):
            raise TypeError(f"a text must be a string, got {type(text).__name__}")
        words = self._split(self.fold(text.removeprefix("\N{BYTE ORDER MARK}")))
        if self.delimiter is None:
            return [label for word in words for label in self._longest_tokens(word)]
        return self._longest_tokens(" ".join(words))

    def _split(self, text: str) -> list[str]:
        parts = self._unfolded.split(text)
        if self.delimiter is not None:
            parts[::2] = (part.replace(self.delimiter, " ") for part in parts[::2])
        return "".join(parts).split()

    def _longest_tokens(self, text: str) -> list[int]:
        """Takes the longest token after which the rest of the text can still be spelt."""
        if not text:
            return []
        padded = f" {text} "  # A word piece may bring a space before the text, or after it.
        end = len(padded) - 1
        stop_after = {end: end, end + 1: end + 1}  # Where the token that starts at a place stops.
        for start in reversed(range(end)):
            stop = next((i for i in self._stops(padded, start) if i in stop_after), None)
            if stop is not None:
                stop_after[start] = stop
        start = 0 if self._marks_word_starts and 0 in stop_after else 1
        if start not in stop_after:
            raise ValueError(self._why_unspelt(padded))
        labels = []
        while start < end:
            labels.append(self._classes[padded[start : stop_after[start]]])
            start = stop_after[start]
        return labels

    def _stops(self, text: str, start: int) -> Iterable[int]:
        """Where each token that fits at `start` stops, longest first."""
        for length in self._lengths.get(text[start], ()):
            if start + length <= len(text) and text[start : start + length] in self._classes:
                yield start + length

    def _why_unspelt(self, padded: str) -> str:
        reached = {0, 1}
        for start in range(len(padded)):
            if start in reached:
                reached.update(self._stops(padded, start))
        place = max(reached)
        character, around = padded[place], padded[max(0, place - 20) : place + 20].strip()
        return (
            f"the vocabulary has no token for {character!r} (U+{ord(character):04X}) in {around!r}"
        )

    @functools.cached_property
    def _classes(self) -> dict[str, int]:
        classes: dict[str, int] = {}
        for label, text in enumerate(self.texts):
            spelling = text.strip() if self.delimiter is None else text
            if spelling:
                classes.setdefault(spelling, label)
        return classes

    @functools.cached_property
    def _lengths(self) -> dict[str, list[int]]:
        """Of the tokens that start with each character, longest first."""
        lengths: dict[str, set[int]] = {}
        for text in self._classes:
            lengths.setdefault(text[0], set()).add(len(text))
        return {first: sorted(each, reverse=True) for first, each in lengths.items()}

    @functools.cached_property
    def _marks_word_starts(self) -> bool:
        """As SentencePiece does, whose texts start with a delimiter too."""
        return any(length > 1 for length in self._lengths.get(" ", ()))

    @functools.cached_property
    def _case(self) -> Callable[[str], str] | None:
        # "ß" has no capital of one letter, so it says nothing of the case.
        letters = [text.strip() for text in self.texts]
        letters = [each for each in letters if len(each) == 1 and len(each.swapcase()) == 1]
        has_upper, has_lower = any(map(str.isupper, letters)), any(map(str.islower, letters))
        if has_upper == has_lower:
            return None
        return str.upper if has_upper else str.lower

    @functools.cached_property
    def _unfolded(self) -> re.Pattern[str]:
        """Splits a text so that the odd parts are those which folding must leave alone."""
        kept = [*self.markers, *(each for each in self.characters if len(each.upper()) > 1)]
        choices = "|".join(map(re.escape, sorted(kept, key=len, reverse=True)))
        return re.compile(f"({choices or '(?!)'})")

    def _check_classes(self, name: str, labels: np.ndarray) -> None:
        if labels.size > 0 and labels.max() >= len(self):
            raise ValueError(f"{name} holds {labels.max()}, but there are only {len(self)} tokens")

    def _words_of_row(self, path: np.ndarray, log_probs: np.ndarray) -> list[Word]:
        words: list[list[tuple[str, Span]]] = [[]]
        for span in ctc_spans(path, log_probs, blank=self.blank):
            for i, piece in enumerate(self.texts[span.label].split(" ")):
                if i > 0:
                    words.append([])
                if piece:
                    words[-1].append((piece, span))
        return [_join(pieces) for pieces in words if pieces]


def _join(pieces: list[tuple[str, Span]]) -> Word:
    texts, spans = zip(*pieces, strict=True)
    frames = sum(span.end - span.start for span in spans)
    score = sum(span.score * (span.end - span.start) for span in spans) / frames
    return Word("".join(texts), spans[0].start, spans[-1].end, score)


def _for_each_row(function: Callable[..., object], *arrays: np.ndarray) -> Any:
    if arrays[0].ndim == 1:
        return function(*arrays)
    return [_for_each_row(function, *rows) for rows in zip(*arrays, strict=True)]


def _in_class_order(tokens: Sequence[str] | Mapping[str, int]) -> tuple[str, ...]:
    if isinstance(tokens, Mapping):
        by_class = {common.as_integer(f"the class of {t!r}", i): t for t, i in tokens.items()}
        missing = set(range(len(tokens))) - set(by_class)
        if missing:
            raise ValueError(f"tokens must number the classes from 0, but none has {min(missing)}")
        tokens = [by_class[i] for i in range(len(tokens))]
    if isinstance(tokens, set | frozenset) or not isinstance(tokens, Iterable):
        raise TypeError(f"tokens must be a sequence or a mapping, got {type(tokens).__name__}")
    in_order = tuple(tokens)
    for token in in_order:
        if not isinstance(token, str):
            raise TypeError(f"tokens must be strings, got {token!r}")
    return tuple(map(str, in_order))  # Not NumPy's strings.


Vocabulary.__module__ = Word.__module__ = "jax_miops"
