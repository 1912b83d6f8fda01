"""The `Vocabulary` class."""

import dataclasses
import functools
import hashlib
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from jax.typing import ArrayLike

from jax_miops._core import arguments as common
from jax_miops.ops.ctc_align import Span, ctc_spans
from jax_miops.text.vocabulary import conventions, files, spelling, tokenizer
from jax_miops.text.vocabulary.word_times import Word, words_of
from jax_miops.text.words import Alphabet


@dataclasses.dataclass(frozen=True, init=False, repr=False, eq=False)
class Vocabulary:
    """The token of each class. A row's text is its tokens joined, with each delimiter a space.

    Args:
      tokens: Strings in class order, or a mapping from string to class, as in a `vocab.json`.
      blank: A class or a token. By default it is class 0, unless that is text or the unknown
        token, and another token is named as a blank or as padding.
      delimiter: What parts words: `"|"`, `" "`, `"▁"`, `"<space>"`, `"Ġ"` for byte-level pieces,
        `"##"` for WordPiece, or `""` for nothing. With None every token is a word.

    >>> vocabulary = jax_miops.Vocabulary(["<pad>", "|", "A", "B"])
    >>> labels, length = vocabulary.encode("ab ba")
    >>> labels.tolist(), vocabulary.decode(labels)
    ([2, 3, 1, 3, 2], 'AB BA')
    """

    tokens: tuple[str, ...]
    blank: int
    delimiter: str | None
    special_tokens: tuple[str, ...] = ()  # Those that a tokenizer's files name.
    tokenizer_file: tuple[str, bytes] | None = None  # Its library, and its content.

    def __init__(
        self,
        tokens: Sequence[str] | Mapping[str, int],
        *,
        blank: int | str | None = None,
        delimiter: str | None = "auto",
    ) -> None:
        in_order = _in_class_order(tokens)
        blank = _as_blank(blank, in_order)
        delimiter = _as_delimiter(delimiter, in_order[:blank] + in_order[blank + 1 :])
        vars(self).update(tokens=in_order, blank=blank, delimiter=delimiter)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        blank: int | str | None = None,
        language: str | None = None,
    ) -> Self:
        """Reads the vocabulary that a model ships, with its blank and its delimiter.

        Args:
          path: A `tokenizer.json`, a `vocab.json`, a SentencePiece `.model`, a `tokens.txt` with a
            token and its class on each line, or a folder that holds one. A folder's configuration
            files are read too.
          blank: A class or a token. If the files name none, the default is a new last class.
          language: Picks one of the vocabularies that MMS nests in one file.

        Raises:
          ImportError: If it needs `tokenizers` or `sentencepiece`, which are the extra `text`.
          ValueError: If a file is malformed.
        """
        try:
            shipped = files.read(Path(path), language)
            tokens, blank = files.tokens_and_blank(shipped, blank)
            vocabulary = cls(tokens, blank=blank)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
        delimiter = vocabulary.delimiter if shipped.delimiter == "auto" else shipped.delimiter
        special = set(filter(str.strip, shipped.special_tokens)).intersection(tokens)
        vars(vocabulary).update(
            delimiter=delimiter,
            special_tokens=tuple(sorted(special - {delimiter})),
            tokenizer_file=shipped.source,
            _tokenizer=shipped.tokenizer,
        )
        return vocabulary

    def __len__(self) -> int:
        return len(self.tokens)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __getstate__(self) -> dict[str, object]:
        """Leaves out the cached properties, which a later release may define otherwise."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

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
        return _for_each_row(lambda row: self.text_of(row.tolist()), array)

    def encode(self, texts: str | Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
        """`(labels, lengths)` of a string or a list of them, padded with -1.

        A loaded tokenizer gives its own pieces. Otherwise it takes the longest token that fits.
        A character with no token is a `ValueError`.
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
    def texts(self) -> tuple[str, ...]:
        """What each class adds to a text, with one space wherever it parts two words.

        Bytes that make no whole character within their token are lone surrogates.
        """
        special = frozenset(self.special_tokens)
        return tuple(
            "" if i == self.blank else conventions.text_of(token, self.delimiter, token in special)
            for i, token in enumerate(self.tokens)
        )

    @functools.cached_property
    def markers(self) -> frozenset[str]:
        """The texts, without their spaces, that are not made of letters, such as `<unk>`."""
        texts = [self.tokens[self.blank], *map(str.strip, self.texts)]
        return frozenset([*self.special_tokens, *filter(conventions.looks_like_marker, texts)])

    @functools.cached_property
    def alphabet(self) -> Alphabet:
        # There is a byte token for "A" even if the model was trained in lower case.
        own, spare = [], []
        for token, text in zip(self.tokens, self.texts, strict=True):
            if conventions.is_byte(token):
                spare.append(text)
            else:
                own.append(text)
        return Alphabet(own, self.markers, spare)

    def text_of(self, labels: Iterable[int]) -> str:
        """One row of `decode`."""
        text = "".join(self.texts[label] for label in labels if label >= 0)
        return " ".join(conventions.joined(text).split())

    def words_of(self, spans: Sequence[Span]) -> list[Word]:
        """One row of `words`."""
        return words_of(spans, self.texts, cuts_han=self.delimiter is not None)

    def spell(self, text: str) -> list[int]:
        """One row of `encode`."""
        if not isinstance(text, str):
            raise TypeError(f"a text must be a string, got {type(text).__name__}")
        return self._speller.spell(text.removeprefix("\N{BYTE ORDER MARK}"))

    @functools.cached_property
    def _speller(self) -> spelling.ByTokens | spelling.ByTokenizer:
        if self._tokenizer is None:
            return spelling.ByTokens(self.tokens, self.texts, self.delimiter, self.alphabet)
        return spelling.ByTokenizer(self._tokenizer, self.texts, self.blank, self.alphabet)

    @functools.cached_property
    def _tokenizer(self) -> tokenizer.Tokenizer | None:
        """Made on first use, so that an unpickled vocabulary decodes without the library."""
        if self.tokenizer_file is None:
            return None
        library, source = self.tokenizer_file
        return tokenizer.BY_LIBRARY[library](source)

    @functools.cached_property
    def _digest(self) -> bytes:
        """`jit` hashes and compares a vocabulary at each call, and it may have 250,000 tokens."""
        fields = json.dumps([self.tokens, self.blank, self.delimiter, self.special_tokens])
        source = self.tokenizer_file[1] if self.tokenizer_file else b""
        return hashlib.sha256(fields.encode() + source).digest()

    def _check_classes(self, name: str, labels: np.ndarray) -> None:
        if labels.size > 0 and labels.max() >= len(self):
            raise ValueError(f"{name} holds {labels.max()}, but there are only {len(self)} tokens")

    def _words_of_row(self, path: np.ndarray, log_probs: np.ndarray) -> list[Word]:
        return self.words_of(ctc_spans(path, log_probs, blank=self.blank))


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
    if 2 * sum(len(token) > 1 and token[-1] in "\r\n" for token in in_order) > len(in_order):
        raise ValueError(
            f"tokens such as {in_order[0]!r} still have their line ends, as from readlines(). "
            'Strip each with rstrip("\\r\\n"), or use Vocabulary.load'
        )
    if not in_order:
        raise ValueError("tokens must not be empty")
    return tuple(map(str, in_order))  # Not NumPy's strings.


def _as_blank(blank: int | str | None, tokens: tuple[str, ...]) -> int:
    if blank is None:
        return conventions.find_blank(tokens)
    if not isinstance(blank, str):
        return common.as_index("blank", blank, len(tokens), "tokens")
    if blank not in tokens:
        raise ValueError(f"blank must be a class or one of the tokens, got {blank!r}")
    return tokens.index(blank)


def _as_delimiter(delimiter: str | None, tokens: Sequence[str]) -> str | None:
    if delimiter is None:
        return None
    if not isinstance(delimiter, str):
        raise TypeError(f"delimiter must be a string or None, got {delimiter!r}")
    if delimiter == "auto":
        return conventions.find_delimiter(tokens)
    if delimiter and not any(conventions.holds(token, delimiter) for token in tokens):
        raise ValueError(
            f"no token contains the delimiter {delimiter!r}. Leave it out to have it found, or "
            "pass None if every token is a word"
        )
    return str(delimiter)


Vocabulary.__module__ = "jax_miops"
