"""The reference's scores of a model and phrases. src/language_model/scorer.h explains them."""

import copy
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jax_miops.ops.ctc_beam import hashing, state, tables
from jax_miops.ops.ctc_beam.arguments import Options
from jax_miops.ops.ctc_beam.ngrams import Ngrams, key_of
from jax_miops.ops.ctc_beam.phrases import Automaton
from jax_miops.ops.ctc_beam.state import TextState
from jax_miops.ops.ctc_beam.tables import LETTERS, UNKNOWN, Piece

RULED_OUT = -1e6
_SCORE_OF_BROKEN_CHARACTER = -20


class Weights(NamedTuple):
    lm: float
    word_bonus: float
    unknown_score: float
    threshold: float
    beam_size: int

    def are_valid(self) -> bool:
        are_finite = math.isfinite(self.lm) and math.isfinite(self.word_bonus)
        return are_finite and self.unknown_score < math.inf and self.threshold >= 0


class Scorer:
    def __init__(self, arrays: Sequence[np.ndarray], options: Options, weights: Weights) -> None:
        self.weights = weights if options.model else weights._replace(word_bonus=0.0)
        take = iter(arrays).__next__
        self.pieces = take().view(tables.PIECE) if arrays else None
        self.model = options.model and Ngrams(take(), take(), take(), options.model)
        self.trigrams = take().view(np.float32) if options.spells_unknown else None
        self.caseless = Automaton(take()) if options.has_phrases else None
        self.class_bonuses = take().view(np.float32) if options.has_phrases else None
        self.cased = Automaton(take()) if options.has_cased_phrases else None
        counts_tokens = options.model is not None and options.model.counts_tokens
        self.token_model = self.model if counts_tokens else None
        self.word_model = None if counts_tokens else self.model
        self.cuts = options.model.cuts if options.model else 0

    def start(self) -> TextState:
        context = self.model.start if self.model else ()
        return TextState(context=context, context_key=key_of(context))

    def choices_of_cuts(self, label: int) -> range:
        return range(2 ** min(self.cuts, self._piece(label).cuts) if self.cuts else 1)

    def append(self, text: TextState, label: int, cuts: int) -> TextState | None:
        """None if the token has no place for one of the cuts."""
        if self.pieces is None:
            return text
        text, listed = copy.copy(text), self._piece(label)
        if self.token_model:
            self._count_token(self.token_model, text, listed.id)
        is_after_space, places = False, 0
        while True:
            piece = self._join_bytes(text, listed, is_after_space)
            has_text = piece.cased_key != 0 and not piece.flags & tables.INCOMPLETE
            is_letter = has_text and not piece.flags & (tables.MARK | tables.COMBINING)
            is_unspaced = piece.flags & tables.UNSPACED or text.flags & state.AFTER_UNSPACED
            may_end = is_letter and is_unspaced
            ends = is_after_space or (may_end and not self.word_model)
            if may_end and not ends and text.key and self.word_model and self.cuts:
                if places < tables.MAX_CUTS:
                    ends = bool(cuts & 1)
                else:
                    key = hashing.extended(text.key, *self._model_suffix(piece))
                    ends = hashing.find(self.word_model.words, key) is None
                places, cuts = places + 1, cuts >> 1
            if is_after_space or may_end:
                self._close_phrase_word(text)
            if ends:
                self._close_model_word(text)
            if is_after_space:
                _close_text(text)
            if has_text:
                self._spell(text, piece)
            if not listed.next:
                return None if cuts else text
            is_after_space = bool(listed.flags & tables.BEFORE_SPACE)
            listed = self._piece(listed.next)

    def finish(self, text: TextState) -> TextState:
        text = copy.copy(text)
        if text.trie_node:
            _break_character(text)
        self._close_phrase_word(text)
        self._close_model_word(text)
        _close_text(text)
        text.partial_bonus = 0.0
        if self.model:
            self._add_model_score(text, self.model.score_of_end(text.context))
        return text

    def total(self, text: TextState) -> float:
        words = text.counted + (self.word_model is not None and text.key != 0)
        of_model = self.weights.lm and self.weights.lm * (text.lm_score + text.look_ahead)
        return of_model + self.weights.word_bonus * words + text.bonus + text.partial_bonus

    def breaks_a_rule(self, text: TextState) -> bool:
        return text.bonus < RULED_OUT / 2

    def can_finish(self, text: TextState) -> bool:
        is_closed = self.word_model and self.weights.lm and self.weights.unknown_score == -math.inf
        is_unknown = text.key and text.id == UNKNOWN and not text.flags & state.WHOLE_PHRASE_WORD
        is_banned = text.flags & state.BANNED
        return not (self.breaks_a_rule(text) or is_banned or (is_closed and is_unknown))

    def merge_key(self, text: TextState) -> tuple[object, ...]:
        """Equal for two texts to which any further tokens add the same."""
        if text.flags & state.ONLY_UNKNOWN:
            return text.last_letters, text.trie_node
        closed = text.context_key, text.caseless_match, text.cased_match
        return *closed, text.key, text.leading_marks, text.cased_key, text.trie_node

    def _piece(self, index: int) -> Piece:
        assert self.pieces is not None
        return Piece(*self.pieces[index].item())

    def _model_suffix(self, piece: Piece) -> tuple[int, int]:
        if self.word_model and not self.word_model.options.ignores_case:
            return piece.cased_key, piece.cased_factor
        return piece.caseless_key, piece.caseless_factor

    def _join_bytes(self, text: TextState, piece: Piece, is_after_space: bool) -> Piece:
        if text.trie_node and piece.flags & tables.CONTINUATION_BYTE and not is_after_space:
            piece = self._piece(text.trie_node + (piece.cased_key - 1) % 64)
        elif text.trie_node:
            _break_character(text)
        text.trie_node = piece.node if piece.flags & tables.INCOMPLETE else 0
        return piece

    def _spell(self, text: TextState, piece: Piece) -> None:
        text.open_text = hashing.extended(text.open_text, piece.cased_key, piece.cased_factor)
        if piece.flags & tables.MARK:
            marks = hashing.extended(text.trailing_marks, piece.caseless_key, piece.caseless_factor)
            text.trailing_marks = marks % 2**32
        else:
            self._spell_in_phrases(text, piece)
            if not piece.flags & tables.COMBINING:
                text.set(state.AFTER_UNSPACED, piece.flags & tables.UNSPACED)
        if self.word_model:
            self._spell_in_model(self.word_model, text, piece)
        else:
            text.key, text.look_ahead = hashing.extended(text.key, *self._model_suffix(piece)), 0.0

    def _spell_in_phrases(self, text: TextState, piece: Piece) -> None:
        entries, marks = [], text.trailing_marks
        if self.caseless:
            suffix = piece.caseless_key, piece.caseless_factor
            text.caseless_key = self.caseless.spell(text.caseless_key, marks, *suffix)
            entries += self.caseless.entries(text.caseless_match, text.caseless_key)
        if self.cased:
            suffix = piece.cased_key, piece.cased_factor
            text.cased_key = self.cased.spell(text.cased_key, marks, *suffix)
            entries += self.cased.entries(text.cased_match, text.cased_key)
        text.partial_bonus = max((entry.partial_bonus for entry in entries), default=0.0)
        text.set(state.BANNED, any(entry.flags & tables.COMPLETES_BAN for entry in entries))
        text.trailing_marks = 0

    def _spell_in_model(self, model: Ngrams, text: TextState, piece: Piece) -> None:
        key, factor = self._model_suffix(piece)
        is_first, is_mark = text.key == 0, piece.flags & tables.MARK
        if is_first and is_mark:
            choices = hashing.extended(text.leading_marks, key, factor), key
            text.leading_marks = next((k for k in choices if hashing.find(model.words, k)), 0)
            text.id = model.id_of(text.leading_marks)
            return
        text.key = hashing.extended(text.key, key, factor)
        text.leading_marks = text.leading_marks * factor % 2**64
        known = hashing.find(model.words, text.key)
        with_marks = None
        if text.leading_marks:
            with_marks = hashing.find(model.words, (text.key + text.leading_marks) % 2**64)
            text.leading_marks *= with_marks is not None
        entries = [entry for entry in (with_marks, known) if entry]
        text.id = next((word for _, word in entries if word), text.id if is_mark else UNKNOWN)

        scores = [hashing.as_float(score) for score, _ in entries]
        if not is_mark:
            self._note_phrase_word(text, is_first)
            may_match = self.caseless and text.caseless_key != state.NOT_IN_PHRASES
            has_entry = entries or text.flags & state.STARTS_PHRASE_WORD or may_match
            text.set(state.ONLY_UNKNOWN, self.trigrams is not None and not has_entry)
            if self.trigrams is not None:
                _add_letters(self.trigrams, text, piece)
        elif text.id != UNKNOWN:
            scores.append(model.unigrams.item(text.id, 0))
        best = max(RULED_OUT, self._look_ahead_if_unknown(model, text), *scores)
        text.look_ahead = float(np.float32(best))

    def _note_phrase_word(self, text: TextState, is_first: bool) -> None:
        may_be_listed = is_first or text.flags & state.STARTS_PHRASE_WORD
        entry = None
        if self.caseless and (may_be_listed or text.key == text.caseless_key):
            entry = self.caseless.find(0, text.key)
        text.set(state.STARTS_PHRASE_WORD, entry)
        text.set(state.WHOLE_PHRASE_WORD, entry and entry.flags & tables.IS_PHRASE_WORD)

    def _look_ahead_if_unknown(self, model: Ngrams, text: TextState) -> float:
        if self.trigrams is None:
            as_unknown = model.unigrams.item(UNKNOWN, 0) + self.weights.unknown_score
            as_phrase_word = model.unigrams.item(model.options.stand_in, 0)
        else:
            as_unknown = model.options.log_unknown_rate + text.letters_score
            as_phrase_word = model.options.phrase_word_score
        starts_phrase_word = text.flags & state.STARTS_PHRASE_WORD
        return max(as_unknown, as_phrase_word) if starts_phrase_word else as_unknown

    def _add_model_score(self, text: TextState, score: float) -> None:
        if score == -math.inf and self.weights.lm:
            text.bonus += RULED_OUT
        else:
            text.lm_score += score

    def _count_listed(self, model: Ngrams, text: TextState, word: int, penalty: float) -> None:
        self._add_model_score(text, model.score(text.context, word) + penalty)
        text.context = model.after(text.context, word)
        text.context_key = model.context_key(text.context)
        text.counted += 1

    def _count_token(self, model: Ngrams, text: TextState, token: int) -> None:
        if token == UNKNOWN and self.trigrams is not None:
            _count_unlisted(text, model.options.log_unknown_rate)
        elif token != tables.NO_WORD:
            penalty = self.weights.unknown_score if token == UNKNOWN else 0
            self._count_listed(model, text, token, penalty)

    def _close_model_word(self, text: TextState) -> None:
        model, is_in_phrase = self.word_model, text.flags & state.WHOLE_PHRASE_WORD
        if model and text.id != UNKNOWN:
            self._count_listed(model, text, text.id, 0)
        elif model and text.key and self.trigrams is not None:
            end = float(self.trigrams[text.last_letters * LETTERS])
            score = model.options.log_unknown_rate + text.letters_score + end
            least = model.options.phrase_word_score if is_in_phrase else -math.inf
            _count_unlisted(text, max(score, least))
        elif model and text.key and is_in_phrase:
            self._count_listed(model, text, model.options.stand_in, 0)
        elif model and text.key:
            self._count_listed(model, text, UNKNOWN, self.weights.unknown_score)
        text.key = text.leading_marks = text.id = text.last_letters = 0
        text.letters_score = text.look_ahead = 0.0
        text.set(state.STARTS_PHRASE_WORD | state.WHOLE_PHRASE_WORD | state.ONLY_UNKNOWN, False)

    def _close_phrase_word(self, text: TextState) -> None:
        if text.caseless_key or not self.caseless:
            text.partial_bonus = 0.0
        if self.caseless and text.caseless_key:
            text.caseless_match = self.caseless.match_after(text.caseless_match, text.caseless_key)
            _reward(text, *self.caseless.rewards(text.caseless_match))
        if self.cased and text.cased_key:
            text.cased_match = self.cased.match_after(text.cased_match, text.cased_key)
            _reward(text, *self.cased.rewards(text.cased_match))
        text.caseless_key = text.cased_key = text.trailing_marks = 0
        text.set(state.BANNED | state.AFTER_UNSPACED, False)


