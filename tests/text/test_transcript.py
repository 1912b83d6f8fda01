"""`align_transcript` on synthetic logits: what it places, what it passes over, and its errors."""

import string

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_miops import Vocabulary, Word, align_transcript, ctc_align
from jax_miops.text.transcript import extension

from .spoken import LETTERS, aligned, random_sentences, spans_of, speak

TEXT = "the quick brown fox jumps over the lazy dog"
LOGITS, SPANS = speak(TEXT)


def test_a_true_transcript_gets_the_words_of_ctc_align():
    expected = LETTERS.words(*ctc_align(LOGITS / 3, LETTERS.spell(TEXT + " |")))
    words = align_transcript(LOGITS / 3, TEXT, LETTERS)
    assert [word.text for word in words] == TEXT.split()
    assert spans_of(words) == spans_of(expected) == SPANS
    assert {tuple(map(type, word)) for word in words} == {(str, int, int, float)}
    np.testing.assert_allclose([w.score for w in words], [w.score for w in expected], rtol=1e-5)


def test_log_probabilities_are_not_normalised_again():
    log_probs = jax.nn.log_softmax(LOGITS) + np.log(0.5)
    words = align_transcript(log_probs, TEXT, LETTERS, apply_softmax=False)
    assert spans_of(words) == SPANS
    np.testing.assert_allclose([word.score for word in words], 0.5, atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("spoken", "typed"),
    [
        (range(24), range(0, 24, 2)),
        (range(24), [11]),
        (range(24), [0, 23]),
        (range(1, 24, 2), range(24)),
        ([11], range(24)),
        (range(16), range(8, 24)),
        ([*range(8), *range(12, 24)], [*range(12), *range(16, 24)]),
    ],
    ids=["gaps", "excerpt", "ends", "unspoken", "clip", "overlap", "both"],
)
def test_either_side_may_lack_sentences(spoken, typed, seed):
    sentences = random_sentences(24, seed)
    logits, spans = speak(".".join(sentences[i] for i in spoken), seed=seed)
    truth = {i: spans[8 * place : 8 * place + 8] for place, i in enumerate(spoken)}
    expected = [span for i in typed for span in truth.get(i, 8 * [None])]
    assert aligned(logits, " ".join(sentences[i] for i in typed)) == expected


def test_an_excerpt_may_start_and_end_within_sentences():
    text = " ".join(random_sentences(20, 0))
    logits, spans = speak(text)
    assert aligned(logits, " ".join(text.split()[70:77])) == spans[70:77]


@pytest.mark.parametrize("excerpt", ["I'm sorry", "sorry", "I'm", "I'm so", "so very, very sorry!"])
def test_a_short_transcript_is_found_in_a_long_recording(excerpt):
    others = random_sentences(60, 0)
    before = ".".join(others[:30])
    spoken = excerpt.replace(",", "").replace("!", "")
    logits, spans = speak(f"{before} {spoken} {'.'.join(others[30:])}")
    assert aligned(logits, excerpt) == spans[240 : 240 + len(excerpt.split())]


def test_a_short_transcript_matches_only_whole_words():
    logits, spans = speak(".".join(random_sentences(20, 0)) + " oxen box ox yes")
    assert aligned(logits, "ox") == [spans[-2]]
    assert aligned(logits, "xen") == [None]


def test_an_unspoken_word_is_not_fitted_to_the_end_of_a_long_recording():
    logits, _ = speak(" ".join(random_sentences(20, 0)))
    assert aligned(logits / 4, "jazzy") == [None]


def test_most_of_a_short_transcript_is_enough():
    others = random_sentences(60, 0)
    logits, spans = speak(f"{'.'.join(others[:30])} I'm sorry jim {'.'.join(others[30:])}")
    assert aligned(logits, "I'm sorry, Jym") == spans[240:243]


