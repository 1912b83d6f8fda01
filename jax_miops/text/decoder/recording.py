"""Searches a recording of any length in bounded memory.

After each chunk, the best hypothesis is aligned to the frames that are still held. Its labels that
start more than LAG_FRAMES ago are settled: the hypotheses that disagree with them are dropped, and
they and their frames leave the state.
"""

import jax
import numpy as np

from jax_miops.ops.ctc_align import Span
from jax_miops.ops.ctc_beam import state as states
from jax_miops.text.decoder.search import Search, padded

# Two seconds of wav2vec2, which is several words for a language model to see.
LAG_FRAMES = 100
# For each call of the search.
MOST_FRAMES = 1024
# Of a hypothesis between two chunks. With one label a frame, the best has far fewer.
MOST_UNSETTLED_LABELS = 256


class Recording:
    def __init__(self, search: Search) -> None:
        self._search = search
        self._state: np.ndarray | None = None
        self._frames = np.zeros((0, len(search.vocabulary)), np.float32)  # Not yet settled.
        self._labels_kept = 0  # Settled ones in the state. It keeps one, to tell it from a start.
        self.settled_frames = 0
        self.unsettled: list[Span] = []
        self.score = 0.0

    def advance(self, logits: np.ndarray) -> list[Span]:
        """Takes more frames, and returns the spans that are now settled."""
        starts = range(0, len(logits), MOST_FRAMES)
        return [span for start in starts for span in self._take(logits[start:][:MOST_FRAMES])]

    def _take(self, chunk: np.ndarray) -> list[Span]:
        room = MOST_UNSETTLED_LABELS + MOST_FRAMES
        best = jax.device_get(
            self._search.run(*padded([chunk]), state=self._state, max_labels=room)
        )
        labels = best.labels[0, 0, : best.lengths[0, 0]]
        frames = np.concatenate([self._frames, chunk], dtype=np.float32)
        spans = self._align(frames, labels[self._labels_kept :])

        end = self.settled_frames + len(frames)
        settled = [span for span in spans if span.start < end - LAG_FRAMES]
        settled_frames = max(self.settled_frames, end - LAG_FRAMES, *(s.end for s in settled[-1:]))
        prefix = labels[: self._labels_kept + len(settled)]
        self._state = states.after_prefix(best.state[0], prefix, MOST_UNSETTLED_LABELS)[None]
        self._labels_kept = min(len(prefix), 1)
        self._frames = frames[settled_frames - self.settled_frames :].copy()
        self.settled_frames, self.unsettled = settled_frames, spans[len(settled) :]
        self.score = float(best.scores[0, 0])
        return settled

    def _align(self, frames: np.ndarray, labels: np.ndarray) -> list[Span]:
        # A hypothesis may lead now whose labels lay in frames that have gone. They then crowd
        # into the frames that are held, which are repeated if even all of them are too few.
        needed = len(labels) + np.count_nonzero(np.diff(labels) == 0)
        repeats = max(-(-int(needed) // len(frames)), 1)
        (spans,) = self._search.spans_of_each([frames.repeat(repeats, 0)], [labels])
        return [
            span._replace(
                start=self.settled_frames + span.start // repeats,
                end=self.settled_frames + (span.end - 1) // repeats + 1,
            )
            for span in spans
        ]
