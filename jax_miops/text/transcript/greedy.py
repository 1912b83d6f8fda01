"""The greedy path through the logits: each frame's best class, and the tokens that those make.

    best(t) = argmax_c x(t, c)        cost(t, c) = x(t, best(t)) - x(t, c)

A cost is a log-likelihood ratio, so it needs no softmax. A frame is speech if its best class writes
letters. The blank, a bare delimiter and bare punctuation count as silence.
"""

from collections.abc import Iterable

import numpy as np

from jax_miops.text import typed, words
from jax_miops.text.transcript.letters import letters_of_tokens
from jax_miops.text.vocabulary import Vocabulary

# Logits are widened this many at a time, so that the recording is never copied whole.
BLOCK_LOGITS = 2**20
# A silence is a full pause once it could hold this many tokens. The frame rate is not known.
PAUSE_TOKENS = 7


class GreedyPath:
    """Of `[T, C]` logits. Its tokens are the runs of frames of speech that have one best class."""

    def __init__(self, logits: np.ndarray, vocabulary: Vocabulary, apply_softmax: bool) -> None:
        self.logits, self.vocabulary = logits, vocabulary
        self.frames = len(logits)
        self.dtype = np.dtype(np.float64 if logits.dtype == np.float64 else np.float32)
        self._token_letters = letters_of_tokens(vocabulary)
        letter_counts = np.array([len(letters) for letters in self._token_letters])
        self.silent_classes = np.flatnonzero(letter_counts == 0)

        # For each frame.
        self.best, self.best_scores, self.best_log_probs = self._read_frames(apply_softmax)
        self.is_speech = (letter_counts[self.best] > 0) & (self.best_scores > -np.inf)
        self.best_scores[self.best_scores == -np.inf] = 0  # Or it would subtract to NaN.
        self.speech_before = np.append(0, np.cumsum(self.is_speech))

        # For each token.
        path = np.where(self.is_speech, self.best, -1)
        self.starts = np.flatnonzero(self.is_speech & (np.diff(path, prepend=-1) != 0))
        self.ends = np.flatnonzero(self.is_speech & (np.diff(path, append=-1) != 0)) + 1
        self.labels = self.best[self.starts]
        self.letters_before = np.append(0, np.cumsum(letter_counts[self.labels]))
        self.starts_word = self._find_word_starts()

        self.letters = self.letters_of(self.labels.tolist())
        spacing = np.median(np.diff(self.starts)) if len(self.starts) > 1 else 1
        self.pause_frames = PAUSE_TOKENS * float(spacing)
        # The silence before token i lasts from `_silence_starts[i]` to `_silence_ends[i]`.
        self._silence_starts = np.append(-np.inf, self.ends)
        self._silence_ends = np.append(self.starts, np.inf)

    def letters_of(self, labels: Iterable[int]) -> str:
        return "".join(self._token_letters[label] for label in labels)

    def letters_before_frames(self, frames: np.ndarray) -> np.ndarray:
        return self.letters_before[np.searchsorted(self.starts, frames)]

    def tokens_between(self, start: int, end: int) -> range:
        """Those that lie wholly within these frames."""
        first = int(np.searchsorted(self.starts, start))
        return range(first, max(first, int(np.searchsorted(self.ends, end, side="right"))))

    def costs(self, frames: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """How far the classes score below the best of their frames. The two broadcast."""
        with np.errstate(over="ignore"):
            return self.best_scores[frames] - self.logits[frames, classes].astype(self.dtype)

    def probabilities(self, frames: np.ndarray, classes: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.exp(self.best_log_probs[frames] - self.costs(frames, classes))

    def pause_at(self, boundaries: np.ndarray) -> np.ndarray:
        """From 0 to 1: how much of a pause lies at each boundary between frames."""
        token = np.searchsorted(self.ends, boundaries, side="right")
        silence = self._silence_ends[token] - self._silence_starts[token]
        is_in_token = boundaries > self._silence_ends[token]
        return np.where(is_in_token, 0, np.minimum(silence / self.pause_frames, 1))

    def frames_of_marks(self, word: str, first: int, last: int, is_free: np.ndarray) -> np.ndarray:
        """Where the model emitted the punctuation at a word's ends, next to its other frames."""
        found = []
        opening, _, closing = word.partition(words.strip_marks(word) or word)
        for marks, edge, step in (opening, first, -1), (closing, last, 1):
            written = "".join(typed.reader_of(self.vocabulary).nearest(m) or "" for m in marks)
            frame = edge + step
            while written.strip() and 0 <= frame < self.frames and is_free[frame]:
                text = self.vocabulary.texts[self.best[frame]].strip()
                if text not in written or abs(frame - edge) > self.pause_frames:
                    break
                if text:
                    found.append(frame)
                frame += step
        return np.array(found, int)

    def _read_frames(self, apply_softmax: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        best = np.empty(self.frames, np.int32)
        scores, log_probs = np.empty((2, self.frames), self.dtype)
        step = max(1, BLOCK_LOGITS // self.logits.shape[1])
        for start in range(0, self.frames, step):
            here = slice(start, start + step)
            block = self.logits[here].astype(self.dtype)
            best[here] = block.argmax(-1)
            scores[here] = log_probs[here] = top = block.max(-1)
            if not (top < np.inf).all():
                frame = start + np.argmin(top < np.inf)
                raise ValueError(f"logits must not hold NaN or +inf, but frame {frame} does")
            if apply_softmax:
                with np.errstate(over="ignore"):
                    block -= np.where(top > -np.inf, top, 0)[:, None]
                log_probs[here] = -np.log(np.exp(block).sum(-1).clip(min=1))
        return best, scores, log_probs

    def _find_word_starts(self) -> np.ndarray:
        opens, closes = np.zeros((2, len(self.vocabulary)), bool)
        for label in np.unique(self.best).tolist():
            if text := self.vocabulary.texts[label]:
                opens[label] = _ends_words(text[0])
                closes[label] = _ends_words(text[-1]) or not self._token_letters[label]
        closed = np.append(0, np.cumsum(closes[self.best]))[self.starts]
        return opens[self.labels] | (np.diff(closed, prepend=-1) > 0)


def _ends_words(character: str) -> bool:
    """Whether a word may end beside it. A lone byte may be part of a letter after which one may."""
    return character == " " or words.is_unspaced(character) or "\udce0" <= character <= "\udcff"
