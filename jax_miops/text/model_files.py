"""Finds a language model's file, decompresses it, and hands it to the native readers."""

import contextlib
import importlib
import io
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from jax_miops._core import native

_CHUNK_BYTES = 2**18  # It stays in the cache while it is parsed.
# Real models shrink a few times. A few bytes that unpack to gigabytes would tie up the machine.
_MOST_EXPANSION, _ALWAYS_UNPACKED_BYTES = 200, 2**22

# Each module is imported only when needed, since a Python may be built without bz2 or lzma.
_DECOMPRESSORS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ\0": "lzma"}

# How the files start that people most often take for a model.
_MISTAKES = {
    rb"\Z": "it is empty",
    rb"version https://git-lfs": "it is a Git LFS pointer. Fetch the model with `git lfs pull`",
    rb"\xff\xfe|\xfe\xff|(.\0){4}|(\0.){4}": "it is UTF-16 or UTF-32. Save it as UTF-8",
    rb"[^\n]*\\data\\\r+[^\r\n]": "its lines end in CR alone. Save it with LF or CRLF",
    rb"PK\x03\x04|.{257}ustar[ \0]": "it is a zip or tar archive. Unpack it",
    rb"\x28\xb5\x2f\xfd": "it is compressed with Zstandard. Decompress it",
    rb"Trie Language Model": "it is a CMU Sphinx binary. Convert it with sphinx_lm_convert",
}

_MODEL_START = re.compile(rb"\Ammap lm |\\data\\\s+ngram\s")
_MODEL_SUFFIXES = {".arpa", ".bin", ".binary", ".klm", ".lm"}


class ModelFile(NamedTuple):
    order: int
    # Folded, in the order of their ids, each followed by a NUL. One that has merged is empty.
    words: bytes
    unigrams: np.ndarray
    ngrams: np.ndarray


def find_model(path: Path) -> Path:
    """The path itself, or the one model in a folder."""
    if not path.is_dir():
        return path
    files = [each for each in sorted(path.iterdir()) if each.is_file() and each.name[0] != "."]
    # A file that only has a model's name is chosen last, so that its error says what is wrong.
    models = list(filter(_starts_as_model, files))
    models = models or [each for each in files if _MODEL_SUFFIXES.intersection(each.suffixes)]
    if not models:
        raise ValueError(f"{path}: the folder holds no ARPA file or KenLM binary")
    if len(models) > 1:
        names = ", ".join(each.name for each in models)
        raise ValueError(f"{path}: the folder holds several models ({names}). Pass the path of one")
    return models[0]


def read_model(path: Path, fold: Callable[[bytes], bytes]) -> ModelFile:
    """`fold` is called once, on all the words. Those that it makes equal become one."""
    with _opened(path) as read:
        unread = [read()]
        for start, mistake in _MISTAKES.items():
            if re.match(start, unread[0], re.DOTALL):
                raise ValueError(mistake)
        parts = native.modules["cpu"].read_model(lambda: unread.pop() if unread else read(), fold)
    return ModelFile(*parts)


def _starts_as_model(path: Path) -> bool:
    with contextlib.suppress(OSError, ValueError), _opened(path) as read:
        return _MODEL_START.search(read()) is not None
    return False


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Callable[[], bytes]]:
    """Gives a function that returns the next decompressed bytes."""
    with open(path, "rb") as file:
        start = file.peek()
        module = next((m for magic, m in _DECOMPRESSORS.items() if start.startswith(magic)), None)
        if module is None:
            yield lambda: file.read(_CHUNK_BYTES)
            return

        packed, unpacked = _CountingReader(file), 0

        def read() -> bytes:
            nonlocal unpacked
            try:
                chunk = stream.read(_CHUNK_BYTES)
            except Exception as error:  # The three modules raise five kinds.
                raise ValueError(f"its {module} data is truncated or corrupt: {error}") from error
            unpacked += len(chunk)
            if unpacked > _ALWAYS_UNPACKED_BYTES + _MOST_EXPANSION * packed.count:
                raise ValueError(
                    f"a compressed model may expand at most {_MOST_EXPANSION} times, and this "
                    "expands more. If you trust it, decompress it first"
                )
            return chunk

        with importlib.import_module(module).open(packed) as stream:
            yield read


class _CountingReader(io.RawIOBase):
    """A pipe cannot tell how far it has been read."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.count = file, 0

    def read(self, size: int = -1) -> bytes:
        data = self.file.read(size)
        self.count += len(data)
        return data
