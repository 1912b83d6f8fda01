"""From a text to its labels: by the model's tokenizer, or by its bare tokens if it has none."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence

from jax_miops.text import words
from jax_miops.text.vocabulary import conventions
from jax_miops.text.vocabulary.tokenizer import Tokenizer


class ByTokenizer:
    """Gives the tokenizer's own labels, and refuses a text that it would not spell whole."""

    def __init__(
        self, tokenizer: Tokenizer, texts: Sequence[str], blank: int, alphabet: words.Alphabet
    ) -> None:
        self._tokenizer, self._texts, self._blank, self._alphabet = (
            tokenizer,
            texts,
            blank,
            alphabet,
        )
        self._is_lost = functools.cache(self._loses)

    def spell(self, text: str) -> list[int]:
        for form in self._forms(text):
            labels = self._tokenizer.encode(form)
            if self._is_whole(form, labels):
                return labels
        place = next((i for i, character in enumerate(form) if self._is_lost(character)), None)
        if place is not None:
            raise _no_token_error(form, place)
        culprits = (w for w in form.split() if not self._is_whole(w, self._tokenizer.encode(w)))
        raise ValueError(f"the vocabulary has no token for {next(culprits, form)[:40]!r}")

    def _forms(self, text: str) -> Iterator[str]:
        if lone := re.search("[\ud800-\udfff]", text):  # Neither library takes one.
            raise _no_token_error(text, lone.start())
        yield text
        yield unicodedata.normalize("NFC", self._alphabet.in_case(" ".join(text.split())))

    def _is_whole(self, text: str, labels: list[int]) -> bool:
        unknown = self._tokenizer.unknown
        if self._blank in labels or max(labels, default=0) >= len(self._texts):
            return False
        if unknown is None:  # Such a tokenizer leaves out what it lacks.
            return not any(map(self._is_lost, set(text)))
        return labels.count(unknown) <= text.count(self._tokenizer.tokens[unknown])

    def _loses(self, character: str) -> bool:
        labels = self._tokenizer.encode(character)
        if self._tokenizer.unknown is not None:
            return self._tokenizer.unknown in labels
        written = "".join(self._texts[label] for label in labels if label < len(self._texts))
        is_visible = character.isprintable() and not words.is_combining(character)
        is_partial = "\ufffd" in conventions.joined(written) and character != "\ufffd"
        return is_visible and character != " " and (is_partial or not written.strip())


class ByTokens:
    """Folds the text to the tokens' case, and takes the longest tokens that fit."""

    def __init__(
        self,
        tokens: Sequence[str],
        texts: Sequence[str],
        delimiter: str | None,
        alphabet: words.Alphabet,
    ) -> None:
        self._delimiter, self._alphabet = delimiter, alphabet
        spellings = enumerate(map(str.strip, texts) if delimiter is None else texts)
        # Of equal spellings, "a" is preferred to "<0x61>", and "水" to "##水".
        self._spellings = sorted(spellings, key=lambda each: _is_fallback(tokens[each[0]]))
        self._matcher = functools.cache(self._make_matcher)

    def spell(self, text: str) -> list[int]:
        runs = self._runs(self._alphabet.in_case(self._with_spaces(text)))
        return [label for run in runs for label in self._spell_run(run)]

    def _with_spaces(self, text: str) -> str:
        """A delimiter in a text is a space, outside markers. "Ġ" and "##" are only text there."""
        delimiter = self._delimiter
        if not delimiter or delimiter not in text:
            return text
        if delimiter in (conventions.BYTE_LEVEL, conventions.WORDPIECE):
            return text
        kept = [re.escape(marker) for marker in self._alphabet.markers if delimiter in marker]
        pattern = "|".join([*kept, re.escape(delimiter)])
        return re.sub(pattern, lambda found: " " if found[0] == delimiter else found[0], text)

    def _runs(self, text: str) -> list[str]:
        """The stretches that are spelt one by one."""
        if not self._delimiter:
            return text.split()
        if self._delimiter == conventions.WORDPIECE:
            markers = self._alphabet.markers
            return [run for word in text.split() for run in _wordpiece_runs(word, markers)]
        return [" ".join(text.split())]

    def _spell_run(self, run: str) -> list[int]:
        """The tokens may be in another Unicode form than the text, or lack a final sigma."""
        errors = []
        for form in str, self._alphabet.in_form, self._alphabet.normal:
            try:
                return self._matcher(form).spell(form(run))
            except ValueError as error:
                errors.append(error)
        raise errors[0]

    def _make_matcher(self, form: Callable[[str], str]) -> "_LongestMatch":
        return _LongestMatch((label, form(text)) for label, text in self._spellings)


