"""Finds what a transcript holds for its reader: time stamps, speakers' names and bracketed notes.

These are left out of the alignment, so that they take no speech from the words beside them. But
"Warning:" looks like a name, so one is placed afterwards if the model emitted exactly its letters.
"""

import re
from collections.abc import Iterator

from jax_miops.text import words

# A longer run of Han or kana before a colon is a clause.
MAX_HAN_NAME = 4

_TIME = r"\d{1,3}(?::\d\d){1,2}(?:[.,]\d{1,3})?"
_BRACKETED = re.compile(rf"\[[^\[\]\n]{{1,60}}\]|[(<]{_TIME}(?: ?[-\u2013] ?{_TIME})?[)>]")
# A subtitle's times, and the number above them.
_CUE = re.compile(rf"(?:^\d+\s*\n)?{_TIME} *--> *{_TIME}", re.MULTILINE)
# As subtitles set words in italics, bold or colour.
_MARKUP = re.compile(r"</?(?:[biu]|font(?: [^<>\n]{1,60})?)>", re.IGNORECASE)
# A line's first word, or the last after a name, as in "Ann Lee  0:49".
_BARE_TIME = re.compile(
    rf"^[ \t]*(?:{_TIME}(?=\s|$)|(?P<name>(?:\w[\w.'-]* +){{1,3}}){_TIME}(?=[ \t\r]*$))",
    re.MULTILINE,
)
_NAME_WORD = r"(?:(?:Dr|Mr|Mrs|Ms|Prof|\w)\.|[^\W_][\w'\u2019-]{0,24})"
# It starts a line or a sentence, perhaps after a time stamp or the mark of a new speaker.
_NAME = re.compile(
    rf"(?:^|(?<=[.?!\])>\u3002]))[ \t]*(?:{_TIME} +|- +)?"
    rf"(?P<name>{_NAME_WORD}(?: {_NAME_WORD}){{0,2}})(?: ?[(\[]{_TIME}[)\]])?(?::(?=\s|$)|\uff1a)",
    re.MULTILINE | re.IGNORECASE,
)


def find_annotations(text: str) -> Iterator[tuple[int, int]]:
    """The start and stop of each. Where two overlap, the later one holds."""
    for found in _NAME.finditer(text):
        if _is_name(found["name"]):
            yield found.span()
            yield found.span("name")
    for pattern in _BRACKETED, _CUE, _MARKUP:
        yield from (found.span() for found in pattern.finditer(text))
    # "10:30" can also be said, and wrapping can put it first. Stamps come in series, or alone.
    times = [
        found for found in _BARE_TIME.finditer(text) if not found["name"] or _is_name(found["name"])
    ]
    for found in times:
        is_whole_line = text[found.end() : found.end() + 1] in "\r\n" and not found["name"]
        if len(times) > 1 or is_whole_line or found[0].count(":") > 1:
            yield found.span()


def _is_name(text: str) -> bool:
    if not text[0].isalpha() or sum(map(words.is_unspaced, text)) > MAX_HAN_NAME:
        return False
    return not any(word[0].islower() for word in text.split())
