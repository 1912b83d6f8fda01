"""Encodes tones as audio files."""

import io
import types

import numpy as np
import pytest


def tone(seconds, rate):
    return np.sin(2 * np.pi * 440 * np.arange(round(seconds * rate)) / rate).astype(np.float32)


def encoded(samples, rate, container="wav", codec="pcm_s16le", *, to_pipe=False, **options):
    """`samples` is `[time]` or `[time, channels]`. A pipe's writer cannot go back to its header."""
    av = pytest.importorskip("av")
    channels = np.ascontiguousarray(np.atleast_2d(np.float32(samples).T))
    layout, file = ["mono", "stereo"][len(channels) - 1], io.BytesIO()
    target = types.SimpleNamespace(write=file.write) if to_pipe else file
    with av.open(target, "w", container) as output:
        stream = output.add_stream(codec, rate, {"strict": "-2", **options}, layout=layout)
        output.start_encoding()
        if channels.size:
            frame = av.AudioFrame.from_ndarray(channels, "fltp", layout)
            frame.rate, frame.pts = rate, 0
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return file.getvalue()