class _LongestMatch:
    """Takes the longest token after which the rest can be spelt, and the first of two equal ones.

    It matches UTF-8, so that byte tokens spell what no other token does.
    """

    def __init__(self, spellings: Iterable[tuple[int, str]]) -> None:
        self._classes: dict[bytes, int] = {}
        for label, spelling in spellings:
            if spelling:
                self._classes.setdefault(_utf8(spelling), label)
        lengths: dict[int, set[int]] = {}
        for text in self._classes:
            lengths.setdefault(text[0], set()).add(len(text))
        # Of the tokens that start with each byte, longest first.
        self._lengths = {first: sorted(each, reverse=True) for first, each in lengths.items()}
        # As SentencePiece does, whose texts start with a delimiter too.
        self._marks_word_starts = any(length > 1 for length in self._lengths.get(ord(" "), ()))

    def spell(self, text: str) -> list[int]:
        if not text:
            return []
        padded = _utf8(f" {text} ")  # A word piece may bring a space before the text, or after it.
        end = len(padded) - 1
        stop_after = {end: end, end + 1: end + 1}  # Where the token that starts at a place stops.
        for start in reversed(range(end)):
            stop = next((i for i in self._stops(padded, start) if i in stop_after), None)
            if stop is not None:
                stop_after[start] = stop
        start = 0 if 1 not in stop_after or (self._marks_word_starts and 0 in stop_after) else 1
        if start not in stop_after:
            raise _no_token_error(text, self._first_unspelt(padded))
        labels = []
        while start < end:
            labels.append(self._classes[padded[start : stop_after[start]]])
            start = stop_after[start]
        return labels

    def _stops(self, text: bytes, start: int) -> Iterator[int]:
        """Where each token that fits at `start` stops, longest first."""
        for length in self._lengths.get(text[start], ()):
            if start + length <= len(text) and text[start : start + length] in self._classes:
                yield start + length

    def _first_unspelt(self, padded: bytes) -> int:
        """The place in the text, in characters, that no tokens get past."""
        reached = {0, 1}
        for start in range(len(padded)):
            if start in reached:
                reached.update(self._stops(padded, start))
        return len(padded[1 : max(reached)].decode(errors="ignore"))


def _no_token_error(text: str, place: int) -> ValueError:
    character, around = text[place], text[max(0, place - 20) : place + 20].strip()
    return ValueError(
        f"the vocabulary has no token for {character!r} (U+{ord(character):04X}) in {around!r}"
    )


def _wordpiece_runs(word: str, markers: frozenset[str]) -> Iterator[str]:
    """WordPiece starts anew at each mark, symbol and Han character, and after it."""
    if word in markers:
        yield word
        return
    for is_alone, group in itertools.groupby(words.clusters(word), _stands_alone):
        clusters = list(group)
        yield from clusters if is_alone else ["".join(clusters)]


def _stands_alone(cluster: str) -> bool:
    return not cluster[0].isalnum() or words.is_han_or_kana(cluster[0])


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _is_fallback(token: str) -> bool:
    return conventions.is_byte(token) or token.startswith(conventions.WORDPIECE)
