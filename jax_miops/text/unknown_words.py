"""Fits the model of unknown words that src/language_model/unknown_words.h describes."""

import math
from collections.abc import Sequence

import numpy as np

from jax_miops.ops.ctc_beam.tables import LETTERS

# The trigram tells the commonest letters apart. The rest share a class, and have a unigram in it.
_EDGE, _RARE, _FIRST_COMMON = 0, 1, 2
# A trigram of letters needs no more words than this, so larger models load no slower.
_MOST_WORDS = 10_000
# A word that a phrase holds and the model lacks is taken for a rare word of any language.
PHRASE_WORD_SCORE = -13.0
# Unknown words are often names or numbers, which are not spelt as the model's own words are.
_UNIFORM_SHARE = 0.5
# Scores are multiples of this, so that float32 sums them exactly, in any order.
_STEP = 1 / 256


def log_unknown_rate(words: int) -> float:
    """The share of running words that a lexicon of this size lacks. It falls as in Heaps's law."""
    return _rounded(np.log(min(0.5, 2 * max(words, 1) ** -0.9))).item()


def sample_of(words: bytes) -> str:
    """Evenly spaced words of a list in which a NUL follows each."""
    stops = np.flatnonzero(np.frombuffer(words, np.uint8) == 0) + 1
    bounds = np.stack([np.append(0, stops[:-1]), stops], 1)[:: 1 + len(stops) // _MOST_WORDS]
    return b"".join(words[a:b] for a, b in bounds.tolist()).decode(errors="surrogatepass")


class LetterModel:
    """A Witten-Bell trigram of the letters in some words."""

    def __init__(self, words: Sequence[str], alphabet_size: int) -> None:
        codes = _code_points("\0\0" + "".join(f"{word}\0\0" for word in words))
        seen, counts = np.unique(codes[codes != 0], return_counts=True)
        by_count = np.argsort(-counts, kind="stable")
        common, rare = np.split(by_count, [LETTERS - _FIRST_COMMON])

        # Both by code point.
        self._classes = np.full(0x110000, _RARE, np.uint8)
        self._classes[0] = _EDGE
        self._classes[seen[common]] = _FIRST_COMMON + np.arange(len(common))
        rare_total = counts[rare].sum() + max(alphabet_size - len(common), len(rare), 1)
        self._scores_in_class = np.full(0x110000, -math.log(rare_total), np.float32)
        self._scores_in_class[seen[common]] = 0
        self._scores_in_class[seen[rare]] += np.log(counts[rare] + 1)

        uniform = 1 / (_FIRST_COMMON + len(common))
        fitted = _witten_bell(self._classes[codes], uniform)
        self.trigrams = _rounded(np.log((1 - _UNIFORM_SHARE) * fitted + _UNIFORM_SHARE * uniform))

    def describe(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of each piece: its first two letters, its last two, and its score by itself."""
        lengths = np.array([len(text) for text in texts])
        starts = np.cumsum(lengths) - lengths
        codes = _code_points("".join(texts).replace("\0", "\uffff") + "\0\0")
        letters = self._classes[codes].astype(np.int32)
        first = letters[starts] * LETTERS + letters[starts + 1] * (lengths > 1)
        last = letters[starts + lengths - 2] * LETTERS + letters[starts + lengths - 1]

        owners = np.repeat(np.arange(len(texts)), lengths)
        places = np.arange(len(owners))
        in_context = self.trigrams[letters[places - 2], letters[places - 1], letters[places]]
        scores = _rounded(self._scores_in_class[codes[places]])
        scores += np.where(places - starts[owners] >= 2, in_context, 0)
        return first, last, np.bincount(owners, scores, len(texts))


def _witten_bell(letters: np.ndarray, uniform: float) -> np.ndarray:
    """P(c | a b), where each order takes from the one below in proportion to its distinct c."""
    a, b, c = letters[:-2].astype(np.int32), letters[1:-1].astype(np.int32), letters[2:]
    is_in_word = (b != _EDGE) | (c != _EDGE)
    flat = np.bincount(((a * LETTERS + b) * LETTERS + c)[is_in_word], minlength=LETTERS**3)
    counts = flat.reshape(LETTERS, LETTERS, LETTERS)
    probabilities = np.full(LETTERS, uniform)
    for of_order in (counts.sum((0, 1)), counts.sum(0), counts):
        distinct = np.count_nonzero(of_order, -1, keepdims=True).clip(min=1)
        total = of_order.sum(-1, keepdims=True)
        probabilities = (of_order + distinct * probabilities) / (total + distinct)
    return probabilities


def _code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)


def _rounded(scores: np.ndarray | np.floating) -> np.ndarray:
    return np.asarray(np.round(scores / _STEP) * _STEP, np.float32)
