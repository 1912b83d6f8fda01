"""A hypothesis, and its form in a search's state. src/ctc_beam/beam.h describes each field."""

import struct
from typing import NamedTuple

import numpy as np

from jax_miops.ops.ctc_beam.ngrams import Context
from jax_miops.ops.ctc_beam.tables import MAX_ORDER, NO_WORD

_LAYOUT = struct.Struct(f"3d 2Q 2i 8x 2d 2Q {4 * (MAX_ORDER - 1)}s I Q I 2f I")
HYPOTHESIS_WORDS = _LAYOUT.size // 4


class Language(NamedTuple):
    lm_score: float = 0.0
    bonus: float = 0.0
    text: int = 0
    match: int = 0
    context: Context = ()
    counted: int = 0
    word: int = 0
    word_id: int = 0
    outlook: float = 0.0
    credit: float = 0.0
    is_phrase_word: bool = False


class Hypothesis(NamedTuple):
    total: float
    in_blank: float = 0.0
    in_label: float = 0.0
    key: int = 0
    parent_key: int = 0
    last: int = 0
    length: int = 0
    language: Language = Language()
    labels: tuple[int, ...] = ()  # The first `max_labels`.

    @classmethod
    def read(cls, words: np.ndarray, order: int) -> "Hypothesis":
        values = _LAYOUT.unpack(words[:HYPOTHESIS_WORDS].tobytes())
        own, language = values[:7], Language._make(values[7:])
        context = np.frombuffer(values[11], np.uint32)[: max(order - 1, 0)]
        labels = words[HYPOTHESIS_WORDS:][: own[-1]]
        language = language._replace(context=tuple(context.tolist()))
        return cls._make([*own, language, tuple(labels.tolist())])

    def write(self, words: np.ndarray) -> None:
        context = np.full(MAX_ORDER - 1, NO_WORD, np.uint32)
        context[: len(self.language.context)] = self.language.context
        language = self.language._asdict() | {"context": context.tobytes()}
        packed = _LAYOUT.pack(*self[:7], *language.values())
        words[:HYPOTHESIS_WORDS] = np.frombuffer(packed, np.int32)
        words[HYPOTHESIS_WORDS:] = -1
        words[HYPOTHESIS_WORDS:][: len(self.labels)] = self.labels
