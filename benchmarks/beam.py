"""Beam search on real speech: its quality and CPU time beside the peers, and how it scales."""

import collections
import functools
import gzip
import math
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import beam_peers
import jax
import numpy as np
import speech
from beam_peers import LM_WEIGHT, UNKNOWN_SCORE, WORD_BONUS
from measure import ON_GPU, Row, Table, model_paths, run_jax
from speech import padded, word_errors

import jax_miops

ROWS = 256 if ON_GPU else 50
ROUNDS = 10
_FOLDER = tempfile.TemporaryDirectory()


@functools.cache
def arpa() -> Path:
    """The peers read the words of only an uncompressed model."""
    file = Path(_FOLDER.name, "prompts.arpa")
    file.write_bytes(gzip.decompress((speech.folder() / "prompts.arpa.gz").read_bytes()))
    return file


@functools.cache
def model() -> jax_miops.LanguageModel:
    return jax_miops.LanguageModel.load(arpa(), speech.vocabulary())


def search(
    logits: jax.Array, lengths: jax.Array, given: dict[str, Any], **options: Any
) -> jax.Array:
    return jax_miops.ctc_beam_search(logits, lengths, **given, **options).labels[:, 0]


def mean_score(logits: np.ndarray, lengths: np.ndarray, texts: list[str]) -> float:
    """Judges a search by what it maximises, with the whole CTC sum of each text."""
    vocabulary, known = speech.vocabulary(), set(beam_peers.unigrams(arpa()))
    labels, counts = vocabulary.encode(texts)
    labels = np.pad(labels, ((0, 0), (0, 1)))
    labels[range(len(texts)), counts] = vocabulary.texts.index(" ")
    # The acoustic model may or may not end an utterance with a delimiter.
    loss = np.minimum(*(jax_miops.ctc_loss(logits, labels, lengths, counts + n) for n in (0, 1)))
    language = [
        LM_WEIGHT
        * (model().score(text) + UNKNOWN_SCORE * sum(w not in known for w in text.split()))
        + WORD_BONUS * len(text.split())
        for text in texts
    ]
    return float(np.mean(language - loss))


def _settled_cpu_seconds() -> float:
    """Linux counts another thread's latest milliseconds only once that thread rests."""
    time.sleep(0.002)
    return time.process_time()


def cpu_microseconds(calls: Mapping[str, Callable[[], object]]) -> dict[str, float]:
    """Of all threads, in each call's quickest run. They take turns, since a host's speed drifts."""
    least = dict.fromkeys(calls, math.inf)
    for name in ROUNDS * list(calls):
        for _ in "cold", "warm":
            start = _settled_cpu_seconds()
            jax.block_until_ready(calls[name]())
            least[name] = min(least[name], 1e6 * (_settled_cpu_seconds() - start))
    return least


def quality() -> Iterator[Table]:
    if not speech.is_present():
        return
    rows = [row for kind in ("clean", "noisy") for row in _decoders_on(kind)]
    note = (
        "50 utterances, with a trigram model. The score is the mean of what each search maximises. "
        "Times are CPU microseconds a frame, over all threads. Our default threshold is 12."
    )
    yield Table("Beam search", note, rows)


def _decoders_on(kind: str) -> Iterator[Row]:
    vocabulary = speech.vocabulary()
    logits, lengths = padded(speech.emissions(kind))

    arguments = jax.device_put((logits, lengths, {"lm": model()}), jax.devices("cpu")[0])
    variants = {
        "Ours, 32": {},
        "Ours, 32, threshold 10": {"beam_threshold": 10},
        "Ours, 32, threshold 20": {"beam_threshold": 20},
        "Ours, 100": {"beam_size": 100},
    }
    calls = {
        name: functools.partial(jax.jit(functools.partial(search, **options)), *arguments)
        for name, options in variants.items()
    }

    log_probs = np.asarray(jax.nn.log_softmax(logits))
    utterances = [each[:length] for each, length in zip(log_probs, lengths, strict=True)]
    peers = {
        "ctc-beam-decoder": functools.partial(beam_peers.like_pyctcdecode, "ctc_beam_decoder"),
        "pyctcdecode": functools.partial(beam_peers.like_pyctcdecode, "pyctcdecode"),
        "flashlight": beam_peers.flashlight,
    }
    for name, make in peers.items():
        if decoder := make(vocabulary, arpa(), 100):
            calls[f"{name}, 100"] = lambda decoder=decoder: list(map(decoder, utterances))

    for name, microseconds in cpu_microseconds(calls).items():
        texts = vocabulary.decode(calls[name]()) if name in variants else calls[name]()
        yield {
            "Speech": kind,
            "Decoder, beam": name,
            "Word errors": word_errors(texts),
            "Mean score": f"{mean_score(logits, lengths, texts):.2f}",
            "Time": microseconds / float(lengths.sum()),
        }


