"""`align_transcript` on wav2vec2's logits of real speech, joined as the benchmark joins them."""

import numpy as np
import pytest

import jax_miops

SEEDS = range(500, 505)
FLAWS = ["Complete", "A third missing", "An excerpt", "A third never spoken", "A short clip"]


@pytest.fixture
def recordings(speech_benchmark):
    return speech_benchmark("recordings")


def spans(recordings, logits, transcript):
    words = jax_miops.align_transcript(logits, transcript, recordings.speech.vocabulary())
    return recordings.spans_of(words)


def tally(recordings, cases):
    tallies = [
        recordings.judge(each.truth, spans(recordings, each.logits, each.transcript))
        for each in cases
    ]
    return recordings.Tally(*np.sum(tallies, axis=0))


@pytest.mark.parametrize("flaw", FLAWS)
@pytest.mark.parametrize(("kind", "target"), [("clean", 0.98), ("noisy", 0.9)])
def test_flawed_transcripts(recordings, flaw, kind, target):
    pool = recordings.utterances(kind)
    total = tally(recordings, [recordings.flawed(pool, flaw, seed) for seed in SEEDS])
    assert total.placed >= target * total.spoken > 0
    assert total.reported >= target * total.unspoken


def test_mixed_case_quotes_accents_digits_and_punctuation(recordings):
    pool = recordings.utterances("clean")
    total = tally(recordings, [recordings.as_typed(pool, seed) for seed in SEEDS])
    assert total.placed >= 0.96 * total.spoken > 0


def test_unrelated_text_is_not_spoken(recordings):
    logits = recordings.flawed(recordings.utterances("clean"), "Complete", 0).logits
    found = spans(recordings, logits, recordings.unrelated_text(600))
    assert found.count(None) >= 0.98 * len(found) > 0


@pytest.mark.slow
@pytest.mark.parametrize("order", ["the same", "shuffled"])
def test_three_hours_with_gaps_on_both_sides(recordings, order):
    total = tally(
        recordings, [recordings.hours_long(recordings.utterances("clean"), 3, order, 500)]
    )
    assert total.placed >= 0.97 * total.spoken > 0
