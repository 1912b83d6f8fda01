"""Joins real utterances into recordings whose transcripts are flawed, and judges their alignments.

A word's true frames are those of its clean utterance's own alignment, for the noisy speech too.
"""

import functools
import re
from collections.abc import Callable, Sequence
from pydoc_data.topics import topics
from typing import NamedTuple

import numpy as np
import speech

import jax_miops

TOLERANCE = round(0.2 * speech.FRAMES_PER_SECOND)
DIGITS = "ZERO ONE TWO THREE FOUR FIVE SIX SEVEN EIGHT NINE".split()  # noqa: SIM905
ACCENTS = str.maketrans("aeiouc", "áèïôüç")

Span = tuple[int, int] | None


class Utterance(NamedTuple):
    logits: np.ndarray
    words: list[str]
    spans: list[tuple[int, int]]


class Recording(NamedTuple):
    logits: np.ndarray
    lines: list[list[str]]  # The transcript's words, by utterance.
    truth: list[Span]  # For each word. None if it is never spoken.

    @property
    def transcript(self) -> str:
        """On one line, so that nothing marks where an utterance ends."""
        return " ".join(word for line in self.lines for word in line)


class Tally(NamedTuple):
    placed: int
    spoken: int
    reported: int
    unspoken: int


def judge(truth: Sequence[Span], spans: Sequence[Span]) -> Tally:
    """Counts the spoken words that are right at both ends, and the unspoken ones reported so."""
    pairs = list(zip(truth, spans, strict=True))
    is_placed = [
        span is not None and max(abs(true[0] - span[0]), abs(true[1] - span[1])) <= TOLERANCE
        for true, span in pairs
        if true
    ]
    is_reported = [span is None for true, span in pairs if not true]
    return Tally(sum(is_placed), len(is_placed), sum(is_reported), len(is_reported))


def spans_of(words: Sequence[jax_miops.Word]) -> list[Span]:
    return [None if word.start is None else (word.start, word.end) for word in words]


@functools.cache
def utterances(kind: str) -> list[Utterance]:
    vocabulary = speech.vocabulary()
    padded, frames = speech.padded(speech.emissions("clean"))
    labels, lengths = vocabulary.encode(speech.texts())
    aligned = vocabulary.words(*jax_miops.ctc_align(padded, labels, frames, lengths))
    return [
        Utterance(logits, [word.text for word in words], spans_of(words))
        for logits, words in zip(speech.emissions(kind), aligned, strict=True)
    ]


def join(pool: Sequence[Utterance], is_spoken: np.ndarray, is_typed: np.ndarray) -> Recording:
    logits, lines, truth, now = [], [], [], 0
    for each, spoken, typed in zip(pool, is_spoken, is_typed, strict=True):
        if typed:
            lines.append(each.words)
            truth += [(now + start, now + end) if spoken else None for start, end in each.spans]
        if spoken:
            logits.append(each.logits)
            now += len(each.logits)
    return Recording(np.concatenate(logits), lines, truth)


def shuffled(pool: Sequence[Utterance], rng: np.random.Generator) -> list[Utterance]:
    return [pool[i] for i in rng.permutation(len(pool))]


def _all(count: int, rng: np.random.Generator) -> np.ndarray:
    return np.ones(count, bool)


