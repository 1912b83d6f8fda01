"""Spells a text in bare tokens, where there is no tokenizer to ask."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from jax_miops.text import words
from jax_miops.text.vocabulary import conventions


class Speller:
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
        start = 0 if self._marks_word_starts and 0 in stop_after else 1
        if start not in stop_after:
            start = 0
        if start not in stop_after:
            raise no_token_error(text, self._first_unspelt(padded))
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


def no_token_error(text: str, place: int) -> ValueError:
    character, around = text[place], text[max(0, place - 20) : place + 20].strip()
    return ValueError(
        f"the vocabulary has no token for {character!r} (U+{ord(character):04X}) in {around!r}"
    )


def runs_of(text: str, delimiter: str | None, markers: frozenset[str]) -> Sequence[str]:
    """The stretches of a text that are spelt one by one."""
    if delimiter is None or delimiter == "":
        return text.split()
    if delimiter == conventions.WORDPIECE:
        return [run for word in text.split() for run in _wordpiece_runs(word, markers)]
    return [" ".join(text.split())]


def _wordpiece_runs(word: str, markers: frozenset[str]) -> Iterator[str]:
    """WordPiece starts anew at each mark, symbol and Han character, and after it."""
    if word in markers:
        yield word
        return
    for is_alone, group in itertools.groupby(words.clusters(word), _stands_alone):
        yield from group if is_alone else ["".join(group)]


def _stands_alone(cluster: str) -> bool:
    return not cluster[0].isalnum() or words.is_han_or_kana(cluster[0])


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
