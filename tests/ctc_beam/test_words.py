"""The search, on the words of real vocabularies and on phrases as people type them."""

import string
import unicodedata

import numpy as np
import pytest
from harness import on_kernels
from text.ngram_models import LOWER, load, unigram_model
from text.scripts import SCRIPTS, random_texts, vocabularies
from text.spoken import doubtful, heard

import jax_miops
from jax_miops import Phrases, Vocabulary

MIXED = Vocabulary(["<pad>", " ", *string.ascii_letters, *string.digits, *".,'():$"])
CHINESE = Vocabulary(["<pad>", "|", *"我们去北京背景张三章今天。"])
BYTES = Vocabulary(["<pad>", "▁", "▁a", *(f"<0x{byte:02X}>" for byte in range(256))])


def search(logits, **options):
    """On one padded shape, so that few programs are compiled."""

    def run(ops, logits, length, given):
        return ops.ctc_beam_search(logits, length, **given)

    return on_kernels(run, np.pad(logits, ((0, -len(logits) % 64), (0, 0))), len(logits), options)


def text_of(logits, vocabulary, phrases=None, **options):
    if phrases is not None:
        options["phrases"] = Phrases(phrases, vocabulary)
    best = search(logits, **options)
    assert np.isfinite(best.scores[0])
    return vocabulary.decode(best.labels[0])


def bonus_of(text, vocabulary, phrases):
    best = search(heard(text, vocabulary, lead=60), phrases=Phrases(phrases, vocabulary))
    return round(float(best.scores[0] - best.ctc_scores[0]), 3)


@pytest.fixture
def model_of(tmp_path):
    return lambda text, vocabulary: load(
        tmp_path, unigram_model(dict.fromkeys([*text.split(), "</s>"], -1)), vocabulary
    )


def test_marks_stay_and_cost_nothing(model_of):
    lm = model_of("no thank you", MIXED)
    assert text_of(heard("no, thank you.", MIXED), MIXED, lm=lm) == "no, thank you."
    marked, plain = (
        search(heard(t, MIXED), lm=lm) for t in ("(No), 'thank' . you", "no thank you")
    )
    np.testing.assert_allclose(marked.lm_scores, lm.score("no thank you"), rtol=1e-6)
    np.testing.assert_allclose(*(each.scores - each.ctc_scores for each in (marked, plain)), 1e-5)


@pytest.mark.parametrize(
    ("text", "word"),
    [("mr.", "mr."), ("(mr.),", "mr."), ("mr,", "mr"), ("''tis.", "'tis"), ("'tisk", "tisk")],
)
def test_a_word_that_is_listed_with_its_marks_is_that_word(tmp_path, text, word):
    scores = {"mr.": -1, "mr": -2, "'tis": -3, "tis": -4, "tisk": -5}
    lm = load(tmp_path, unigram_model(scores), MIXED)
    best = search(heard(text, MIXED, lead=30), lm=lm)
    np.testing.assert_allclose(best.lm_scores, scores[word] * np.log(10), rtol=1e-6)


@pytest.mark.parametrize("line", ["{}.", "({}),", "hi, '{}' said"])
def test_a_hot_word_beside_marks(line):
    logits = doubtful(line.format("Marda"), line.format("Marta"), MIXED)
    assert text_of(logits, MIXED, ["Marta"]) == line.format("Marta")


def test_a_phrase_in_lower_case_matches_any_case():
    phrases = {"red fox": 1, "Red Fox": 2, "well": 4}
    bonuses = [bonus_of(text, MIXED, phrases) for text in ("RED foX", "Red Fox", "we'll", "Well")]
    assert bonuses == [1, 3, 0, 4]


