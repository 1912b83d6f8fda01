"""A hypothesis, and its form in a search's state.

src/ctc_beam/beam.h and src/language_model/text_state.h describe each field.
"""

import dataclasses
import math
import struct
from typing import NamedTuple

import numpy as np

from jax_miops.ops.ctc_beam.ngrams import Context
from jax_miops.ops.ctc_beam.tables import MAX_ORDER, NO_WORD

_LAYOUT = struct.Struct(f"3d 2Q 3i I  2d Q {4 * (MAX_ORDER - 1)}s I 3Q  Q I 2f 2H 2Q f I 2Q I f")
_LENGTH_WORD = 11
_OWN_FIELDS = 9  # Those before the text's.
HYPOTHESIS_WORDS = _LAYOUT.size // 4

STARTS_PHRASE_WORD, WHOLE_PHRASE_WORD, ONLY_UNKNOWN, BANNED, AFTER_UNSPACED = 1, 2, 4, 8, 16
NOT_IN_PHRASES = 2**64 - 1


@dataclasses.dataclass
class TextState:
    lm_score: float = 0.0
    bonus: float = 0.0
    closed_text: int = 0
    context: Context = ()
    counted: int = 0
    caseless_match: int = 0
    cased_match: int = 0
    context_key: int = 0

    open_text: int = 0
    id: int = 0
    look_ahead: float = 0.0
    partial_bonus: float = 0.0
    flags: int = 0
    last_letters: int = 0
    key: int = 0
    leading_marks: int = 0
    letters_score: float = 0.0
    trie_node: int = 0
    caseless_key: int = 0
    cased_key: int = 0
    trailing_marks: int = 0
    next_partial_bonus: float = 0.0  # Only the kernels need it.

    def set(self, flag: int, value: object) -> None:
        self.flags = self.flags | flag if value else self.flags & ~flag


class Hypothesis(NamedTuple):
    total: float
    in_blank: float = 0.0
    in_label: float = 0.0
    key: int = 0
    parent_key: int = 0
    last: int = 0
    length: int = 0
    words_in_state: int = HYPOTHESIS_WORDS  # It tells a state of another release.
    last_cuts: int = 0
    text: TextState = TextState()
    labels: tuple[int, ...] = ()  # The first `max_labels`.

    @classmethod
    def read(cls, words: np.ndarray, order: int) -> "Hypothesis":
        values = _LAYOUT.unpack(words[:HYPOTHESIS_WORDS].tobytes())
        text = TextState(*values[_OWN_FIELDS:])
        context = np.frombuffer(bytes(text.context), np.uint32)[: max(order - 1, 0)]
        text.context = tuple(context.tolist())
        self = cls._make([*values[:_OWN_FIELDS], text, ()])
        if self.length > 0 and self.words_in_state != HYPOTHESIS_WORDS:
            return cls(math.nan)
        labels = tuple(words[HYPOTHESIS_WORDS:][: self.length].tolist())
        return self._replace(labels=labels, words_in_state=HYPOTHESIS_WORDS)

    def write(self, words: np.ndarray) -> None:
        context = np.full(MAX_ORDER - 1, NO_WORD, np.uint32)
        context[: len(self.text.context)] = self.text.context
        text = vars(self.text) | {"context": context.tobytes()}
        packed = _LAYOUT.pack(*self[:_OWN_FIELDS], *text.values())
        words[:HYPOTHESIS_WORDS] = np.frombuffer(packed, np.int32)
        words[HYPOTHESIS_WORDS:] = -1
        words[HYPOTHESIS_WORDS:][: len(self.labels)] = self.labels


def after_prefix(state: np.ndarray, prefix: np.ndarray, most_labels: int) -> np.ndarray:
    """One row's state, with only the hypotheses that start with these labels.

    All but the last of the prefix leave their labels. One that still has too many is dropped.
    """
    forgotten = max(len(prefix) - 1, 0)
    totals = state[:, :2].copy().view(np.float64)[:, 0]
    agrees = (state[:, HYPOTHESIS_WORDS:][:, : len(prefix)] == prefix).all(1)
    kept = state[(totals > -np.inf) & agrees & (state[:, _LENGTH_WORD] - forgotten <= most_labels)]
    labels = kept[:, HYPOTHESIS_WORDS + forgotten :]

    after = np.empty_like(state)
    Hypothesis(-math.inf).write(after[0])
    after[1:] = after[0]
    after[: len(kept), :HYPOTHESIS_WORDS] = kept[:, :HYPOTHESIS_WORDS]
    after[: len(kept), _LENGTH_WORD] -= forgotten
    after[: len(kept), HYPOTHESIS_WORDS:][:, : labels.shape[1]] = labels
    return after
