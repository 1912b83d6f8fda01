"""Loading a language model, beside KenLM's Python module.

MIOPS_MODELS lists the files, parted as in PATH. Their words must be in lower case. Each load has a
process of its own, so that its memory shows.
"""

import json
import math
import string
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from measure import Row, Table, memory_mb, model_paths, peer

import jax_miops

REPEATS = 5
TEXT = "the cat sat on a mat of qqq"
# That of wav2vec2, so that the words are folded.
VOCABULARY = jax_miops.Vocabulary(["<pad>", "<unk>", "|", "'", *string.ascii_uppercase])


class Load(NamedTuple):
    wall: float = math.nan
    cpu: float = math.nan
    peak_mb: float = math.nan
    log10_score: float = math.nan


def loading() -> Iterator[Table]:
    paths = model_paths()
    if not paths:
        print("MIOPS_MODELS is not set, so language models are skipped", file=sys.stderr)
        return
    note = (
        f"Seconds, the least of {REPEATS} fresh processes, on a file in the page cache. Peak is "
        "the growth of resident memory. KenLM maps a binary and does not convert it."
    )
    yield Table("Loading a language model", note, [_measure(path) for path in paths])


def _measure(path: Path) -> Row:
    loaders = ["ours", *filter(peer, ["kenlm"])]
    runs = [[_in_new_process(loader, path) for loader in loaders] for _ in range(REPEATS)]
    ours, kenlm, *_ = [*(Load(*least) for least in np.min(runs, axis=0).tolist()), Load()]
    if abs(ours.log10_score - kenlm.log10_score) > 1e-3:
        raise AssertionError(f"the scores differ: {ours.log10_score}, {kenlm.log10_score}")
    lm = jax_miops.LanguageModel.load(path, VOCABULARY)
    keys = np.asarray(lm.ngrams).view(np.uint64)[::2]
    return {
        "File": path.name,
        "N-grams": f"{lm.unigrams.size // 2 + np.count_nonzero(keys):,}",
        "File MB": path.stat().st_size / 1e6,
        "Tables MB": sum(table.nbytes for table in jax.tree.leaves(lm)) / 1e6,
        "Ours, wall": f"{ours.wall:.3f}",
        "Ours, CPU": f"{ours.cpu:.3f}",
        "Ours, peak MB": ours.peak_mb,
        "KenLM, wall": kenlm.wall,
        "KenLM, CPU": kenlm.cpu,
        "KenLM, peak MB": kenlm.peak_mb,
    }


def _in_new_process(loader: str, path: Path) -> Load:
    command = [sys.executable, __file__, loader, str(path)]
    return Load(*json.loads(subprocess.run(command, capture_output=True, check=True).stdout))


def _load_once(loader: str, path: str) -> Load:
    kenlm = peer("kenlm")
    jax.device_put(np.zeros(1)).block_until_ready()  # Starts the backend.
    memory, wall, cpu = memory_mb("VmRSS"), time.perf_counter(), time.process_time()
    if loader == "ours":
        model = jax.block_until_ready(jax_miops.LanguageModel.load(path, VOCABULARY))
    else:
        model = kenlm.Model(path)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = memory_mb("VmHWM") - memory
    return Load(wall, cpu, peak, model.score(TEXT) / (math.log(10) if loader == "ours" else 1))


if __name__ == "__main__":
    print(json.dumps(_load_once(*sys.argv[1:])))
