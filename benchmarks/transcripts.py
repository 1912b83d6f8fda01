"""Aligning flawed transcripts of real speech, beside ctc-segmentation.

Each long recording has a process of its own, so that compiling and memory show.
"""

import functools
import json
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import recordings
import scipy.special
import speech
from measure import Row, Table, memory_mb, peer
from recordings import Recording, Span, Tally

import jax_miops

SEEDS = range(1000, 1040)
HOURS = (3, 0.75, 12)  # The first is for every kind of transcript, and the others show the growth.
# The peer's window holds a whole short recording. Its default, 8,000 frames, loses a tenth of the
# words. Its table has a float for each letter and frame of the window, which doubles if it is lost.
PEER_WINDOW, PEER_HOURS, PEER_TABLE_BYTES = 12_000, 3, 10**10
PEER_MIN_SCORE = -2.0  # An utterance that it scores lower counts as unspoken.

Lines = Sequence[Sequence[str]]


class Outcome(NamedTuple):
    spans: list[Span] | None = None  # None if the aligner is missing, or refuses.
    cpu: float = math.nan
    peak_mb: float = math.nan


def transcripts() -> Iterator[Table]:
    if not speech.is_present():
        return
    makers = {flaw: functools.partial(recordings.flawed, flaw=flaw) for flaw in recordings.FLAWS}
    makers["Capitals, quotes, accents, digits"] = recordings.as_typed
    makers["One word in ten wrong"] = recordings.with_wrong_words
    note = (
        f"Percent of the words of {len(SEEDS)} recordings, each of up to 3.5 minutes. A spoken "
        "word is right within 0.2 s at both ends, and an unspoken one if it is reported so. Worst "
        "is the lowest share of spoken words in one recording. The peer is ctc-segmentation, which "
        "is told where utterances end. Recordings that it refuses are left out of its shares."
    )
    rows = [
        _quality(name, make, kind) for kind in ("clean", "noisy") for name, make in makers.items()
    ]
    yield Table("Aligning transcripts", note, rows)
    note = (
        "Clean speech, in a fresh process. CPU seconds include compiling, and peak is the whole "
        "process's resident memory. With gaps, each side lacks a tenth of the utterances and three "
        "stretches: each a fortieth of the whole, or 5 utterances where the rounds are the same. "
        "Of the other transcripts, only the repeated sentence is ever spoken, and "
        "its copies have no one true place."
    )
    yield Table("Aligning long recordings", note, [_cost(*case) for case in _long_cases()])


def ours(logits: np.ndarray, lines: Lines) -> list[Span]:
    transcript = " ".join(word for line in lines for word in line)
    return recordings.spans_of(jax_miops.align_transcript(logits, transcript, speech.vocabulary()))


