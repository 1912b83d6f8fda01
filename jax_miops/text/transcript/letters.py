"""What is compared between a transcript and a model's output.

Models and people disagree on spaces, case, accents and punctuation, so those are left out.
An apostrophe stays, as models spell words with it.
"""

import functools
import re

from jax_miops.text import words
from jax_miops.text.vocabulary import Vocabulary

_ACCENT = re.compile("[\u0300-\u036f]")


def letters_of(text: str, vocabulary: Vocabulary) -> str:
    """If any tokens are bytes, each letter here is a byte, so that no letter spans two tokens."""
    text = text.replace(" ", "")
    if text not in vocabulary.markers:
        text = "".join(each for each in text if each == "'" or not words.is_mark(each))
    # A Hangul syllable then counts alike, however it is split into tokens.
    text = vocabulary.alphabet.caseless(text)
    text = _ACCENT.sub("", text) or text
    if vocabulary.alphabet.has_bytes:
        return text.encode(errors="surrogateescape").decode("latin-1")
    return text


@functools.lru_cache(maxsize=4)
def letters_of_tokens(vocabulary: Vocabulary) -> tuple[str, ...]:
    return tuple(letters_of(text, vocabulary) for text in vocabulary.texts)
