"""Fails if a file under src includes one from a folder that does not lie below its own."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

SRC = Path(__file__).parent.parent / "src"
# From the bottom up. Any other folder is an op, and lies above them all.
LAYERS = [{"platform"}, {"elementwise", "sequence"}, {"language_model"}]


def height(folder: str) -> int:
    return next((i for i, layer in enumerate(LAYERS) if folder in layer), len(LAYERS))


def faults() -> Iterator[str]:
    for file in sorted(SRC.glob("*/**/*.*")):
        own = file.relative_to(SRC).parts[0]
        for header in re.findall(r'(?m)^\s*#\s*include "(.+)"', file.read_text()):
            other = header.partition("/")[0]
            is_ours = (SRC / other).is_dir()
            if is_ours and other != own and height(other) >= height(own):
                yield f"{file.relative_to(SRC.parent)} may not include {header}"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or 0)
