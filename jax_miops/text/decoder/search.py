"""Runs beam search and alignment on host arrays, padded to few shapes so that few are compiled."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jax_miops.ops.ctc_align import Span, ctc_align, ctc_spans
from jax_miops.ops.ctc_beam import Hypotheses, ctc_beam_search
from jax_miops.text.language_model import LanguageModel
from jax_miops.text.phrases import Phrases
from jax_miops.text.vocabulary import Vocabulary

# Frames are padded to a power of two from this many.
LEAST_FRAMES = 128
# A batch holds at most about this many frames and logits, which bounds the kernels' scratch.
BATCH_FRAMES, BATCH_LOGITS = 2**17, 2**26
# In an alignment, so that a label that the search chose always has a frame.
LOWEST_LOGIT = -1e4


@dataclasses.dataclass(frozen=True)
class Search:
    vocabulary: Vocabulary
    lm: LanguageModel | None
    phrases: Phrases | None
    options: Mapping[str, Any]  # Those of `ctc_beam_search`.

    def run(self, logits: np.ndarray, lengths: np.ndarray, **stream: Any) -> Hypotheses:
        blank, options = self.vocabulary.blank, {**self.options, **stream}
        return ctc_beam_search(
            logits, lengths, blank=blank, lm=self.lm, phrases=self.phrases, **options
        )

    def best_of_each(self, rows: Sequence[np.ndarray]) -> list[tuple[np.ndarray, float]]:
        """The labels and the score of each row's best hypothesis."""
        found = {}
        for batch in _batches(rows):
            best = self.run(*padded([rows[i] for i in batch]))
            labels, lengths, scores = jax.device_get(best[:3])
            for nth, i in enumerate(batch):
                found[i] = labels[nth, 0, : lengths[nth, 0]], float(scores[nth, 0])
        return [found[i] for i in range(len(rows))]

    def spans_of_each(
        self, rows: Sequence[np.ndarray], labels: Sequence[np.ndarray]
    ) -> list[list[Span]]:
        found, blank = {}, self.vocabulary.blank
        for batch in _batches(rows):
            logits, lengths = padded([rows[i] for i in batch])
            longest = max(len(labels[i]) for i in batch)
            width = max(_power_of_two(longest), logits.shape[1] // 2)
            padded_labels = np.full((len(logits), width), -1, np.int32)
            for nth, i in enumerate(batch):
                padded_labels[nth, : len(labels[i])] = labels[i]
            alignment = ctc_align(
                logits.clip(min=LOWEST_LOGIT), padded_labels, lengths, blank=blank
            )
            paths, log_probs = jax.device_get(alignment)
            for nth, i in enumerate(batch):
                found[i] = ctc_spans(paths[nth], log_probs[nth], blank=blank)
        return [found[i] for i in range(len(rows))]


def padded(rows: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Float32 logits and their lengths, with a power of two of both rows and frames."""
    frames = _padded_frames(max(map(len, rows)))
    logits = np.zeros((_power_of_two(len(rows)), frames, rows[0].shape[1]), np.float32)
    lengths = np.zeros(len(logits), np.int32)
    for i, row in enumerate(rows):
        logits[i, : len(row)], lengths[i] = row, len(row)
    return logits, lengths


def _batches(rows: Sequence[np.ndarray]) -> Iterator[list[int]]:
    """The rows' numbers, longest first, so that those of a batch need little padding."""
    waiting = sorted(range(len(rows)), key=lambda i: -len(rows[i]))
    while waiting:
        frames, classes = rows[waiting[0]].shape
        most_frames = min(BATCH_FRAMES, BATCH_LOGITS // _power_of_two(classes))
        size = max(most_frames // _padded_frames(frames), 1)
        yield waiting[:size]
        del waiting[:size]


def _padded_frames(frames: int) -> int:
    return max(_power_of_two(frames), LEAST_FRAMES)


def _power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()