def _reward(text: TextState, bonus: float, partial_bonus: float) -> None:
    text.bonus += RULED_OUT if bonus == -math.inf else bonus
    text.partial_bonus = max(text.partial_bonus, partial_bonus)


def _add_letters(trigrams: np.ndarray, text: TextState, piece: Piece) -> None:
    first, second = divmod(piece.first_letters, LETTERS)
    text.letters_score += piece.inner_score
    for letter in (first, second) if second else (first,):
        trigram = text.last_letters * LETTERS + letter
        text.letters_score += float(trigrams[trigram])
        text.last_letters = trigram % LETTERS**2
    if second:
        text.last_letters = piece.last_letters


def _count_unlisted(text: TextState, score: float) -> None:
    text.lm_score += score
    text.context = (tables.NO_WORD,) * len(text.context)
    text.context_key = key_of(text.context[:1])
    text.counted += 1


def _break_character(text: TextState) -> None:
    text.open_text = hashing.word_key(b"\xff", text.open_text)
    text.key, text.id = hashing.word_key(b"\xff", text.key), UNKNOWN
    text.caseless_key = text.cased_key = state.NOT_IN_PHRASES
    text.flags &= state.AFTER_UNSPACED
    text.letters_score += _SCORE_OF_BROKEN_CHARACTER


def _close_text(text: TextState) -> None:
    if text.open_text:
        text.closed_text = hashing.followed_by(text.closed_text, text.open_text)
    text.open_text = 0
