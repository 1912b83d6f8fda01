"""Runs wav2vec2 over a recording of any length."""

import numpy as np
import wav2vec2
from tqdm import tqdm
from wav2vec2 import FIELD, HOP

# The model hears windows padded to one of these numbers of frames, so it compiles at most thrice.
WINDOWS = 256, 512, 1024
CONTEXT = 100  # Frames at a window's ends, which are heard but taken from its neighbours.


def listen(weights: wav2vec2.Weights, audio: np.ndarray) -> np.ndarray:
    """The logits of audio of any length, from windows that overlap."""
    frames = max(wav2vec2.count_frames(len(audio)), 0)
    logits = np.empty((frames, len(weights["lm_head.bias"])), np.float32)
    done = 0
    with tqdm(total=frames, unit="frame", desc="Listening") as progress:
        while done < frames:
            start = max(done - CONTEXT, 0)
            size = next((size for size in WINDOWS if start + size >= frames), WINDOWS[-1])
            stop = frames if start + size >= frames else start + size - CONTEXT
            capacity = size * HOP + FIELD - 1  # The most samples that give `size` frames.
            window = audio[start * HOP :][:capacity]
            padded = np.pad(window, (0, capacity - len(window)))
            heard = np.asarray(wav2vec2.logits(weights, padded, len(window)))
            logits[done:stop] = heard[done - start : stop - start]
            if not window.any():  # The model hears letters in digital silence. 0 is the blank.
                logits[done:stop, 1:] = -np.inf
            progress.update(stop - done)
            done = stop
    return logits
