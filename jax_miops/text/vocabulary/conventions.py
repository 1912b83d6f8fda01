"""How models name their tokens: which is the blank, what parts words, and what each one writes."""

import re
import unicodedata
from collections.abc import Collection, Sequence

from jax_miops.text import words

SENTENCEPIECE, BYTE_LEVEL, WORDPIECE = "▁", "Ġ", "##"

_MARKER = re.compile(r"<\S+>|\[\S+\]")
_BYTE = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_BLANK = re.compile(r"[<\[]\|?(ctc[_-]?)?(blank|blk|eps|epsilon)\|?[>\]]", re.IGNORECASE)
_PADDING = re.compile(r"[<\[]\|?pad(ding)?\|?[>\]]", re.IGNORECASE)
_UNKNOWN = re.compile(r"[<\[]\|?unk(nown)?\|?[>\]]", re.IGNORECASE)
_BARE_BLANKS = ("", "_", "blank")

# Byte-level pieces write a visible byte as its Latin-1 character, and number the rest from U+0100.
_VISIBLE = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
_BYTE_OF = {chr(byte): byte for byte in _VISIBLE} | {
    chr(256 + i): byte for i, byte in enumerate(sorted(set(range(256)) - set(_VISIBLE)))
}


def is_byte(token: str) -> bool:
    return _BYTE.fullmatch(token) is not None


def looks_like_marker(token: str) -> bool:
    return _MARKER.fullmatch(token) is not None and not is_byte(token)


def named_blank(tokens: Sequence[str]) -> int | None:
    """The class of the first token that is named as a blank, or else as padding."""
    for name in _BLANK, _PADDING:
        for label, token in enumerate(tokens):
            if name.fullmatch(token):
                return label
    return None


def is_named_blank(token: str) -> bool:
    return _BLANK.fullmatch(token) is not None


def may_be_blank(token: str) -> bool:
    """Unless it is plainly text, or the unknown token."""
    has_job = token == "<space>" or _UNKNOWN.fullmatch(token) is not None
    return token in _BARE_BLANKS or (looks_like_marker(token) and not has_job)


def find_blank(tokens: Sequence[str]) -> int:
    """Class 0 comes first, as fairseq's blank is `<s>` although it has a `<pad>`."""
    return 0 if may_be_blank(tokens[0]) else named_blank(tokens) or 0


def find_delimiter(tokens: Collection[str]) -> str:
    """Pieces come first, since a large set of them also holds a bar or a space as text."""
    plain = {token for token in tokens if not looks_like_marker(token)}
    pieces = [token for token in plain if len(token) > 1]
    if any(piece.startswith(SENTENCEPIECE) for piece in pieces):
        return SENTENCEPIECE
    # "Ġ" alone is also a letter of Maltese.
    if any(piece.startswith(BYTE_LEVEL) for piece in pieces) or plain.issuperset(_BYTE_OF):
        return BYTE_LEVEL
    if any(piece.startswith(WORDPIECE) and piece.strip("#") for piece in pieces):
        return WORDPIECE
    if "<space>" in tokens:
        return "<space>"
    return next((each for each in (" ", "|", SENTENCEPIECE) if each in "".join(plain)), "")


def holds(token: str, delimiter: str) -> bool:
    """Whether the token has the delimiter, other than as part of a marker's name."""
    return token == delimiter or (delimiter in token and not _is_whole_marker(token, delimiter))


def text_of(token: str, delimiter: str | None, is_special: bool) -> str:
    """What a token adds to a text. Bytes that make no whole character become lone surrogates."""
    if token == delimiter and delimiter not in ("", WORDPIECE):
        return " "
    if byte := _BYTE.fullmatch(token):
        return _single_spaced(bytes.fromhex(byte[1]).decode(errors="surrogateescape"))
    if delimiter is None:
        text = f"{token} "
    elif delimiter == WORDPIECE:
        text = _text_of_wordpiece(token)
    elif is_special or delimiter == "" or _is_whole_marker(token, delimiter):
        text = token
    elif delimiter == BYTE_LEVEL and all(character in _BYTE_OF for character in token):
        text = bytes(_BYTE_OF[character] for character in token).decode(errors="surrogateescape")
    else:
        text = token.replace(delimiter, " ")
    return _single_spaced(text)


def joined(text: str) -> str:
    """Joins the lone bytes of tokens' texts into characters."""
    return text.encode(errors="surrogateescape").decode(errors="replace")


def _is_whole_marker(token: str, delimiter: str) -> bool:
    """`<|end|>` keeps its bars, but `<</w>` is a bracket and a delimiter."""
    return looks_like_marker(token) and not token.endswith(delimiter)


def _text_of_wordpiece(token: str) -> str:
    if token.startswith(WORDPIECE) and token != WORDPIECE:
        return token.removeprefix(WORDPIECE)
    if not token:
        return token
    # Chinese and Japanese have no spaces, though WordPiece starts a word at each character.
    is_wide_mark = words.is_mark(token[0]) and unicodedata.east_asian_width(token[0]) in ("W", "F")
    return token if words.is_han_or_kana(token[0]) or is_wide_mark else f" {token}"


def _single_spaced(text: str) -> str:
    return re.sub(r"\s+", " ", text)