@pytest.mark.parametrize("dtype", [np.float32, np.float16, jnp.bfloat16])
def test_probabilities_give_the_words_of_their_logs(dtype):
    probabilities = np.asarray(jax.nn.softmax(LOGITS / 3)).astype(dtype)
    typed = TEXT.replace("brown", "brawn")
    expected = align_transcript(np.log(probabilities.astype(np.float32)), typed, LETTERS)
    assert align_transcript(probabilities, typed, LETTERS) == expected
    assert align_transcript(np.pad(probabilities, ((0, 99), (0, 0))), typed, LETTERS) == expected


@pytest.mark.parametrize("place", range(9))
def test_one_word_may_be_left_out_or_put_in(place):
    before, after = TEXT.split()[:place], TEXT.split()[place:]
    assert aligned(LOGITS, " ".join(before + after[1:])) == SPANS[:place] + SPANS[place + 1 :]
    words = align_transcript(LOGITS, " ".join([*before, "seemingly", *after]), LETTERS)
    assert words.pop(place) == Word("seemingly", None, None, 0)
    assert spans_of(words) == SPANS


@pytest.mark.parametrize("others", [0, -np.inf])
def test_a_wrong_word_is_placed_with_a_lower_score(others):
    logits = np.where(LOGITS > 7, LOGITS, others)
    words = align_transcript(logits, TEXT.replace("brown", "brawn"), LETTERS)
    assert spans_of(words) == SPANS
    assert 0.5 < words[2].score < 0.9 < words[1].score


def test_a_long_stretch_with_no_exact_word_is_still_placed():
    words = ["".join(each.split()[:3]) for each in random_sentences(90, 0)]
    logits, spans = speak(" ".join(words))
    logits[::3, LETTERS.tokens.index("Z")] = 17  # Every third frame is wrong, but only just.
    found = np.array(aligned(logits, " ".join(words)), float)
    assert abs(found - spans).max() <= 3


def test_a_long_silence_parts_nothing():
    cut = SPANS[4][0]
    logits = np.insert(LOGITS, cut, np.tile(LOGITS[0], (5000, 1)), axis=0)
    expected = SPANS[:4] + [(start + 5000, end + 5000) for start, end in SPANS[4:]]
    assert aligned(logits, TEXT.replace("jumps", "jimps")) == expected


def test_a_repeated_sentence_is_placed_as_often_as_it_is_spoken():
    logits, spans = speak(".".join(20 * [TEXT]))
    assert aligned(logits, " ".join(20 * [TEXT])) == spans
    assert list(filter(None, aligned(logits, " ".join(30 * [TEXT])))) == spans
    assert set(aligned(logits, " ".join(5 * [TEXT]))) < set(spans)


def test_unrelated_text_is_not_spoken():
    logits, _ = speak(".".join(random_sentences(40, 0)))
    assert set(aligned(logits, " ".join(random_sentences(40, 1)))) == {None}


@pytest.mark.parametrize("transcript", ["", " \r\n\t", "\ufeff"])
def test_an_empty_transcript_has_no_words(transcript):
    assert align_transcript(LOGITS, transcript, LETTERS) == []


@pytest.mark.parametrize(
    "logits",
    [LOGITS[:0], LOGITS[:1], LOGITS[:20], np.zeros_like(LOGITS), np.full_like(LOGITS, -np.inf)],
    ids=["no frames", "one frame", "silence", "zeros", "-inf"],
)
def test_nothing_is_spoken_without_speech(logits):
    assert aligned(logits, "the quick 42") == [None, None, None]


@pytest.mark.parametrize("seed", range(20))
def test_words_are_in_order_and_never_overlap(seed):
    rng = np.random.default_rng(seed)
    words = " ".join(random_sentences(6, seed)).split()
    logits, _ = speak(" ".join(words), seed=seed)
    logits += rng.uniform(0, 6) * rng.standard_normal(logits.shape, np.float32)
    typed = [rng.choice([w, "", "7", f"{w} 21st", w[::-1]], p=[0.6] + 4 * [0.1]) for w in words]
    found = align_transcript(logits, " ".join(typed), LETTERS)
    assert [word.text for word in found] == " ".join(typed).split()
    assert all(0 <= word.score <= 1 for word in found)
    spans = np.array(list(filter(None, spans_of(found)))).reshape(-1, 2)
    assert (np.diff([0, *spans.flat, len(logits)]) >= 0).all()
    assert (spans[:, 0] < spans[:, 1]).all()


