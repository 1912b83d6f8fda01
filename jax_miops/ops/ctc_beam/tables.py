"""What the search reads of a vocabulary, a language model and phrases.

`jax_miops.text` builds these. Every table is a flat array of uint32, and every score a natural log
in float32. The headers in src/language_model describe the same layouts.
"""

import dataclasses
from typing import NamedTuple, Protocol

import jax
import numpy as np

LAYOUT = 3  # Tells the kernels which tables and states they are given.

MAX_ORDER = 10
UNKNOWN = 0  # The id of `<unk>`.
NO_WORD = 2**32 - 1

# pieces.h
MAX_PIECES, MAX_CUTS = 1024, 4  # Of a token.
BEFORE_SPACE, MARK, UNSPACED, COMBINING, INCOMPLETE, CONTINUATION_BYTE = 1, 2, 4, 8, 16, 32


class Piece(NamedTuple):
    caseless_key: int
    caseless_factor: int
    next: int
    id: int
    cased_key: int
    cased_factor: int
    node: int
    flags: int
    cuts: int
    first_letters: int
    last_letters: int
    inner_score: float


PIECE = np.dtype(list(zip(Piece._fields, "QQIIQQIHHHHf", strict=True)))

# unknown_words.h
LETTER_BITS = 5
LETTERS = 2**LETTER_BITS

# phrases.h
MAX_PHRASE_WORDS = 64
REWARDS_OFFSET, SHORTER_OFFSET = 1, 2
EXTENDS_MATCH, IS_PHRASE_WORD, COMPLETES_BAN = 1, 2, 2**31


class Tokens(Protocol):
    """A `Vocabulary`."""

    @property
    def blank(self) -> int: ...

    def __len__(self) -> int: ...


class ModelOptions(NamedTuple):
    order: int
    counts_tokens: bool  # Whether each label is one of its words.
    begin: int  # The id of `<s>`. If there is none, NO_WORD, which no n-gram holds.
    end: int  # The id of `</s>`, or NO_WORD.
    stand_in: int  # The id of the likelier of `<unk>` and the rarest word.
    ignores_case: bool  # Whether it has one case, and the vocabulary both.
    cuts: int  # The most places in one token where the search tries to end a word.
    log_unknown_rate: float
    phrase_word_score: float  # The least that an unknown word gets if a phrase holds it.


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ModelTables:
    spellings: jax.Array  # Pieces.
    # A hash table from the key of a word, or of a word's first characters, to the best unigram
    # score among the words that start so, and the word's id, or UNKNOWN if it is not a whole word.
    words: jax.Array
    unigrams: jax.Array  # For each id, a score and a back-off weight.
    ngrams: jax.Array  # A hash table from the key of a longer n-gram to the same two.
    letter_trigrams: jax.Array
    vocabulary: Tokens = dataclasses.field(metadata={"static": True})
    options: ModelOptions = dataclasses.field(metadata={"static": True})


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class PhraseTables:
    spellings: jax.Array
    matches: jax.Array  # Of the phrases that match any case.
    class_bonuses: jax.Array  # The highest bonus of a phrase that each class can help to spell.
    cased_matches: jax.Array | None
    largest_bonus: jax.Array  # In magnitude, as one float32.
    vocabulary: Tokens = dataclasses.field(metadata={"static": True})
