"""The back-off rule, on a model's tables."""

import functools

import numpy as np
from jax.typing import ArrayLike

from jax_miops.ops.ctc_beam import hashing
from jax_miops.ops.ctc_beam.tables import NO_WORD, UNKNOWN, ModelOptions

Context = tuple[int, ...]  # The ids of the last `order - 1` words, the latest first.


class Ngrams:
    def __init__(
        self, words: ArrayLike, unigrams: ArrayLike, ngrams: ArrayLike, options: ModelOptions
    ) -> None:
        self.words, self.ngrams, self.options = np.asarray(words), np.asarray(ngrams), options
        self.unigrams = np.asarray(unigrams).view(np.float32).reshape(-1, 2)
        self.start = self.after((NO_WORD,) * options.order, options.begin)

    def id_of(self, word_key: int) -> int:
        found = hashing.find(self.words, word_key)
        return found[1] if found else UNKNOWN

    def after(self, context: Context, word: int) -> Context:
        return (word, *context)[: self.options.order - 1]

    def score(self, context: Context, word: int) -> float:
        found = self._weights((word, *context))
        if found is not None:
            return found[0]
        _, back_off = self._weights(context) or (0, 0)
        return back_off + self.score(context[:-1], word)

    def score_of_end(self, context: Context) -> float:
        return 0.0 if self.options.end == NO_WORD else self.score(context, self.options.end)

    def context_key(self, context: Context) -> int:
        """The key of as many of its latest words as make an n-gram."""
        while len(context) > 1 and self._weights(context) is None:
            context = context[:-1]
        return key_of(context)

    def _weights(self, latest_first: Context) -> tuple[float, float] | None:
        key = key_of(latest_first)
        if len(latest_first) == 1:
            return (
                None if key == NO_WORD else (self.unigrams.item(key, 0), self.unigrams.item(key, 1))
            )
        found = hashing.find(self.ngrams, key)
        return found and (hashing.as_float(found[0]), hashing.as_float(found[1]))


def key_of(latest_first: Context) -> int:
    return functools.reduce(hashing.with_earlier_word, latest_first) if latest_first else 0
