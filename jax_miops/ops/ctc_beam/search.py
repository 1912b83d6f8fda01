"""The reference's search of one row, in plain Python. src/ctc_beam/beam.h describes its steps."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jax_miops.ops.ctc_beam import hashing
from jax_miops.ops.ctc_beam.arguments import MAX_BEAM, THRESHOLD_FOR_RULES, Options
from jax_miops.ops.ctc_beam.scorer import Scorer
from jax_miops.ops.ctc_beam.state import Hypothesis

_TOKENS_FOR_NARROW_BEAMS = 32
_LARGEST = float(np.finfo(np.float32).max)


class Frame(NamedTuple):
    blank_score: float
    tokens: dict[int, float]  # From label to score, best first.

    @classmethod
    def of(cls, logits: np.ndarray, scorer: Scorer, options: Options) -> "Frame":
        best_first = np.argsort(-logits, kind="stable")
        with np.errstate(over="ignore", invalid="ignore"):
            is_live = (logits >= logits.max() - scorer.weights.threshold) & (logits > -np.inf)
            behind = logits.max() - logits
        live = [label for label in best_first.tolist() if is_live[label] and label != options.blank]
        most = max(options.beam_for_tokens, _TOKENS_FOR_NARROW_BEAMS)
        labels = live[:most]
        if scorer.class_bonuses is not None:
            lifted = [label for label in live[most:] if behind[label] < scorer.class_bonuses[label]]
            labels += lifted[: min(most, MAX_BEAM - most)]

        scores = logits.astype(np.float64)
        if options.apply_softmax and is_live.any():
            scores -= scores.max()
            scores -= np.logaddexp.reduce(scores)
        return cls(float(scores[options.blank]), {label: float(scores[label]) for label in labels})


class Ending(NamedTuple):
    hypothesis: Hypothesis
    score: float
    lm_score: float


def step(
    beam: list[Hypothesis], frame: Frame, scorer: Scorer, options: Options
) -> list[Hypothesis]:
    by_key = {each.key: each for each in beam}
    candidates = [_unextended(each, by_key.get(each.parent_key), frame) for each in beam]
    if not (beam and frame.tokens):
        return candidates

    best, threshold = beam[0], scorer.weights.threshold
    first_label, first_score = next(iter(frame.tokens.items()))
    base = best.total + scorer.total(best.text) + max(frame.blank_score, first_score)
    width = np.float32(max(threshold, best.text.partial_bonus + threshold / 2))

    def relative(each: Hypothesis) -> np.float32:
        score = each.total + scorer.total(each.text) - base
        return np.float32(min(max(score, -_LARGEST), _LARGEST) if score > -math.inf else -np.inf)

    of_best = [candidates[0]]
    for label, score in frame.tokens.items():
        for cuts in scorer.choices_of_cuts(label):
            for parent in beam:
                sets_cutoff = parent is best and label == first_label and cuts == 0
                before_scorer = parent.total + score + scorer.total(parent.text)
                if not (sets_cutoff or before_scorer - base >= -float(width)):
                    continue
                child = _extended(parent, label, score, cuts, scorer, options)
                if child and sets_cutoff:
                    of_best.append(child)
                if child and child.key not in by_key:
                    candidates.append(child)

    with np.errstate(over="ignore"):
        cutoff = max(max(map(relative, of_best)) - width, np.float32(-_LARGEST))
    # The sort is stable, so ties stay in the order in which they were listed.
    ranked = sorted((c for c in candidates if relative(c) >= cutoff), key=relative, reverse=True)
    return _choose(ranked, scorer, scorer.weights.beam_size)


def endings(beam: Sequence[Hypothesis], scorer: Scorer) -> list[Ending]:
    """Best first, with the best spelling of each text."""
    finished = [(each, scorer.finish(each.text)) for each in beam]
    finished.sort(key=lambda pair: -(pair[0].total + scorer.total(pair[1])))
    best_of_text: dict[int, Ending] = {}
    for each, text in finished:
        score = each.total + scorer.total(text)
        if score > -math.inf and not (best_of_text and scorer.breaks_a_rule(text)):
            key = each.key if scorer.pieces is None else text.closed_text
            best_of_text.setdefault(key, Ending(each, score, text.lm_score))
    return list(best_of_text.values())


def _extended_paths(parent: Hypothesis, label: int, score: float) -> float:
    return (parent.in_blank if label == parent.last else parent.total) + score


def _unextended(self: Hypothesis, parent: Hypothesis | None, frame: Frame) -> Hypothesis:
    last_score = frame.tokens.get(self.last, -math.inf)
    from_parent = _extended_paths(parent, self.last, last_score) if parent else -math.inf
    in_label = float(np.logaddexp(self.in_label + last_score, from_parent))
    in_blank = self.total + frame.blank_score
    total = float(np.logaddexp(in_blank, in_label))
    return self._replace(total=total, in_blank=in_blank, in_label=in_label)


def _extended(
    parent: Hypothesis, label: int, score: float, cuts: int, scorer: Scorer, options: Options
) -> Hypothesis | None:
    text = scorer.append(parent.text, label, cuts)
    if text is None:
        return None
    total = _extended_paths(parent, label, score)
    has_room = len(parent.labels) == parent.length < options.max_labels
    return Hypothesis(
        total=total,
        in_blank=-math.inf,
        in_label=total,
        key=hashing.followed_by(parent.key, cuts << 32 | label),
        parent_key=parent.key,
        last=label,
        length=parent.length + 1,
        last_cuts=cuts,
        text=text,
        labels=(*parent.labels, label) if has_room else parent.labels,
    )


def _choose(ranked: list[Hypothesis], scorer: Scorer, beam_size: int) -> list[Hypothesis]:
    if len(ranked) <= beam_size or scorer.pieces is None:
        return ranked[:beam_size]
    best_of_key: dict[object, Hypothesis] = {}
    dominated = []
    for each in ranked:
        if best_of_key.setdefault((scorer.merge_key(each.text), each.last), each) is not each:
            dominated.append(each)
    beam = [*best_of_key.values(), *dominated][:beam_size]

    if scorer.weights.threshold >= THRESHOLD_FOR_RULES and beam_size > 1:
        reserved = next((each for each in ranked if scorer.can_finish(each.text)), None)
        if reserved and not any(each is reserved for each in beam):
            beam[-1] = reserved
    return beam
