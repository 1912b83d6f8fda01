"""What a word is, and when two spellings are the same word. It knows nothing of a model."""

import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence

DOTLESS_I, DOTTED_CAPITAL_I = "\u0131", "\u0130"
# An alphabet with more letters than this, in one case, serves many languages and is not Turkish.
MAX_TURKISH_LETTERS = 100

# Besides currencies. Unicode files some of these as punctuation, and "|" or "~" as mathematics.
_SPOKEN_SYMBOLS = frozenset("&%‰@#§°+=±÷√∞≈≠≤≥\u00d7\u2212")
# How Unicode's names begin.
_HAN_AND_KANA = (
    "CJK",
    "IDEOGRAPHIC",
    "HIRAGANA",
    "KATAKANA",
    "HALFWIDTH KATAKANA",
    "COMBINING KATAKANA",
)
_UNSPACED = (*_HAN_AND_KANA, "THAI", "LAO", "KHMER", "MYANMAR")
# What joins the character before it but is no accent: the two joiners, Thai's and Lao's "am",
# half-width kana's voicing, the later letters of a Hangul syllable, and skin tones.
_JOINED = re.compile(
    "[\u200c\u200d\u0e33\u0eb3\uff9e\uff9f\u1160-\u11ff\ud7b0-\ud7ff\U0001f3fb-\U0001f3ff]"
)
_LONE_BYTE = re.compile("[\udc80-\udcff]")


def is_spoken_symbol(character: str) -> bool:
    """Whether people say it aloud, as they do `&`, `%` and `$`."""
    plain = unicodedata.normalize("NFKC", character)
    return plain in _SPOKEN_SYMBOLS or unicodedata.category(character) == "Sc"


def is_mark(character: str) -> bool:
    """Whether it is punctuation that is invisible at a word's ends."""
    return unicodedata.category(character)[0] == "P" and not is_spoken_symbol(character)


def is_unspaced(character: str) -> bool:
    """Whether it is a letter or vowel sign of a script that puts no spaces between words."""
    return _is_letter_of(_UNSPACED, character)


def is_han_or_kana(character: str) -> bool:
    return _is_letter_of(_HAN_AND_KANA, character)


def is_combining(character: str) -> bool:
    """Whether it joins the character before it, so that no word ends between the two."""
    return unicodedata.category(character)[0] == "M" or _JOINED.match(character) is not None


def parts_words(character: str) -> bool:
    """Whether it reads as a space: a dash, a slash, an ellipsis or a zero-width space."""
    return unicodedata.category(character) == "Pd" or character in "/\u2026\u200b"


def clusters(text: str) -> list[str]:
    """Each character, with those that combine with it."""
    if text.isascii():
        return list(text)
    starts = [i for i, character in enumerate(text) if i == 0 or not is_combining(character)]
    return [text[start:stop] for start, stop in itertools.pairwise([*starts, len(text)])]


def bounds(text: str, *, cuts_han: bool = True) -> Iterator[tuple[int, int]]:
    """The start and stop of each word that gets times of its own.

    White space parts words, and each Han or kana character is one. A mark stays with the word
    before it, or with the next if it opens a quotation or a bracket.
    """
    for run in re.finditer(r"\S+", text):
        start = run.start()
        if cuts_han and not run[0].isascii():
            for cut in _cuts(run[0]):
                yield start, run.start() + cut
                start = run.start() + cut
        yield start, run.end()


def split(text: str, alphabet: "Alphabet") -> list[str]:
    """The words of a text, in the form in which word errors are counted."""
    found = []
    for run in alphabet.caseless(text.replace("\u2019", "'")).split():
        if run in alphabet.markers:
            found.append(run)
            continue
        spaced = "".join(" " if parts_words(character) else character for character in run)
        found += [strip_marks(spaced[start:stop]) for start, stop in bounds(spaced)]
    return [word for word in found if word]


def strip_marks(word: str) -> str:
    return word.strip("".join(filter(is_mark, set(word))))


