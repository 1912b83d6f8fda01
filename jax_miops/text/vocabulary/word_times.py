"""`Word`: from the frames of tokens to the frames of words."""

import codecs
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jax_miops.ops.ctc_align import Span
from jax_miops.text import words


class Word(NamedTuple):
    text: str
    start: int | None  # None if the word was never spoken.
    end: int | None  # Exclusive.
    score: float  # The mean probability of its tokens' frames.


def words_of(spans: Sequence[Span], texts: Sequence[str], *, cuts_han: bool) -> list[Word]:
    """The words that the spans' tokens write. Two words in one token both get its frames."""
    spans = [span for span in spans if texts[span.label]]
    characters = list(_characters([texts[span.label] for span in spans]))
    text = "".join(character for character, _, _ in characters)
    found = []
    for start, stop in words.bounds(text, cuts_han=cuts_han):
        own = spans[characters[start][1] : characters[stop - 1][2] + 1]
        frames = sum(span.end - span.start for span in own)
        score = sum(span.score * (span.end - span.start) for span in own) / frames
        found.append(Word(text[start:stop], own[0].start, own[-1].end, score))
    return found


def _characters(texts: Sequence[str]) -> Iterator[tuple[str, int, int]]:
    """Each character that the tokens write, and the first and last token that hold its bytes."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    first = last = 0
    for token, text in enumerate(texts):
        for byte in text.encode(errors="surrogateescape"):
            is_pending = bool(decoder.getstate()[0])
            first = first if is_pending else token
            done = decoder.decode(bytes([byte]))
            # A byte that does not continue the pending ones ends them, and starts afresh.
            if is_pending and done and (len(done) > 1 or decoder.getstate()[0]):
                yield done[0], first, last
                done, first = done[1:], token
            for character in done:
                yield character, first, token
            last = token
    for character in decoder.decode(b"", final=True):
        yield character, first, last


Word.__module__ = "jax_miops"
