"""Beam search on real speech: its quality and CPU time beside the peers, and how it scales."""

import collections
import functools
import gzip
import math
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import beam_peers
import jax
import numpy as np
import speech
from beam_peers import LM_WEIGHT, UNKNOWN_SCORE, WORD_BONUS, Setting
from measure import ON_GPU, Row, Table, model_paths, run_jax
from speech import padded, word_errors

import jax_miops

ROWS = 256 if ON_GPU else 50
ROUNDS = 10
SPARE_ERRORS = 2  # So that no decoder runs a far wider search for one word.
OUR_SETTINGS = beam_peers.grid(beam_size=(16, 24, 32), beam_threshold=(4, 5, 6, 8, 10, 12))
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
    """Judges a search by what the peers maximise, with the whole CTC sum of each text."""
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


class Contender(NamedTuple):
    setting: Setting
    call: Callable[[], Any]  # What is timed.
    as_texts: Callable[[Any], list[str]] = list


def quality() -> Iterator[Table]:
    if not speech.is_present():
        return
    rows = [row for kind in ("clean", "noisy") for row in _decoders_on(kind)]
    note = (
        "50 utterances, with a trigram model of other prompts of the same telephone system, so an "
        "in-domain one. Each decoder runs at the fastest setting of a grid that is equal: within "
        f"{SPARE_ERRORS} word errors of our defaults on this same speech. One that has none runs "
        "that near its own best. The score is the mean of what the peers maximise, with a fixed "
        "cost for an unknown word. Times are "
        "CPU microseconds a frame, over all threads."
    )
    yield Table("Beam search", note, rows)


def _decoders_on(kind: str) -> Iterator[Row]:
    logits, lengths = padded(speech.emissions(kind))
    arguments = jax.device_put((logits, lengths, {"lm": model()}), jax.devices("cpu")[0])
    step = jax.jit(search, static_argnames="beam_size")

    def ours(setting: Setting) -> Contender:
        call = functools.partial(step, *arguments, **setting)
        jax.block_until_ready(call())  # Compiles it.
        return Contender(setting, call, speech.vocabulary().decode)

    log_probs = np.asarray(jax.nn.log_softmax(logits))
    utterances = [each[:length] for each, length in zip(log_probs, lengths, strict=True)]

    def theirs(peer: beam_peers.Peer, setting: Setting) -> Contender:
        decode = peer.decoder_at(setting)
        return Contender(setting, lambda: list(map(decode, utterances)))

    chosen = {"Ours, defaults": ours({}), "Ours, wide": ours({"beam_size": 100})}
    most_errors = _try(chosen["Ours, defaults"])[0] + SPARE_ERRORS
    chosen["Ours"] = _fastest(map(ours, OUR_SETTINGS), most_errors)
    for name, peer in beam_peers.installed(speech.vocabulary(), arpa()).items():
        chosen[name] = _fastest((theirs(peer, each) for each in peer.settings), most_errors)

    times = cpu_microseconds({name: each.call for name, each in chosen.items()})
    for name, (setting, call, as_texts) in chosen.items():
        texts = as_texts(call())
        yield {
            "Speech": kind,
            "Decoder": name,
            "Setting": ", ".join(f"`{key}={value}`" for key, value in setting.items()) or "-",
            "Word errors": word_errors(texts),
            "Equal": "yes" if word_errors(texts) <= most_errors else "no",
            "Mean score": f"{mean_score(logits, lengths, texts):.2f}",
            "Time": times[name] / float(lengths.sum()),
        }


def _try(contender: Contender) -> tuple[int, float]:
    """Its word errors, and the CPU seconds of one run."""
    start = _settled_cpu_seconds()
    result = jax.block_until_ready(contender.call())
    seconds = _settled_cpu_seconds() - start
    return word_errors(contender.as_texts(result)), seconds


def _fastest(contenders: Iterable[Contender], most_errors: int) -> Contender:
    tried = [(*_try(each), each) for each in contenders]
    fewest = min(errors for errors, _, _ in tried)
    limit = most_errors if fewest <= most_errors else fewest + SPARE_ERRORS
    return min((each for each in tried if each[0] <= limit), key=lambda each: each[1])[2]


def scaling() -> Iterator[Table]:
    if not speech.is_present():
        return
    rows = (speech.emissions("noisy") * 6)[:ROWS]
    with_model = {"lm": model()}
    cases = {
        "No model": (rows, {}),
        "The model": (rows, with_model),
        "The model and 1,000 phrases": (rows, with_model | {"phrases": _phrases(1000)}),
        "A traced `lm_weight` of 0.5": (rows, with_model | {"lm_weight": 0.5}),
        "A traced `lm_weight` of 1.5": (rows, with_model | {"lm_weight": 1.5}),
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
    repeated = ", which are 50 utterances repeated" if ROWS > 50 else ""
    note = (
        f"{ROWS} noisy rows{repeated}, at the defaults where no weight is named. Only the labels "
        "are used. "
        "The phrases are one to three of the model's words. "
        "A word piece's logit is its first letter's, less a random 3 to 40."
    )
    yield Table("Beam search at scale", note, table)


def _spellable_words() -> list[str]:
    return [
        word
        for word in beam_peers.unigrams(arpa())
        if set(word) <= speech.vocabulary().alphabet.characters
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