def scaling() -> Iterator[Table]:
    if not speech.is_present():
        return
    rows = (speech.emissions("noisy") * 6)[:ROWS]
    with_model = {"lm": model()}
    cases = {
        "No model": (rows, {}),
        "The model": (rows, with_model),
        "The model and 1,000 phrases": (rows, with_model | {"phrases": _phrases(1000)}),
        "1,024 word pieces": _as_word_pieces(rows, 1024),
        "Ten times the frames": ([np.tile(row, (10, 1)) for row in rows], with_model),
        "Ten times the rows": (rows * 10, with_model),
    }
    for path in model_paths():
        lm = jax_miops.LanguageModel.load(path, speech.vocabulary())
        cases[f"The model {path.name}"] = (rows, {"lm": lm})
    inputs = {name: jax.device_put((*padded(rows), given)) for name, (rows, given) in cases.items()}
    runs = {name: run_jax(search, *arguments) for name, arguments in inputs.items()}
    if ON_GPU:
        times = {name: run.device for name, run in runs.items()}
    else:  # Ragged rows share the cores unevenly, so wall time would hide the work.
        step = jax.jit(search)
        times = cpu_microseconds({name: functools.partial(step, *inputs[name]) for name in inputs})
    per, count = ("frame of the longest row", np.max) if ON_GPU else ("frame", np.sum)
    table = [
        {
            "Case": name,
            "Device time" if ON_GPU else "CPU time": times[name],
            f"For a {per}": times[name] / float(count(lengths)),
            "Temp MB": runs[name].temp_mb,
        }
        for name, (_, lengths, _) in inputs.items()
    ]
    note = (
        f"{ROWS} noisy rows, at the defaults. The phrases are one to three of the model's words. "
        "A word piece's logit is its first letter's, less a random 3 to 40."
    )
    yield Table("Beam search at scale", note, table)


def _spellable_words() -> list[str]:
    return [
        word for word in beam_peers.unigrams(arpa()) if set(word) <= speech.vocabulary().characters
    ]


def _phrases(count: int) -> jax_miops.Phrases:
    random, words = np.random.default_rng(0), _spellable_words()
    phrases = [
        " ".join(words[i] for i in random.integers(len(words), size=1 + n % 3))
        for n in range(count)
    ]
    return jax_miops.Phrases(phrases, speech.vocabulary())


def _as_word_pieces(
    rows: Sequence[np.ndarray], classes: int
) -> tuple[list[np.ndarray], dict[str, Any]]:
    """Adds the commonest runs of the words' letters to the vocabulary."""
    letters = list(speech.vocabulary().tokens)
    counts = collections.Counter(
        word[start : start + size]
        for word in (f"|{word}" for word in _spellable_words())
        for size in (2, 3, 4)
        for start in range(len(word) - size + 1)
    )
    pieces = [piece for piece, _ in counts.most_common(classes - len(letters))]
    firsts, random = [letters.index(piece[0]) for piece in pieces], np.random.default_rng(0)
    widened = [
        np.hstack([row, row[:, firsts] - random.uniform(3, 40, (len(row), len(pieces)))])
        for row in rows
    ]
    return widened, {
        "lm": jax_miops.LanguageModel.load(arpa(), jax_miops.Vocabulary(letters + pieces))
    }