@pytest.mark.parametrize("vocabulary", [CHINESE, BYTES], ids=["characters", "bytes"])
def test_chinese_words_and_hot_words_count(model_of, vocabulary):
    logits = doubtful("我们去背景。", "我们去北京。", vocabulary, behind=0.3)
    lm = model_of("我们 去 北京 今天", vocabulary)
    assert text_of(logits, vocabulary) == "我们去背景。"
    assert text_of(logits, vocabulary, ["北京"]) == "我们去北京。"
    best = search(logits, lm=lm)
    assert vocabulary.decode(best.labels[0]) == "我们去北京。"
    np.testing.assert_allclose(best.lm_scores, lm.score("我们 去 北京"), rtol=1e-6)
    logits = doubtful("今天章三去", "今天张三去", vocabulary, behind=0.6)
    assert text_of(logits, vocabulary, ["张三"], lm=lm) == "今天张三去"


def test_a_model_of_spaced_words_needs_no_cuts(model_of):
    assert [model_of(words, BYTES).options.cuts for words in ("a é", "a 水")] == [0, 1]


def test_a_token_of_many_words_is_cut_throughout(model_of):
    vocabulary = Vocabulary(["_", "我", "我们今天去北京"])
    lm = model_of("我 我们 今天 去 北京", vocabulary)
    best = search(heard([1, 2], vocabulary, lead=30), lm=lm)
    np.testing.assert_allclose(best.lm_scores, lm.score("我 我们 今天 去 北京"), rtol=1e-6)


def test_letters_with_no_delimiter_have_words_too(model_of):
    vocabulary = Vocabulary(["<blank>", *string.ascii_lowercase])
    logits = doubtful("theradfox", "theredfox", vocabulary)
    assert text_of(logits, vocabulary, lm=model_of("the red fox", vocabulary)) == "theredfox"
    assert text_of(logits, vocabulary, ["Red fox"]) == "theredfox"


def test_turkish_hot_words():
    vocabulary = Vocabulary(["_", "|", *"i\u0131ş", *"kmrsz"])
    assert bonus_of("\u0131ş\u0131k izmir", vocabulary, {"Iş\u0131k": 1, "İzmir": 2}) == 3


@pytest.mark.parametrize("form", ["NFC", "NFD"])
@pytest.mark.parametrize("tokens", ["acef\u0301", "acefé"], ids=["accent", "composed"])
def test_either_unicode_form_is_the_same_word(model_of, tokens, form):
    vocabulary, word = Vocabulary(f"_|{tokens}"), unicodedata.normalize(form, "Café")
    best = search(heard("café", vocabulary), lm=model_of(word, vocabulary))
    np.testing.assert_allclose(best.lm_scores, -2 * np.log(10), rtol=1e-6)
    assert bonus_of("café", vocabulary, {word: 3}) == 3


@pytest.mark.parametrize("script", SCRIPTS)
@pytest.mark.slow
def test_a_phrase_matches_wherever_its_words_occur(script):
    texts = random_texts(script, 3)
    for vocabulary, text in zip(vocabularies(texts), [*texts, texts[0]], strict=True):
        phrase = " ".join(text.split()[1:3])
        labels = vocabulary.spell(f"{phrase} {text}")
        best = search(heard(labels, vocabulary, lead=60), phrases=Phrases({phrase: 1}, vocabulary))
        assert best.scores[0] - best.ctc_scores[0] >= 2 - 1e-5, (text, vocabulary)


@pytest.mark.parametrize("script", ["Greek", "Vietnamese", "Chinese", "Thai"])
def test_a_model_knows_its_words_however_they_are_spelt(model_of, script):
    (text,) = random_texts(script, 1)
    for vocabulary in vocabularies([text]):
        lm = model_of(text, vocabulary)
        best = search(heard(text, vocabulary, lead=60), lm=lm, word_bonus=0.0)
        np.testing.assert_allclose(best.lm_scores, lm.score(text), rtol=1e-6)


def test_names_as_people_type_them():
    typed = {"José": 1, "O\u2019Brien": 2, "Mary-Jane": 4, "J. Smith": 8}
    vocabulary = Vocabulary(["_", "|", "'", *string.ascii_uppercase])
    assert bonus_of("jose o'brien mary jane j smith", vocabulary, typed) == 15


def test_every_phrase_that_cannot_be_spelt_is_named():
    with pytest.raises(ValueError, match=r"cannot be spelt: '4711', 'R2D2', '\.\.\.'\. In the"):
        Phrases("fox\n4711\nR2D2\r\n...", LOWER)