def test_gaps_run_on_kernels_in_batches_of_two_shapes(monkeypatch):
    shapes = []

    def recorded(logits, *arguments, **options):
        shapes.append(logits.shape)
        return ctc_align(logits, *arguments, **options)

    monkeypatch.setattr(extension, "ctc_align", recorded)
    sentences = random_sentences(100, 0)
    logits, _ = speak(".".join(sentences))
    typed = [f"{each}x" for i, each in enumerate(sentences) if i % 10]
    align_transcript(logits, " ".join(typed), LETTERS)
    assert len(set(shapes)) == 2
    assert len(shapes) < 10


@pytest.mark.slow
def test_the_limits_of_ctc_align_do_not_apply():
    text = ".".join(random_sentences(2500, 0))
    logits, spans = speak(text)
    silence = np.tile(logits[0], (2**20, 1))
    assert len(text) > 2**16
    found = aligned(np.concatenate([silence, logits]), text.replace(".", ". "))
    assert found == [(start + 2**20, end + 2**20) for start, end in spans]


def test_the_blank_may_be_any_class():
    vocabulary = Vocabulary([*string.ascii_lowercase, " ", "'", "?", "_"], blank=-1, delimiter=" ")
    logits, spans = speak(TEXT, vocabulary)
    found = aligned(logits, TEXT.upper().replace("BROWN", "BRAWN"), vocabulary)
    assert found == spans


class Tensor:
    """As PyTorch's is, to NumPy."""

    def __array__(self, dtype=None, copy=None):
        return LOGITS


@pytest.mark.parametrize(
    "convert",
    [
        jnp.asarray,
        lambda x: jnp.asarray(x, jnp.bfloat16),
        lambda x: x.astype(np.float16),
        lambda x: x.astype(">f8"),
        lambda x: np.asfortranarray(x),
        lambda x: x.tolist(),
        lambda x: Tensor(),
    ],
    ids=["jax", "bfloat16", "float16", "big-endian", "by column", "lists", "tensor"],
)
def test_logits_may_be_any_array_of_floats(convert):
    assert aligned(convert(LOGITS), TEXT.replace("brown", "brawn")) == SPANS


def test_the_logits_are_left_as_they_were():
    logits = LOGITS.copy()
    logits.flags.writeable = False
    assert aligned(logits, TEXT) == SPANS


def with_value(value):
    logits = LOGITS.copy()
    logits[7, 3] = value
    return logits


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"logits": with_value(np.nan)}, ValueError, "NaN.*frame 7"),
        ({"logits": with_value(np.nan), "transcript": ""}, ValueError, "NaN.*frame 7"),
        ({"logits": with_value(np.inf)}, ValueError, r"\+inf.*frame 7"),
        ({"logits": LOGITS[None]}, ValueError, r"one recording's, of shape \[T, C\], got \(1, "),
        ({"logits": LOGITS[:, :-1]}, ValueError, "29 classes, but the vocabulary has 30"),
        ({"logits": LOGITS.T}, ValueError, "classes, but the vocabulary has 30"),
        ({"logits": LOGITS.argmax(-1)}, TypeError, "logits must be float"),
        ({"transcript": TEXT.encode()}, TypeError, "or a list of strings, got bytes"),
        ({"transcript": ["the", 7]}, TypeError, "list of strings, but it holds 7"),
        ({"vocabulary": LETTERS.tokens}, TypeError, "vocabulary must be a Vocabulary, got tuple"),
        ({"apply_softmax": "no"}, TypeError, "apply_softmax must be True or False"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    with pytest.raises(error, match=message):
        align_transcript(**{"logits": LOGITS, "transcript": TEXT, "vocabulary": LETTERS} | change)


def test_it_refuses_to_be_traced():
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(lambda logits: aligned(logits, TEXT))(LOGITS)