def _two_thirds(count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(count) >= count // 3


def _a_run(count: int, rng: np.random.Generator) -> np.ndarray:
    start = rng.integers(count - 5)
    return np.isin(np.arange(count), range(start, start + 5))


# Which utterances are spoken, and which are typed.
FLAWS: dict[str, tuple[Callable, Callable]] = {
    "Complete": (_all, _all),
    "A third missing": (_all, _two_thirds),
    "An excerpt": (_all, _a_run),
    "A third never spoken": (_two_thirds, _all),
    "A short clip": (_a_run, _all),
    "A third missing, a third never spoken": (_two_thirds, _two_thirds),
}


def flawed(pool: Sequence[Utterance], flaw: str, seed: int) -> Recording:
    rng = np.random.default_rng(seed)
    return join(shuffled(pool, rng), *(choose(len(pool), rng) for choose in FLAWS[flaw]))


def as_typed(pool: Sequence[Utterance], seed: int) -> Recording:
    """With mixed case, quotes, accents, digits and punctuation."""
    rng = np.random.default_rng(seed)

    def retype(word: str) -> str:
        word = str(DIGITS.index(word)) if word in DIGITS else word.lower().replace("'", "\u2019")
        word = word.translate(ACCENTS) if rng.random() < 0.1 else word
        word = word.capitalize() if rng.random() < 0.2 else word
        return rng.choice(["{}", "{},", "“{}”", "({})", "'{}'"], p=[0.8] + 4 * [0.05]).format(word)

    recording = flawed(pool, "Complete", seed)
    lines = [[*map(retype, line[:-1]), retype(line[-1]) + "."] for line in recording.lines]
    return recording._replace(lines=lines)


def with_wrong_words(pool: Sequence[Utterance], seed: int) -> Recording:
    """One word in twenty is left out, and as many others are put in."""
    rng = np.random.default_rng(seed)
    recording = flawed(pool, "Complete", seed)
    known = sorted(set(recording.transcript.split()))
    lines, truth, spans = [], [], iter(recording.truth)
    for line in recording.lines:
        pairs = []
        for word, span in zip(line, spans, strict=False):
            pairs += [(word, span)] if rng.random() >= 0.05 else []
            pairs += [(known[rng.integers(len(known))], None)] if rng.random() < 0.05 else []
        lines.append([word for word, _ in pairs])
        truth += [span for _, span in pairs]
    return Recording(recording.logits, lines, truth)


def unrelated_text(count: int) -> str:
    """That many words of English, from the reference manual that comes with Python."""
    return " ".join(re.findall(r"[A-Za-z]+", " ".join(topics.values()))[:count])


def hours_long(pool: Sequence[Utterance], hours: float, order: str, seed: int) -> Recording:
    """Rounds of the pool, in "the same" order, "shuffled", or "enciphered" so that none repeats.

    The recording and the transcript each lack a tenth of the utterances, and three stretches.
    """
    rng = np.random.default_rng(seed)
    frames = hours * 3600 * speech.FRAMES_PER_SECOND
    rounds = []
    while 0.8 * sum(len(each.logits) for each in rounds) < frames:  # Enough to leave some out.
        each_round = pool if order == "the same" else shuffled(pool, rng)
        rounds += _enciphered(each_round, rng) if order == "enciphered" else each_round
    is_spoken, is_typed = rng.random((2, len(rounds))) >= 0.1
    # In the same order, text that is a round out of place fits as well as the truth. With stretches
    # of a third of a round, it more often than not matches more letters, so these are short.
    length = len(pool) // 10 if order == "the same" else len(rounds) // 40
    for i, start in enumerate(np.linspace(0, 0.9 * len(rounds), 6, dtype=int)):
        stretch = slice(start, start + length)
        is_spoken[stretch], is_typed[stretch] = i % 2 == 0, i % 2 == 1
    count = np.searchsorted(np.cumsum([len(each.logits) for each in rounds] * is_spoken), frames)
    return join(rounds[: count + 1], is_spoken[: count + 1], is_typed[: count + 1])


def _enciphered(pool: Sequence[Utterance], rng: np.random.Generator) -> list[Utterance]:
    """Swaps the letters, in the logits and the text alike."""
    tokens = np.array(speech.vocabulary().tokens)
    letters = np.flatnonzero(np.char.isalpha(tokens))
    old = np.arange(len(tokens))
    old[letters] = rng.permutation(letters)
    cipher = str.maketrans("".join(tokens[old[letters]]), "".join(tokens[letters]))
    return [
        Utterance(logits[:, old], [word.translate(cipher) for word in words], spans)
        for logits, words, spans in pool
    ]