def segmentation(logits: np.ndarray, lines: Lines) -> list[Span] | None:
    """A word runs from its first letter to its last. An utterance that scores low is unspoken."""
    library, vocabulary = peer("ctc_segmentation"), speech.vocabulary()
    if not library:
        return None
    config = library.CtcSegmentationParameters(
        char_list=list(vocabulary.tokens),
        index_duration=1,
        min_window_size=PEER_WINDOW,
        blank_transition_cost_zero=True,  # Lets it pass over speech between utterances.
    )
    spelt = [[_letters(word) for word in line] for line in lines]
    labels = [np.array(vocabulary.spell(" ".join(line)), int) for line in spelt]
    try:
        truth, firsts = library.prepare_token_list(config, labels)
        config.max_window_size = min(config.max_window_size, PEER_TABLE_BYTES // (4 * len(truth)))
        log_probs = scipy.special.log_softmax(logits, -1)
        frames, scores, _ = library.ctc_segmentation(config, log_probs, truth)
        segments = library.determine_utterance_segments(config, firsts, scores, frames, labels)
    except (AssertionError, IndexError):  # The text is longer than the audio, or the path is lost.
        return None
    spans: list[Span] = []
    for line, first, (_, _, score) in zip(spelt, firsts, segments, strict=False):
        letter = first + 1
        for word in line:
            if word and score >= PEER_MIN_SCORE:
                spans.append((int(frames[letter]), int(frames[letter + len(word) - 1]) + 1))
            else:
                spans.append(None)
            letter += len(word) + bool(word)
    return spans


def _letters(word: str) -> str:
    """The peer leaves out what the vocabulary lacks."""
    return "".join(each for each in word.upper() if each in speech.vocabulary().alphabet.characters)


def _quality(name: str, make: Callable[..., Recording], kind: str) -> Row:
    cases = [make(recordings.utterances(kind), seed=seed) for seed in SEEDS]
    own = [recordings.judge(each.truth, ours(each.logits, each.lines)) for each in cases]
    answers = [(each.truth, segmentation(each.logits, each.lines)) for each in cases]
    peers = [recordings.judge(truth, spans) for truth, spans in answers if spans is not None]
    (spoken, unspoken), (peer_spoken, peer_unspoken) = _percents(own), _percents(peers)
    return {
        "Speech": kind,
        "Transcript": name,
        "Spoken": spoken,
        "Worst": min(_percents([each])[0] for each in own),
        "Unspoken": unspoken,
        "Peer, spoken": peer_spoken,
        "Peer, unspoken": peer_unspoken,
        "Peer, refused": len(cases) - len(peers) if peer("ctc_segmentation") else math.nan,
    }


def _percents(tallies: Sequence[Tally]) -> tuple[float, float]:
    placed, spoken, reported, unspoken = map(sum, zip(Tally(0, 0, 0, 0), *tallies, strict=True))
    return 100 * placed / (spoken or math.nan), 100 * reported / (unspoken or math.nan)


def _long_cases() -> Iterator[tuple[str, float, Recording]]:
    pool, hours, seed = recordings.utterances("clean"), HOURS[0], SEEDS[0]
    for order in "the same", "enciphered", "shuffled":
        recording = recordings.hours_long(pool, hours, order, seed)
        yield f"With gaps, {order} rounds", hours, recording
    count, sentence = len(recording.truth), pool[0].words
    words = recordings.unrelated_text(count).split()
    unrelated = [words[i : i + 10] for i in range(0, len(words), 10)]
    yield "Empty", hours, Recording(recording.logits, [], [])
    yield "Unrelated", hours, Recording(recording.logits, unrelated, len(words) * [None])
    repeated = count // len(sentence) * [sentence]
    yield "One sentence repeated", hours, Recording(recording.logits, repeated, [])
    for hours in HOURS[1:]:
        yield "With gaps, shuffled rounds", hours, recordings.hours_long(pool, hours, order, seed)


def _cost(name: str, hours: float, recording: Recording) -> Row:
    def percents(outcome: Outcome) -> tuple[float, float]:
        is_judged = outcome.spans is not None and recording.truth
        return _percents([recordings.judge(recording.truth, outcome.spans)] if is_judged else [])

    own = _in_new_process("ours", recording)
    has_peer = peer("ctc_segmentation") and hours <= PEER_HOURS
    other = _in_new_process("peer", recording) if has_peer else Outcome()
    return {
        "Transcript": name,
        "Hours": str(hours),
        "Words": f"{len(own.spans):,}",
        "Placed": f"{sum(span is not None for span in own.spans):,}",
        "Spoken": percents(own)[0],
        "Unspoken": percents(own)[1],
        "CPU s": own.cpu,
        "Peak MB": own.peak_mb,
        "Peer, spoken": "refused" if has_peer and other.spans is None else percents(other)[0],
        "Peer, CPU s": other.cpu,
        "Peer, peak MB": other.peak_mb,
    }


def _in_new_process(aligner: str, recording: Recording) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "logits.npy"), recording.logits)
        Path(folder, "lines.json").write_text(json.dumps(recording.lines))
        subprocess.run([sys.executable, __file__, aligner, folder], check=True)
        return Outcome(*json.loads(Path(folder, "outcome.json").read_text()))


def _align_once(aligner: str, folder: Path) -> None:
    logits, lines = np.load(folder / "logits.npy"), json.loads((folder / "lines.json").read_text())
    start = time.process_time()
    spans = (ours if aligner == "ours" else segmentation)(logits, lines)
    outcome = Outcome(spans, time.process_time() - start, memory_mb("VmHWM"))
    (folder / "outcome.json").write_text(json.dumps(outcome))


if __name__ == "__main__":
    _align_once(sys.argv[1], Path(sys.argv[2]))
