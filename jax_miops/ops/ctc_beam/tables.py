"""What the search reads of a vocabulary, a language model and phrases.

`jax_miops.text` builds these. Every table is a flat array of uint32, and every score a natural log
in float32. The headers in src/ctc_beam read the same layouts.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import jax
import numpy as np

from jax_miops.ops.ctc_beam import hashing

MAX_ORDER = 10
MAX_PIECES = 64  # Of a token.
UNKNOWN = 0  # The id of `<unk>`.
NO_WORD = 2**32 - 1

# src/language_model/phrases.h describes these.
MAX_PHRASE_WORDS = 64
REWARDS_OFFSET, SHORTER_OFFSET = 1, 2
EXTENDS_MATCH, IS_PHRASE_WORD = 1, 2


class Tokens(Protocol):
    """A `Vocabulary`."""

    @property
    def blank(self) -> int: ...

    @property
    def texts(self) -> tuple[str, ...]: ...

    @property
    def markers(self) -> frozenset[str]: ...


class ModelOptions(NamedTuple):
    order: int
    counts_tokens: bool  # Whether each label is one of its words.
    begin: int  # The id of `<s>`. If there is none, NO_WORD, which no n-gram holds.
    end: int  # The id of `</s>`, or NO_WORD.
    stand_in: int  # The id of the likelier of `<unk>` and the rarest word.
    ignores_case: bool = False  # Whether its words are in the alphabet's `caseless` form.


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ModelTables:
    spellings: jax.Array  # See `spellings_of`.
    # A hash table from the key of a word, or of a word's first characters, to the best unigram
    # score among the words that start so, and the word's id, or UNKNOWN if it is not a whole word.
    words: jax.Array
    unigrams: jax.Array  # For each id, a score and a back-off weight.
    ngrams: jax.Array  # A hash table from the key of a longer n-gram to the same two.
    vocabulary: Tokens = dataclasses.field(metadata={"static": True})
    options: ModelOptions = dataclasses.field(metadata={"static": True})


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class PhraseTables:
    spellings: jax.Array
    matches: jax.Array  # See src/language_model/phrases.h.
    vocabulary: Tokens = dataclasses.field(metadata={"static": True})


# The spaces in a token's text cut it into pieces. The first extends the open word, and each other
# piece closes a word and opens the next.
PIECE = np.dtype(
    [
        ("key", np.uint64),
        ("factor", np.uint64),  # What a key is multiplied by to make room for this piece.
        ("next", np.uint32),  # The index of the token's next piece, or 0.
        ("word", np.uint32),  # In a model of tokens, the token's id.
    ]
)


def spelling_of(piece: str, vocabulary: Tokens) -> bytes:
    # No word has this byte, so a marker spells none.
    return b"\xff" * (piece in vocabulary.markers) + piece.encode(errors="surrogatepass")


def spellings_of(vocabulary: Tokens, token_ids: Sequence[int] | None = None) -> np.ndarray:
    """The first piece of each class, and then all the other pieces."""
    classes = len(vocabulary.texts)
    firsts: list[tuple[int, int, int, int]] = []
    others: list[tuple[int, int, int, int]] = []
    for label, text in enumerate(vocabulary.texts):
        pieces = text.split(" ")
        if len(pieces) > MAX_PIECES:
            raise ValueError(f"a token may hold at most {MAX_PIECES} words, but {text!r} has more")
        for i, piece in enumerate(pieces):
            spelling = spelling_of(piece, vocabulary)
            factor = pow(hashing.BYTE_FACTOR, len(spelling), 2**64)
            following = 0 if i == len(pieces) - 1 else classes + len(others) + (i > 0)
            word = UNKNOWN if token_ids is None else token_ids[label]
            (others if i > 0 else firsts).append(
                (hashing.word_key(spelling), factor, following, word)
            )
    return np.array(firsts + others, PIECE).view(np.uint32)
