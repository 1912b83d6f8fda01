"""A real model's logits on real speech, with a real language model."""

import functools
import json
import operator

import jax
import pytest
from harness import assert_close, in_float64, on_kernels

import jax_miops


@pytest.fixture
def speech(speech_benchmark):
    return speech_benchmark("speech")


def load(speech, kind):
    lm = jax_miops.LanguageModel.load(speech.folder() / "prompts.arpa.gz", speech.vocabulary())
    return *speech.padded(speech.emissions(kind)), speech.vocabulary(), lm


@pytest.mark.parity
@pytest.mark.waves
@pytest.mark.parametrize("kind", ["clean", "noisy"])
def test_the_kernel_finds_what_the_reference_does(speech, kind):
    def search(ops, logits, lengths, given):
        return ops.ctc_beam_search(logits, lengths, nbest=3, **given)[:-1]

    logits, lengths, vocabulary, lm = load(speech, kind)
    texts = speech.texts()
    given = {"lm": lm, "phrases": jax_miops.Phrases([texts[0].split()[1], texts[1]], vocabulary)}
    arguments = (logits[:3, :100], lengths[:3].clip(0, 100), given)
    actual, expected = (run(search, *arguments) for run in (on_kernels, in_float64))
    jax.tree.map(functools.partial(assert_close, ulps=16, atol=2e-5), actual, expected)


@pytest.mark.parametrize("kind", ["clean", "noisy"])
def test_the_default_beam_searches_as_well_as_the_peers_at_beam_100(speech, kind):
    logits, lengths, vocabulary, lm = load(speech, kind)
    results = json.loads((speech.folder() / "peers.json").read_text())[kind]
    peers = [result for name, result in results.items() if name.endswith(" 100")]
    best = jax_miops.ctc_beam_search(logits, lengths, lm=lm, unknown_score=-23)  # As they score.
    errors = speech.word_errors(vocabulary.decode(best.labels[:, 0]))
    assert errors <= max(peer["word_errors"] for peer in peers)
    # The peers' scores sum all of a text's paths, and not only those that stayed in the beam.
    loss = jax_miops.ctc_loss(logits, best.labels[:, 0, : best.lengths.max()], lengths)
    scores = best.scores[:, 0] - best.ctc_scores[:, 0] - loss
    assert scores.mean() >= max(peer["mean_score"] for peer in peers) - 0.05


def test_hot_words_mend_noisy_speech(speech):
    logits, lengths, vocabulary, lm = load(speech, "noisy")
    long_words = {word for text in speech.texts() for word in text.split() if len(word) > 4}

    def errors(phrases):
        best = jax_miops.ctc_beam_search(logits, lengths, lm=lm, phrases=phrases)
        return speech.word_errors(vocabulary.decode(best.labels[:, 0]))

    assert errors(jax_miops.Phrases(long_words, vocabulary)) < 0.7 * errors(None)


@pytest.fixture
def measured(speech_benchmark):
    return speech_benchmark("decoder")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "most_errors"),
    [("clean", [24, 45, 45, 25, 62, 62, 62]), ("noisy", [167, 240, 240, 168, 265, 265, 265])],
)
def test_no_model_ruins_the_text(measured, kind, most_errors):
    """Greedy decoding makes 46 and 241."""
    errors = [measured.errors(kind, lm=lm) for lm in measured.poor_models.models().values()]
    assert all(map(operator.le, errors, most_errors)), errors


@pytest.mark.slow
@pytest.mark.parametrize("weight", [0.5, 0.75, 1.0, 1.5])
def test_the_default_beam_keeps_up_with_a_poor_model(measured, weight):
    models = measured.poor_models.models()
    for name in "Its likeliest 8 words", "102.lm.gz", "turtle.lm":
        assert measured.nats_behind("noisy", lm=models[name], lm_weight=weight) < 0.5


@pytest.mark.parametrize("kind", ["clean", "noisy"])
def test_names_that_are_not_spoken_do_little_harm(speech, measured, kind):
    *_, vocabulary, model = load(speech, kind)
    names = jax_miops.Phrases(measured.poor_models.unspoken_names(), vocabulary)
    for lm, most_added in (model, 3), (None, 6):
        with_names = measured.errors(kind, lm=lm, phrases=names)
        assert with_names <= measured.errors(kind, lm=lm) + most_added
