"""How safe beam search's defaults are on real speech, and `Decoder` in use."""

import collections
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import beam
import jax
import numpy as np
import poor_models
import speech
from measure import Row, Table
from rapidfuzz.distance import Levenshtein
from speech import FRAMES_PER_SECOND

import jax_miops

KINDS: tuple[speech.Kind, ...] = "clean", "noisy"
LM_WEIGHTS = 0.5, 0.75, 1.0, 1.5  # The most for each default beam size but the widest.
WIDE = {"beam_size": 256, "beam_threshold": 40}
STREAM_SECONDS, CHUNK_SECONDS = 3600, 2


def search(kind: speech.Kind, **options: Any) -> jax_miops.Hypotheses:
    return jax_miops.ctc_beam_search(*speech.padded(speech.emissions(kind)), **options)


def texts(kind: speech.Kind, **options: Any) -> list[str]:
    return speech.vocabulary().decode(search(kind, **options).labels[:, 0])


def errors(kind: speech.Kind, **options: Any) -> int:
    return speech.word_errors(texts(kind, **options))


def nats_behind(kind: speech.Kind, **options: Any) -> float:
    """How far the mean score lies below that of a wide search."""
    wide, narrow = search(kind, **options, **WIDE), search(kind, **options)
    return float((wide.scores - narrow.scores).mean())


def defaults() -> Iterator[Table]:
    if not speech.is_present():
        return
    models = poor_models.models()
    greedy = {kind: _greedy_errors(kind) for kind in KINDS}
    rows = [_with_model(name, lm) for name, lm in models.items()]
    note = (
        f"Word errors on clean / noisy speech, where greedy decoding makes {_pair(greedy)}. The "
        "last two models are of other tasks. The last column is how far the default beam's mean "
        "score lies below that of beam 256 and threshold 40, at the worst `lm_weight` of "
        f"{', '.join(map(str, LM_WEIGHTS))}."
    )
    yield Table("Poor language models", note, rows)

    rows = [_with_weight(weight, models["The model"]) for weight in LM_WEIGHTS]
    note = (
        "Clean / noisy speech, with the model that suits it. Times are CPU microseconds a frame, "
        "over all threads."
    )
    yield Table("The beam and the weight", note, rows)

    rows = [_with_names(name, lm) for name, lm in [("None", None), *models.items()][:2]]
    note = (
        "Clean / noisy speech. The names are 200 first names that are not spoken. The rare words "
        "are those spoken that are outside the model's likeliest 3,000, and join the names."
    )
    yield Table("Hot words", note, rows)


def _pair(by_kind: dict[speech.Kind, Any]) -> str:
    return " / ".join(map(str, by_kind.values()))


def _greedy_errors(kind: speech.Kind) -> int:
    labels = jax_miops.ctc_greedy_decode(*speech.padded(speech.emissions(kind))).labels
    return speech.word_errors(speech.vocabulary().decode(labels))


def _with_model(name: str, lm: jax_miops.LanguageModel) -> Row:
    def behind(kind: speech.Kind) -> str:
        return f"{max(nats_behind(kind, lm=lm, lm_weight=each) for each in LM_WEIGHTS):.2f}"

    return {
        "Model": name,
        "Defaults": _pair({kind: errors(kind, lm=lm) for kind in KINDS}),
        "`unknown_score=-23`": _pair({k: errors(k, lm=lm, unknown_score=-23) for k in KINDS}),
        "Nats behind a wide search": _pair({kind: behind(kind) for kind in KINDS}),
    }


def _with_weight(weight: float, lm: jax_miops.LanguageModel) -> Row:
    sizes = {"default": None, "beam 32": 32}

    def call_of(kind: speech.Kind, size: int | None) -> Callable[[], object]:
        arguments = *speech.padded(speech.emissions(kind)), {"lm": lm}
        step = jax.jit(functools.partial(beam.search, lm_weight=weight, beam_size=size))
        return functools.partial(step, *jax.device_put(arguments, jax.devices("cpu")[0]))

    times = {
        kind: beam.cpu_microseconds({name: call_of(kind, size) for name, size in sizes.items()})
        for kind in KINDS
    }
    frames = {kind: sum(map(len, speech.emissions(kind))) for kind in KINDS}
    default_size = search("clean", lm=lm, lm_weight=weight).state.shape[1]
    row: Row = {"`lm_weight`": weight, "Default beam": default_size}
    for name, size in sizes.items():
        options = {"lm": lm, "lm_weight": weight, "beam_size": size}
        row[f"Errors, {name}"] = _pair({k: errors(k, **options) for k in KINDS})
        row[f"Time, {name}"] = _pair({k: f"{times[k][name] / frames[k]:.1f}" for k in KINDS})
    return row


