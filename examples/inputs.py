"""Reads a recording in any format that FFmpeg knows, and the text that someone typed of it."""

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from bs4 import UnicodeDammit

# The last PyAV for Python 3.11 otherwise refuses a file whose tags are not UTF-8.
_OPEN_OPTIONS = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}


def read_audio(path: Path, rate: int) -> np.ndarray:
    """Mono, at that rate. It converts frame by frame, since the original can be far larger."""
    try:
        # FFmpeg would take a relative path with a colon for an address.
        with av.open(str(path.absolute()), **_OPEN_OPTIONS) as container:
            if not container.streams.audio:
                raise ValueError(f"cannot read {path} as audio: it has no sound track")
            pieces = list(_as_mono(_frames(container, path), rate))
    except av.error.PatchWelcomeError:
        raise ValueError(
            f"cannot read {path} as audio: FFmpeg lacks a feature of it, such as joined Oggs that "
            "differ in rate or channels. Pass each part by itself"
        ) from None
    except av.FFmpegError as error:
        raise ValueError(f"cannot read {path} as audio: {error.strerror}") from None
    return np.concatenate([np.zeros(0, np.float32), *pieces])


def read_text(path: Path) -> str:
    """In UTF-8, UTF-16 or Windows-1252."""
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup
    if text is None or "\0" in text:
        raise ValueError(f"{path} is not plain text. Save it as UTF-8")
    return text


def _frames(container: av.container.InputContainer, path: Path) -> Iterator[av.AudioFrame]:
    """As a player does, it passes over a bad packet, such as the tags between two joined MP3s."""
    seconds, faults = 0.0, []
    for packet in container.demux(container.streams.best("audio")):
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            faults.append(seconds)
            continue
        seconds += sum(frame.samples / frame.sample_rate for frame in frames)
        yield from frames
    if faults and not seconds:
        raise ValueError(f"cannot read {path} as audio: all of it is corrupt")
    if faults:
        where = f"{len(faults)} in all, from {faults[0]:.2f} s to {faults[-1]:.2f} s"
        print(f"warning: {path} has packets that are no audio ({where})", file=sys.stderr)


def _as_mono(frames: Iterator[av.AudioFrame], rate: int) -> Iterator[np.ndarray]:
    # Joined files can change their format midway, which needs a new resampler.
    for _, run in itertools.groupby(frames, lambda x: (x.format.name, x.layout.name, x.rate)):
        resampler = av.AudioResampler("flt", rate=rate)
        for frame in itertools.chain(run, [None]):
            for each in resampler.resample(frame):
                yield each.to_ndarray().reshape(each.samples, -1).mean(-1)
