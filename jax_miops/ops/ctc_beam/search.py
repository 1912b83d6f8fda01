"""The reference's search of one row, in plain Python. src/ctc_beam/beam.h describes its steps."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jax_miops.ops.ctc_beam import hashing
from jax_miops.ops.ctc_beam.arguments import Options
from jax_miops.ops.ctc_beam.language import Scorer
from jax_miops.ops.ctc_beam.state import Hypothesis

_TOKENS_FOR_NARROW_BEAMS = 32
_LARGEST_GAP = float(np.finfo(np.float32).max)


class Frame(NamedTuple):
    blank_score: float
    tokens: dict[int, float]  # From label to score, best first.

    @classmethod
    def of(cls, logits: np.ndarray, threshold: float, options: Options) -> "Frame":
        best_first = np.argsort(-logits, kind="stable")
        with np.errstate(over="ignore", invalid="ignore"):
            is_live = (logits >= logits.max() - threshold) & (logits > -np.inf)
        live = [label for label in best_first.tolist() if is_live[label] and label != options.blank]
        scores = logits.astype(np.float64)
        if options.apply_softmax and is_live.any():
            scores -= scores.max()
            scores -= np.logaddexp.reduce(scores)
        most = max(options.beam_size, _TOKENS_FOR_NARROW_BEAMS)
        return cls(float(scores[options.blank]), {i: float(scores[i]) for i in live[:most]})


class Ending(NamedTuple):
    hypothesis: Hypothesis
    score: float
    lm_score: float


def step(
    beam: list[Hypothesis], frame: Frame, scorer: Scorer, options: Options
) -> list[Hypothesis]:
    by_key = {each.key: each for each in beam}
    stays = [_stay(each, by_key.get(each.parent_key), frame) for each in beam]
    if not (beam and frame.tokens):
        return stays

    leader, threshold = beam[0], scorer.weights.threshold
    first_label, first_score = next(iter(frame.tokens.items()))
    base = leader.total + scorer.total(leader.language) + max(frame.blank_score, first_score)
    width = np.float32(max(threshold, leader.language.credit + threshold / 2))

    def gap_of(each: Hypothesis) -> np.float32:
        gap = each.total + scorer.total(each.language) - base
        return np.float32(
            min(max(gap, -_LARGEST_GAP), _LARGEST_GAP) if gap > -math.inf else -np.inf
        )

    candidates = list(stays)
    for label, score in frame.tokens.items():
        for each in beam:
            before_model = each.total + score + scorer.total(each.language)
            sets_floor = each is leader and label == first_label
            is_within_reach = sets_floor or before_model - base >= -float(width)
            if is_within_reach and hashing.followed_by(each.key, label) not in by_key:
                candidates.append(_grow(each, label, score, scorer, options))

    offer = max(gap_of(stays[0]), gap_of(_grow(leader, first_label, first_score, scorer, options)))
    with np.errstate(over="ignore"):
        floor = max(offer - width, np.float32(-_LARGEST_GAP))
    # The sort is stable, so ties stay in the order in which they were offered.
    ranked = sorted(
        (each for each in candidates if gap_of(each) >= floor), key=gap_of, reverse=True
    )
    if len(ranked) > options.beam_size and scorer.pieces is not None:
        ranked = _dominated_last(ranked)
    return ranked[: options.beam_size]


def endings(beam: Sequence[Hypothesis], scorer: Scorer) -> list[Ending]:
    """Best first, with the best spelling of each text."""
    scored = []
    for each in beam:
        language = scorer.end(each.language)
        text = each.key if scorer.pieces is None else language.text
        score = each.total + scorer.total(language)
        if score > -math.inf:
            scored.append((text, Ending(each, score, language.lm_score)))
    best_of_text: dict[int, Ending] = {}
    for text, ending in sorted(scored, key=lambda pair: -pair[1].score):
        best_of_text.setdefault(text, ending)
    return list(best_of_text.values())


def _growing(parent: Hypothesis, label: int, score: float) -> float:
    return (parent.in_blank if label == parent.last else parent.total) + score


def _stay(self: Hypothesis, parent: Hypothesis | None, frame: Frame) -> Hypothesis:
    last_score = frame.tokens.get(self.last, -math.inf)
    joining = _growing(parent, self.last, last_score) if parent else -math.inf
    in_label = float(np.logaddexp(self.in_label + last_score, joining))
    in_blank = self.total + frame.blank_score
    total = float(np.logaddexp(in_blank, in_label))
    return self._replace(total=total, in_blank=in_blank, in_label=in_label)


def _grow(
    parent: Hypothesis, label: int, score: float, scorer: Scorer, options: Options
) -> Hypothesis:
    total = _growing(parent, label, score)
    has_room = len(parent.labels) == parent.length < options.max_labels
    return Hypothesis(
        total=total,
        in_blank=-math.inf,
        in_label=total,
        key=hashing.followed_by(parent.key, label),
        parent_key=parent.key,
        last=label,
        length=parent.length + 1,
        language=scorer.append(parent.language, label),
        labels=(*parent.labels, label) if has_room else parent.labels,
    )


def _dominated_last(ranked: list[Hypothesis]) -> list[Hypothesis]:
    best_of_future: dict[object, Hypothesis] = {}
    dominated = []
    for each in ranked:
        future = (each.language.context, each.language.match, each.language.word, each.last)
        if best_of_future.setdefault(future, each) is not each:
            dominated.append(each)
    return [*best_of_future.values(), *dominated]