def _with_names(name: str, lm: jax_miops.LanguageModel | None) -> Row:
    names, rare = poor_models.unspoken_names(), poor_models.rare_spoken_words()

    def decoded(phrases: Any) -> dict[speech.Kind, list[str]]:
        tables = phrases and jax_miops.Phrases(phrases, speech.vocabulary())
        return {kind: texts(kind, lm=lm, phrases=tables) for kind in KINDS}

    def errors_with(phrases: Any) -> str:
        return _pair({kind: speech.word_errors(each) for kind, each in decoded(phrases).items()})

    def found_with(phrases: Any) -> str:
        return _pair({kind: _count_found(rare, each) for kind, each in decoded(phrases).items()})

    return {
        "Model": name,
        "Errors": errors_with(None),
        "With names": errors_with(names),
        "With names at bonus 10": errors_with(dict.fromkeys(names, 10)),
        "Rare words found": found_with(None),
        "As hot words": found_with(names + rare),
        "At bonus 10": found_with(dict.fromkeys(names + rare, 10)),
    }


def _count_found(wanted: Sequence[str], decoded: list[str]) -> int:
    def counts(text: str) -> collections.Counter[str]:
        return collections.Counter(word for word in text.split() if word in wanted)

    pairs = zip(decoded, speech.texts(), strict=True)
    return sum((counts(text) & counts(truth)).total() for text, truth in pairs)


def use() -> Iterator[Table]:
    if not speech.is_present():
        return
    decoder = jax_miops.Decoder(speech.vocabulary(), lm=speech.folder() / "prompts.arpa.gz")
    note = (
        f"Decoding the 50 utterances one at a time compiles {_count_programs(decoder)} programs. "
        f"Here they are shuffled into an hour, and fed in chunks of {CHUNK_SECONDS} s. A word's "
        "wait runs from its end to that of the chunk that makes it final. A chunk's time is the "
        "median over the first or the last tenth."
    )
    yield Table("A stream of an hour", note, [_stream(decoder, kind) for kind in KINDS])
    note = "`tune` sees every other noisy utterance, and word errors are counted on the rest."
    yield Table("Tuning", note, [_tuning(decoder, half) for half in (0, 1)])


def _count_programs(decoder: jax_miops.Decoder) -> int:
    events: list[str] = []
    jax.clear_caches()
    jax.monitoring.register_event_duration_secs_listener(lambda name, _, **__: events.append(name))
    for row in speech.emissions("clean"):
        decoder(row)
    return sum(name.endswith("backend_compile_duration") for name in events)


def _stream(decoder: jax_miops.Decoder, kind: speech.Kind) -> Row:
    rows, random = speech.emissions(kind), np.random.default_rng(0)
    frames, step = STREAM_SECONDS * FRAMES_PER_SECOND, CHUNK_SECONDS * FRAMES_PER_SECOND
    rounds = 1 + frames // sum(map(len, rows))
    logits = np.concatenate([rows[i] for _ in range(rounds) for i in random.permutation(50)])
    logits = logits[:frames]

    stream, words, waits, seconds = decoder.stream(), [], [], []
    for start in range(0, frames, step):
        clock = time.perf_counter()
        final, _ = stream.feed(logits[start : start + step])
        seconds.append(time.perf_counter() - clock)
        words += final
        waits += [(start + step - word.end) / FRAMES_PER_SECOND for word in final]
    streamed = [word.text for word in words + stream.finish()]

    # One search of all the frames, in which nothing is settled early.
    lm = jax_miops.LanguageModel.load(speech.folder() / "prompts.arpa.gz", decoder.vocabulary)
    whole = decoder.vocabulary.decode(jax_miops.ctc_beam_search(logits, lm=lm).labels[0]).split()
    in_one_call = decoder(logits).text.split()
    tenth = len(seconds) // 10
    return {
        "Speech": kind,
        "Words unlike one call's, %": 100
        * Levenshtein.distance(streamed, in_one_call)
        / len(whole),
        "Unlike the op's, %": 100 * Levenshtein.distance(streamed, whole) / len(whole),
        "Median wait, s": float(np.median(waits)),
        "Longest wait, s": max(waits),
        "First chunks, ms": 1e3 * float(np.median(seconds[:tenth])),
        "Last chunks, ms": 1e3 * float(np.median(seconds[-tenth:])),
    }


def _tuning(decoder: jax_miops.Decoder, half: int) -> Row:
    rows, truths = speech.emissions("noisy"), speech.texts()
    tuned = decoder.tune(rows[half::2], None, truths[half::2])

    def errors_of(decoder: jax_miops.Decoder) -> int:
        pairs = zip(decoder(rows[1 - half :: 2]), truths[1 - half :: 2], strict=True)
        return sum(Levenshtein.distance(each.text.split(), truth.split()) for each, truth in pairs)

    return {
        "Tuned on": ("Even", "Odd")[half] + " utterances",
        "`lm_weight`": tuned.lm_weight,
        "`word_bonus`": tuned.word_bonus,
        "Errors before": errors_of(decoder),
        "Errors after": errors_of(tuned),
    }
