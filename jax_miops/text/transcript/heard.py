"""What the model heard: each frame's best class, and the tokens and letters that those make."""

import numpy as np

from jax_miops.text.transcript.typed import letters_of_tokens
from jax_miops.text.vocabulary import Vocabulary

# Logits are widened this many at a time, so that the recording is never copied whole.
BLOCK_LOGITS = 2**20
# A silence is a full pause once it could hold this many tokens. The frame rate is not known.
PAUSE_TOKENS = 7


class Heard:
    """The greedy reading of `[T, C]` logits. A bare delimiter counts as silence."""

    def __init__(self, logits: np.ndarray, vocabulary: Vocabulary, apply_softmax: bool) -> None:
        self.logits = logits
        self.frames = len(logits)
        self.dtype = np.dtype(np.float64 if logits.dtype == np.float64 else np.float32)
        self.token_letters = letters_of_tokens(vocabulary)
        letter_counts = np.array([len(letters) for letters in self.token_letters])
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
        self.starts_word = self._find_word_starts(vocabulary)

        self.letters = "".join(self.token_letters[label] for label in self.labels.tolist())
        spacing = np.median(np.diff(self.starts)) if len(self.starts) > 1 else 1
        self.pause_frames = PAUSE_TOKENS * float(spacing)
        # The silence before token i lasts from `_silence_starts[i]` to `_silence_ends[i]`.
        self._silence_starts = np.append(-np.inf, self.ends)
        self._silence_ends = np.append(self.starts, np.inf)

    def deficits(self, frames: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """How far the classes score below the best of their frames. The two broadcast."""
        with np.errstate(over="ignore"):
            return self.best_scores[frames] - self.logits[frames, classes].astype(self.dtype)

    def probabilities(self, frames: np.ndarray, classes: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.exp(self.best_log_probs[frames] - self.deficits(frames, classes))

    def pause_at(self, boundaries: np.ndarray) -> np.ndarray:
        """From 0 to 1: how much of a pause lies at each boundary between frames."""
        token = np.searchsorted(self.ends, boundaries, side="right")
        silence = self._silence_ends[token] - self._silence_starts[token]
        is_in_token = boundaries > self._silence_ends[token]
        return np.where(is_in_token, 0, np.minimum(silence / self.pause_frames, 1))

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

    def _find_word_starts(self, vocabulary: Vocabulary) -> np.ndarray:
        opens = np.array([text.startswith(" ") for text in vocabulary.texts])
        closes = np.array([text.endswith(" ") for text in vocabulary.texts])
        closed = np.append(0, np.cumsum(closes[self.best]))[self.starts]
        return opens[self.labels] | (np.diff(closed, prepend=-1) > 0)