class Alphabet:
    """Brings texts to the case and the Unicode form in which a vocabulary's tokens are compared.

    In `normal` and `caseless`, the form of a word is the forms of its tokens joined, once any
    bytes have made their characters. Markers, NUL and lone surrogates stay as they are.

    Args:
      texts: What each token adds to a text. A byte that is no whole character is a lone surrogate.
      markers: Those that are not made of letters, such as `<unk>`.
      spare: The texts of tokens such as `<0x41>`, which tell the case only if no others do.
    """

    def __init__(
        self, texts: Iterable[str], markers: frozenset[str] = frozenset(), spare: Sequence[str] = ()
    ) -> None:
        tokens = {text.strip() for text in texts} - markers - {""}
        self.markers = markers
        self.characters = frozenset("".join([*tokens, *spare])) - {" "}
        self.has_bytes = any(map(_LONE_BYTE.match, self.characters))

        # Only single letters tell the case: a model in capitals may have a token "sil".
        letters = set(filter(_has_other_case, tokens)) or set(filter(_has_other_case, spare))
        has_upper, has_lower = any(map(str.isupper, letters)), any(map(str.islower, letters))
        self.has_both_cases = has_upper and has_lower
        self._has_one_case = has_upper != has_lower
        self._is_upper = has_upper and not has_lower
        self._is_turkish = (
            (has_upper or has_lower)
            and (DOTLESS_I in letters or not has_lower)
            and (DOTTED_CAPITAL_I in letters or not has_upper)
            and len(set(map(str.lower, letters))) <= MAX_TURKISH_LETTERS
        )

        # Folding would make "ss" of "ß", which this vocabulary tells apart.
        unfolded = {each for each in self.characters if _folds_to_several(each)}
        if self.has_bytes:  # Nor can what is spelt in bytes be folded.
            unfolded |= {"ß", "ς"} - self.characters
        self._has_sharp_s = "ß" in unfolded
        self._kept = markers | unfolded - {"ẞ"}
        self._kept_starts = {each[0] for each in self._kept}
        self._kept_pattern = _any_of(self._kept)
        self._late_accents, self._misplaced_accents = _accent_order(tokens)

    def normal(self, text: str) -> str:
        """Decomposed, and in the vocabulary's case if it has only one."""
        return self._outside_kept(text, self._folded if self._has_one_case else self._in_form)

    def caseless(self, text: str) -> str:
        """As `normal`, and in lower case if the vocabulary has both."""
        if self.has_both_cases:
            return self._outside_kept(text, self._folded)
        return self.normal(text)

    def in_case(self, text: str) -> str:
        """As it is written in the vocabulary's case, if that has only one: with a final sigma."""
        return self._outside_kept(text, self._recased) if self._has_one_case else text

    def in_form(self, text: str) -> str:
        """As `normal`, with its case left alone."""
        return self._outside_kept(text, self._in_form)

    def _outside_kept(self, text: str, change: Callable[[str], str]) -> str:
        if self._has_sharp_s and change == self._folded:
            text = text.replace("ẞ", "ß")
        if not any(start in text for start in self._kept_starts):
            return change(text)
        parts = self._kept_pattern.split(text)
        parts[::2] = map(change, parts[::2])
        return "".join(parts)

    def _recased(self, text: str) -> str:
        if self._is_turkish:
            text = unicodedata.normalize("NFC", text)  # Or the "I" within "Î" would lose its dot.
            if self._is_upper:
                text = text.replace("i", DOTTED_CAPITAL_I)
            else:
                text = text.replace(DOTTED_CAPITAL_I, "i").replace("I", DOTLESS_I)
        return text.upper() if self._is_upper else text.lower()

    def _folded(self, text: str) -> str:
        text = self._recased(text)
        # A sigma's lower case depends on its place in the word, which a token does not know.
        return self._in_form(text if self._is_upper or text.isascii() else text.casefold())

    def _in_form(self, text: str) -> str:
        if text.isascii():
            return text
        if "\u2019" in self.characters:  # A model that has both apostrophes may write either.
            text = text.replace("\u2019", "'")
        text = unicodedata.normalize("NFD", text)
        if self._misplaced_accents is None:
            return text
        is_late = self._late_accents.__contains__
        return self._misplaced_accents.sub(lambda run: "".join(sorted(run[0], key=is_late)), text)


def _is_letter_of(scripts: tuple[str, ...], character: str) -> bool:
    category = unicodedata.category(character)
    is_letter = category[0] in "LM" or category == "Nl"
    return is_letter and unicodedata.name(character, "").startswith(scripts)


def _cuts(run: str) -> Iterator[int]:
    """The places, in a text with no spaces, where a Han or kana character meets another word."""
    previous = ""  # The last character that is neither a mark nor combining.
    opening = None  # The first opening mark since then.
    for i, character in enumerate(run):
        if is_mark(character):
            if opening is None and unicodedata.category(character) in ("Ps", "Pi"):
                opening = i
        elif not is_combining(character):
            if previous and (is_han_or_kana(previous) or is_han_or_kana(character)):
                yield i if opening is None else opening
            previous, opening = character, None


def _has_other_case(token: str) -> bool:
    """Whether it is one letter that shows its case. "ß" is also written among capitals."""
    return len(token) == 1 and token.swapcase() != token and not _folds_to_several(token)


def _folds_to_several(character: str) -> bool:
    decomposed = unicodedata.normalize("NFD", character)
    return len(decomposed.casefold()) > len(decomposed)


def _any_of(texts: Iterable[str]) -> re.Pattern[str]:
    """Splits a text so that these are its odd parts."""
    choices = "|".join(map(re.escape, sorted(texts, key=len, reverse=True)))
    return re.compile(f"({choices or '(?!)'})")


def _accent_order(tokens: set[str]) -> tuple[frozenset[str], re.Pattern[str] | None]:
    """The accents that start tokens, and a pattern for where Unicode puts one before another kind.

    Unicode decomposes "ậ" with the dot first. The tokens "â" and a dot give it with the dot last.
    """
    late = frozenset(token[0] for token in tokens if unicodedata.combining(token[0]))
    decomposed = unicodedata.normalize("NFD", "".join(set("".join(tokens))))
    early = set(filter(unicodedata.combining, decomposed)) - late
    if not late or not early:
        return late, None
    return late, re.compile(f"[{''.join(late)}]+[{''.join(early)}][{''.join(late | early)}]*")
