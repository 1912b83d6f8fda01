"""Words that fold together, and words that a file lists twice."""

import math
import string
import unicodedata

import pytest

from jax_miops import Vocabulary, ctc_beam_search
from text.kenlm_writer import SECOND_COPY, TYPES, kenlm_binary
from text.ngram_models import (
    LOWER,
    arpa_text,
    assert_scores_as,
    in_mixed_case,
    load,
    random_model,
    unigram_model,
)
from text.spoken import heard

pytestmark = pytest.mark.boundary

UPPER = Vocabulary(["<pad>", "|", *string.ascii_uppercase])
BOTH_CASES = Vocabulary(["<pad>", "|", "ß", *string.ascii_letters])
LISTABLE = ["arpa", *(kind for kind in TYPES if kind not in ("probing", "rest"))]
MARKS = unigram_model({"<s>": -3, "</s>": -0.5})


def file_of(model, kind):
    return arpa_text(model) if kind == "arpa" else kenlm_binary(model, kind)


def log10_score(lm, text):
    return round(lm.score(text) / math.log(10), 4)


def merged(model):
    likeliest_last = sorted(model.items(), key=lambda each: each[1])
    return {tuple(map(str.lower, ngram)): weights for ngram, weights in likeliest_last}


@pytest.mark.parametrize("kind", LISTABLE)
@pytest.mark.parametrize(("order", "vocabulary"), [(2, LOWER), (4, UPPER)])
def test_a_word_has_the_likeliest_ngrams_of_all_its_spellings(tmp_path, kind, order, vocabulary):
    model = in_mixed_case(random_model(order, seed=order, sentences=40), kind)
    assert_scores_as(load(tmp_path, file_of(model, kind), vocabulary), merged(model))


@pytest.mark.parametrize("kind", ["probing", "rest"])
def test_a_probing_binary_keeps_the_sentence_starts(tmp_path, kind):
    model = MARKS | unigram_model({"The": -3, "the": -1, "a": -1, "A": -2, "it": -1, "It": -2})
    starts = {"The": -0.25, "a": -0.75, "A": -0.125, "it": -0.375, "It": -0.625}
    model |= {("<s>", word): (score, 0) for word, score in starts.items()}
    lm = load(tmp_path, kenlm_binary(model, kind))
    assert [log10_score(lm, word) for word in ("the", "a", "it")] == [-0.75, -0.625, -0.875]
    assert log10_score(lm, "a the") == -0.125 - 1 - 0.5


def test_composed_and_decomposed_words_merge(tmp_path):
    composed, decomposed = (unicodedata.normalize(form, "été") for form in ("NFC", "NFD"))
    model = unigram_model({"t": -1, composed: -2, decomposed: -3})
    model |= {("t", decomposed): (-0.5, 0), (composed, "t"): (-0.25, 0)}
    for letters in ("éet", "et\N{COMBINING ACUTE ACCENT}"):
        lm = load(tmp_path, model, Vocabulary(f"_|{letters}"))
        assert {log10_score(lm, f"t {word} t") for word in (composed, decomposed)} == {-1.75}


def test_exact_copies_keep_their_first_weights_while_others_merge(tmp_path):
    model = unigram_model({"a": -1, "A": -2, "b": -4, "b#": -0.5})
    bigrams = {"A b": -3, "A b#": -0.5, "b a": -2, "b# a": -0.25, "b A": -1.5}
    model |= {tuple(words.split()): (score, 0) for words, score in bigrams.items()}
    lm = load(tmp_path, arpa_text(model).replace("#", ""))
    assert [log10_score(lm, text) for text in ("b", "a b", "b a")] == [-4, -4, -5.5]


def test_a_merged_spelling_is_not_the_rarest_word(tmp_path):
    model = unigram_model({"<unk>": -9, "A": -5, "a": -1, "b": -2})
    assert load(tmp_path, model).options.stand_in == 3


# The words that KenLM 0.3.0 scores by their second copy in these files.
@pytest.mark.parametrize(("kind", "by_second_copy"), [("probing", ""), ("trie", "ch")])
def test_a_binary_that_lists_words_twice_scores_as_in_kenlm(tmp_path, kind, by_second_copy):
    lm = load(tmp_path, kenlm_binary(with_words_twice(), kind))
    scores = {word: log10_score(lm, word) + 0.5 for word in "abcdefgh"}
    assert scores == {word: -1 if word in by_second_copy else -2 for word in scores}


def with_words_twice():
    model = MARKS | {("<s>", "</s>"): (-1, 0)}
    for word in "abcdefgh":
        model |= unigram_model({word: -2, word + SECOND_COPY: -1})
    return model


@pytest.mark.parametrize(
    ("words", "ignores_case"),
    [
        (["<UNK>", "[NOISE]", "go", "on"], True),
        (["GO", "ON", "STRAßE"], True),
        (["go", "on", "Bob"], False),
    ],
)
def test_a_model_of_one_case_scores_any(tmp_path, words, ignores_case):
    model = MARKS | unigram_model(dict.fromkeys(words, -2))
    lm = load(tmp_path, model, BOTH_CASES)
    assert lm.options.ignores_case == ignores_case
    found = ctc_beam_search(heard("Go on", BOTH_CASES, lead=200), lm=lm, unknown_score=0.0)
    assert found.lm_scores[0] / math.log(10) == pytest.approx(-4.5 if ignores_case else -102.5)
    assert not load(tmp_path, model, UPPER).options.ignores_case


def test_an_end_of_probability_0_scores_as_none(tmp_path):
    model = unigram_model({"<s>": -99, "</s>": -math.inf, "a": -2, "</s>#": -1})
    assert log10_score(load(tmp_path, arpa_text(model).replace("#", "")), "a") == -2