def test_a_files_text_is_a_phrase_for_each_line():
    assert bonus_of("fox and cat", LOWER, "\ufeffcat\r\n\r\nfox\r\n") == 5


def test_the_default_bonus_grows_with_the_phrase():
    texts = "al", "marta", "alexandria"
    assert [bonus_of(text, LOWER, [text]) for text in texts] == [2.5, 3, 10]
    assert bonus_of("张三", CHINESE, ["张三"]) == 7.5


@pytest.mark.parametrize("text", ["zorba quill", "Invoice 4711: total $128.50"])
def test_unknown_words_are_not_glued_together(model_of, text):
    assert text_of(heard(text, MIXED), MIXED, lm=model_of("the red fox", MIXED)) == text


def test_a_longer_unknown_word_costs_more(model_of):
    lm = model_of("the red fox", LOWER)
    scores = [search(heard("zorbaquill"[:n], LOWER), lm=lm).lm_scores[0] for n in (2, 5, 10)]
    assert scores == sorted(scores, reverse=True) and scores[0] - scores[-1] > 10


@pytest.mark.parity
@pytest.mark.parametrize(("text", "expected"), [("go lift", "go left"), ("go sto", "go stop")])
def test_a_closed_vocabulary_ends_on_known_words(model_of, text, expected):
    lm = model_of("go left stop", LOWER)
    assert text_of(heard(text, LOWER, lead=15), LOWER, lm=lm, unknown_score=-np.inf) == expected


@pytest.mark.parity
def test_a_narrow_beam_keeps_a_hypothesis_that_can_finish(model_of):
    lm = model_of("go elephants elegantly", LOWER)
    options = {"lm": lm, "unknown_score": -np.inf, "beam_size": 2}
    logits = doubtful("go elep", "go eleg", LOWER)
    best = on_kernels(lambda ops, x: ops.ctc_beam_search(x, **options), logits)
    assert LOWER.decode(best.labels[0]) == "go"


@pytest.mark.parity
@pytest.mark.parametrize("text", ["go to the shop now", "now go to the shop"])
def test_a_ban_leaves_the_other_words(text):
    words = text_of(heard(text, LOWER, lead=20), LOWER, {"now": -np.inf}).split()
    assert "now" not in words and "go to the shop" in " ".join(words)


@pytest.mark.parity
def test_a_text_comes_back_even_if_each_one_breaks_a_rule(model_of):
    logits = np.where(heard("now zzz", LOWER) > 0, 0, -np.inf).astype(np.float32)
    options = {"lm": model_of("go", LOWER), "unknown_score": -np.inf}
    assert text_of(logits, LOWER, {"now": -np.inf}, **options) == "now zzz"


@pytest.mark.parity
@pytest.mark.parametrize("said", ["barta", "marda", "martz"])
@pytest.mark.parametrize(
    "vocabulary", [LOWER, Vocabulary(["<pad>", "|", *map(chr, range(40, 123))])]
)
def test_a_class_that_a_bonus_lifts_is_not_dropped(vocabulary, said):
    logits = heard(said, vocabulary, lead=14)
    logits[::2, vocabulary.spell("mart")] -= 0.1 * (logits[::2, vocabulary.spell("mart")] == 0)
    logits[1::2, vocabulary.blank] = 40
    assert text_of(logits, vocabulary, {"marta": 30.0}).lower() == "marta"


def test_chunks_with_no_max_labels_lose_no_text():
    logits, state = heard("the quick brown fox", LOWER), None
    for start in range(0, len(logits), 16):
        best = jax_miops.ctc_beam_search(logits[start : start + 16], state=state)
        state = np.asarray(best.state)
    assert LOWER.decode(best.labels[0]) == "the quick brown fox"


def test_a_state_of_another_release_is_invalid():
    logits = heard("fox", LOWER)
    state = np.array(jax_miops.ctc_beam_search(logits, max_labels=9).state)
    state[:, 12] = 0
    for ops in jax_miops, jax_miops.reference:
        assert ops.ctc_beam_search(logits, state=state).lengths.tolist() == [-1]
