"""Cuts a text into subtitles by the times of its words, and writes them with the text as typed."""

import html
import itertools
import re
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pysubs2

import jax_miops

FORMATS = ("srt", "vtt", "ass", "ssa")

LINES, LINE_WIDTH = 2, 42
SHORTEST_MS, LONGEST_MS, PAUSE_MS = 1000, 6000, 500
# So many unspoken words in a row are a name, a note or a slip. More are a passage that was cut.
MOST_UNSPOKEN = 8

_SENTENCE_END = re.compile(r"[.?!…]\W*$")
_ABBREVIATION = re.compile(r"\W*(?:(?:mrs?|ms|dr|prof|rev|st|mt|vs)\.|(?:[a-z]\.)+)", re.IGNORECASE)
_WORD_JOINER = "\u2060"  # It is invisible, and keeps what it parts from being read as markup.


class Cue(NamedTuple):
    first: int  # Where it lies in the text.
    stop: int
    start_ms: int
    end_ms: int


def format_of(path: Path) -> str:
    name = path.suffix.lower().removeprefix(".") or "srt"
    if name not in FORMATS:
        raise ValueError(f"{path} must end in the name of a subtitle format: {', '.join(FORMATS)}")
    return name


def write(path: Path, text: str, words: Sequence[jax_miops.Word], frame_ms: int) -> None:
    name, file = format_of(path), pysubs2.SSAFile()
    for cue in cues_of(text, words, frame_ms):
        lines = (_escaped(line, name) for line in _lines(text[cue.first : cue.stop]))
        file.append(pysubs2.SSAEvent(cue.start_ms, cue.end_ms, text=r"\N".join(lines)))
    if name in ("ass", "ssa"):
        written = file.to_string(name)
    else:  # Here a backslash is plain text, and only pysubs2 would have read it.
        written = file.to_string(name, keep_ssa_tags=True).replace("\\" + _WORD_JOINER, "\\")
    path.write_text(written, encoding="utf-8")


def cues_of(text: str, words: Sequence[jax_miops.Word], frame_ms: int) -> list[Cue]:
    """`words` are all those of the text, in order."""
    cues: list[Cue] = []
    for word in _spoken_words(text, words, frame_ms):
        if cues and _continues(text, cues[-1], word):
            cues[-1] = cues[-1]._replace(stop=word.stop, end_ms=word.end_ms)
        else:
            cues.append(word)
    # A short cue stays long enough to be read, unless the next is due.
    for i, cue in enumerate(cues):
        until = min([cue.start_ms + SHORTEST_MS, *(each.start_ms for each in cues[i + 1 : i + 2])])
        cues[i] = cue._replace(end_ms=max(cue.end_ms, until))
    return cues


def _spoken_words(text: str, words: Sequence[jax_miops.Word], frame_ms: int) -> list[Cue]:
    """A cue for each, which also holds the unspoken words that go with it."""
    spoken: list[Cue] = []
    unspoken: list[slice] = []
    for word, place in zip(words, _places(text, words), strict=True):
        if word.start is None:
            unspoken.append(place)
            continue
        previous = text[spoken[-1].first : spoken[-1].stop] if spoken else "."
        closing, opening = _shared_out(text, unspoken, _ends_sentence(previous))
        if closing:
            spoken[-1] = spoken[-1]._replace(stop=closing[-1].stop)
        first = opening[0].start if opening else place.start
        spoken.append(Cue(first, place.stop, word.start * frame_ms, word.end * frame_ms))
        unspoken = []
    if spoken:
        has_ended = _ends_sentence(text[spoken[-1].first : spoken[-1].stop])
        is_short = len(unspoken) <= MOST_UNSPOKEN
        if closing := unspoken if is_short else _shared_out(text, unspoken, has_ended)[0]:
            spoken[-1] = spoken[-1]._replace(stop=closing[-1].stop)
    return spoken


def _places(text: str, words: Sequence[jax_miops.Word]) -> Iterator[slice]:
    stop = 0
    for word in words:
        first = text.index(word.text, stop)
        stop = first + len(word.text)
        yield slice(first, stop)


def _shared_out(text: str, run: list[slice], has_ended: bool) -> tuple[list[slice], list[slice]]:
    """Of some unspoken words, those that go with the word before them, and with the word after."""
    ends = [i + 1 for i, place in enumerate(run) if _ends_sentence(text[place])]
    signs = list(itertools.takewhile(lambda place: not re.search(r"\w", text[place]), run))
    closing = [] if has_ended else run[: ends[0]] if ends else signs
    opening = run[len(closing) :]
    if len(opening) > MOST_UNSPOKEN and ends:
        opening = run[ends[-1] :]
    return closing * (len(closing) <= MOST_UNSPOKEN), opening * (len(opening) <= MOST_UNSPOKEN)


def _continues(text: str, cue: Cue, word: Cue) -> bool:
    can_be_read = word.start_ms - cue.start_ms >= SHORTEST_MS
    return (
        not (can_be_read and _ends_sentence(text[cue.first : cue.stop]))
        and not text[cue.stop : word.first].strip()  # Or a passage is left out between them.
        and word.start_ms - cue.end_ms < PAUSE_MS
        and word.end_ms - cue.start_ms <= LONGEST_MS
        and len(_lines(text[cue.first : word.stop])) <= LINES
    )


def _ends_sentence(text: str) -> bool:
    last = text.split()[-1]
    return _SENTENCE_END.search(last) is not None and not _ABBREVIATION.fullmatch(last)


def _lines(text: str) -> list[str]:
    spaced = " ".join(text.split())
    return textwrap.wrap(spaced, LINE_WIDTH, break_long_words=False, break_on_hyphens=False)


def _escaped(line: str, name: str) -> str:
    line = line.replace("\\", "\\" + _WORD_JOINER)
    if name == "vtt":
        return html.escape(line, quote=False)
    if name == "srt":  # It has no escapes, but players read tags, and times around an arrow.
        return re.sub(r"<(?=\S)|\{(?=\\|\w:)|--(?=>)", rf"\g<0>{_WORD_JOINER}", line)
    return line.replace("{", r"\{")
