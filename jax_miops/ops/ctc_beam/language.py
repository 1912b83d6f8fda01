"""The reference's scores of a model and phrases. src/language_model/scorer.h explains them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jax_miops.ops.ctc_beam import hashing, tables
from jax_miops.ops.ctc_beam.arguments import Options
from jax_miops.ops.ctc_beam.ngrams import Ngrams
from jax_miops.ops.ctc_beam.state import Language


class Weights(NamedTuple):
    lm: float
    word_bonus: float
    unknown_score: float
    threshold: float

    def are_valid(self) -> bool:
        are_finite = math.isfinite(self.lm) and math.isfinite(self.word_bonus)
        return are_finite and self.unknown_score < math.inf and self.threshold >= 0


class Scorer:
    def __init__(self, arrays: Sequence[np.ndarray], options: Options, weights: Weights) -> None:
        self.weights = weights if options.model else weights._replace(word_bonus=0.0)
        self.pieces = arrays[0].view(tables.PIECE).tolist() if arrays else None
        self.model = options.model and Ngrams(arrays[1], arrays[2], arrays[3], options.model)
        self.counts_tokens = options.model is not None and options.model.counts_tokens
        self.word_model = None if self.counts_tokens else self.model
        self.matches = arrays[-1] if options.has_phrases else None

    def start(self) -> Language:
        return Language(context=self.model.start if self.model else ())

    def append(self, language: Language, label: int) -> Language:
        if self.pieces is None:
            return language
        key, factor, following, token_id = self.pieces[label]
        if self.model and self.counts_tokens:
            language = self._count(self.model, language, token_id)
        language = self._spell(language, key, factor)
        while following:
            key, factor, following, _ = self.pieces[following]
            language = self._spell(self._close_word(language), key, factor)
        return language

    def end(self, language: Language) -> Language:
        language = self._close_word(language)
        of_end = self.model.score_of_end(language.context) if self.model else 0
        return language._replace(lm_score=language.lm_score + of_end, credit=0.0)

    def total(self, language: Language) -> float:
        words = language.counted + (self.word_model is not None and language.word != 0)
        of_model = self.weights.lm and self.weights.lm * (language.lm_score + language.outlook)
        return of_model + self.weights.word_bonus * words + language.bonus + language.credit

    def _count(
        self, model: Ngrams, language: Language, word: int, excused: bool = False
    ) -> Language:
        penalty = self.weights.unknown_score if word == tables.UNKNOWN and not excused else 0
        return language._replace(
            lm_score=language.lm_score + (model.score(language.context, word) + penalty),
            context=model.after(language.context, word),
            counted=language.counted + 1,
        )

    def _spell(self, language: Language, key: int, factor: int) -> Language:
        if key == 0:
            return language
        word = (language.word * factor + key) % 2**64
        in_phrases = self._in_phrases(hashing.followed_by(0, word))
        credit, flags = in_phrases or (0, 0)
        credit_in_match, _ = self._in_phrases(hashing.followed_by(language.match, word)) or (0, 0)
        language = language._replace(
            word=word,
            credit=max(hashing.as_float(credit), hashing.as_float(credit_in_match)),
            is_phrase_word=bool(flags & tables.IS_PHRASE_WORD),
        )
        model = self.word_model
        if model is None:
            return language._replace(outlook=0.0, word_id=tables.UNKNOWN)
        known = hashing.find(model.words, word)
        outlooks = [
            np.float32(float(model.unigrams[tables.UNKNOWN, 0]) + self.weights.unknown_score)
        ]
        if known:
            outlooks.append(np.float32(hashing.as_float(known[0])))
        if in_phrases:
            outlooks.append(model.unigrams[model.options.stand_in, 0])
        return language._replace(outlook=float(max(outlooks)), word_id=model.id_of(word))

    def _close_word(self, language: Language) -> Language:
        if language.word == 0:
            return language
        if self.word_model:
            excused = language.word_id == tables.UNKNOWN and language.is_phrase_word
            word_id = self.word_model.options.stand_in if excused else language.word_id
            language = self._count(self.word_model, language, word_id, excused)
        match = self._match_after(language.match, language.word)
        bonus, credit = self._in_phrases(match + tables.REWARDS_OFFSET) or (0, 0)
        return language._replace(
            bonus=language.bonus + hashing.as_float(bonus),
            text=hashing.followed_by(language.text, language.word),
            match=match,
            word=0,
            outlook=0.0,
            credit=hashing.as_float(credit),
        )

    def _match_after(self, match: int, word: int) -> int:
        longer = hashing.followed_by(match, word)
        _, flags = self._in_phrases(longer) or (0, 0)
        if flags & tables.EXTENDS_MATCH:
            return longer
        if match == 0:
            return 0
        low, high = self._in_phrases(match + tables.SHORTER_OFFSET) or (0, 0)
        return self._match_after(low | high << 32, word)

    def _in_phrases(self, key: int) -> tuple[int, int] | None:
        return None if self.matches is None else hashing.find(self.matches, key)
