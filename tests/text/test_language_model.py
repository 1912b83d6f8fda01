"""What a loaded model means, whatever its file."""

import math
import pickle
import string

import jax
import numpy as np
import pytest

from jax_miops import LanguageModel, Vocabulary
from jax_miops.ops.ctc_beam import hashing
from jax_miops.ops.ctc_beam.tables import NO_WORD, PIECE, UNKNOWN
from text.ngram_models import LOWER, assert_scores_as, load, random_model, unigram_model

UPPER = Vocabulary(["<pad>", "<s>", "<noise>", "|", *string.ascii_uppercase, "É"])


def log10_score(lm, text):
    return round(lm.score(text) / math.log(10), 4)


def entry(lm, spelling):
    """The best log10 score and the id, or None."""
    found = hashing.find(np.asarray(lm.words), hashing.word_key(spelling.encode()))
    return found and (round(hashing.as_float(found[0]) / math.log(10), 4), found[1])


@pytest.mark.parametrize("order", range(1, 11))
def test_scores_follow_the_back_off_rule(tmp_path, order):
    model = random_model(order, seed=order, has_unknown=order % 2 == 0)
    lm = load(tmp_path, model)
    assert lm.order == order
    assert_scores_as(lm, model)


def test_a_worked_example(tmp_path):
    model = {("<s>",): (-99, -0.5), ("</s>",): (-1, 0), ("a",): (-2, -0.25), ("<s>", "a"): (-3, 0)}
    lm = load(tmp_path, model)
    assert log10_score(lm, "") == -0.5 - 1
    assert log10_score(lm, " a\ta\n") == -3 + (-0.25 - 2) + (-0.25 - 1)
    assert log10_score(lm, "b") == (-0.5 - 100) - 1


def test_prefixes_and_suffixes_may_be_pruned(tmp_path):
    whole = random_model(4, sentences=30).items()
    model = {ngram: w for i, (ngram, w) in enumerate(whole) if len(ngram) in (1, 4) or i % 3 == 0}
    assert_scores_as(load(tmp_path, model), model)


@pytest.mark.parametrize(("word", "option"), [("<s>", "begin"), ("</s>", "end")])
def test_a_sentence_mark_may_be_missing(tmp_path, word, option):
    model = {ngram: weights for ngram, weights in random_model(3).items() if word not in ngram}
    lm = load(tmp_path, model)
    assert getattr(lm.options, option) == NO_WORD
    assert_scores_as(lm, model)


def test_words_are_folded_and_the_likelier_stays(tmp_path):
    model = unigram_model({"us": -3, "US": -1, "Us": -2, "été": -4, "</s>": -0.5})
    lm = load(tmp_path, model, UPPER)
    assert [log10_score(lm, text) for text in ("us", "US", "Été")] == [-1.5, -1.5, -4.5]
    lm = load(tmp_path, model, Vocabulary("_|usUS"))
    assert [log10_score(lm, text) for text in ("us", "US", "uS")] == [-3.5, -1.5, -100.5]


def test_a_prefix_has_the_best_score_of_its_spellable_words(tmp_path):
    scores = {"cat": -3, "cats": -2, "café": -4, "ca-va": -1, "c": -5, "dog": -math.inf, "do": -6}
    lm = load(tmp_path, unigram_model(scores), UPPER)
    expected = {
        "C": (-2, 5),
        "CA": (-2, UNKNOWN),
        "CAT": (-2, 1),
        "CATS": (-2, 2),
        "CAF": (-4, UNKNOWN),
        "CAFE": (-4, UNKNOWN),
        "CAFE\N{COMBINING ACUTE ACCENT}": (-4, 3),
        "CA-VA": (-math.inf, 4),
        "D": (-6, UNKNOWN),
        "DO": (-6, 7),
        "DOG": (-math.inf, 6),
        "<UNK>": (-math.inf, UNKNOWN),
    }
    assert {spelling: entry(lm, spelling) for spelling in expected} == expected
    assert np.count_nonzero(np.asarray(lm.words).view(np.uint64)[::2]) == len(expected)
    assert log10_score(lm, "ca-va") == -1
    assert log10_score(lm, "ca") == -100


def test_a_marker_spells_no_word(tmp_path):
    model = unigram_model(
        {"<unk>": -7, "<s>": -1, "</s>": 0, "<noise>": -2, "a<noise>": -3, "a": -4}
    )
    lm = load(tmp_path, model, UPPER)
    assert {log10_score(lm, text) for text in ("<s>", "<noise>", "a<noise>", "<unk>")} == {-7}
    assert log10_score(load(tmp_path, model), "<noise>") == -2


def test_special_words_and_markers_add_no_prefixes(tmp_path):
    vocabulary = Vocabulary(["_", "|", "<a>", *"<>/AKNSU"])
    model = unigram_model({"<unk>": -1, "<s>": -1, "</s>": -1, "<a>": -1, "a": -1})
    assert entry(load(tmp_path, model, vocabulary), "<") is None


@pytest.mark.parametrize(("unknown", "stand_in"), [(-9, 3), (-2, UNKNOWN)])
def test_the_stand_in_is_the_likelier_of_unknown_and_the_rarest_word(tmp_path, unknown, stand_in):
    scores = {"<unk>": unknown, "<s>": -99, "a": -1, "b": -3, "c": -3, "</s>": -4}
    assert load(tmp_path, unigram_model(scores)).options.stand_in == stand_in


def test_a_model_of_tokens(tmp_path):
    vocabulary = Vocabulary(["C", " ", "A", "B", "AB", "<x>", "D"], delimiter=" ")
    model = unigram_model({"|": -1, "a": -2, "b": -3, "ab": -4, "<x>": -5, "c": -6})
    lm = load(tmp_path, model | {("|", "ab"): (-0.5, 0)}, vocabulary, unit="token")
    assert lm.options.counts_tokens
    assert np.asarray(lm.spellings).view(PIECE)["id"][:7].tolist() == [0, 1, 2, 3, 4, 0, 0]
    assert log10_score(lm, "A B | AB") == -2 - 3 - 1 - 0.5
    assert log10_score(lm, "<x> D") == -200
    assert repr(lm) == "LanguageModel(order=2, unit='token')"


@pytest.mark.parametrize("unit", ["word", "token"])
def test_the_vocabulary_must_spell_a_word(tmp_path, unit):
    with pytest.raises(ValueError, match=f"model: the vocabulary can spell none of its {unit}s.*д"):
        load(tmp_path, unigram_model({"<s>": -1, "</s>": -1, "д": -1}), unit=unit)


def test_wrong_arguments(tmp_path):
    model = random_model(2)
    with pytest.raises(TypeError, match="vocabulary must be a Vocabulary, got list"):
        load(tmp_path, model, ["_", "|", "a"])
    with pytest.raises(ValueError, match="unit"):
        load(tmp_path, model, unit="letter")
    with pytest.raises(TypeError, match="text must be a string"):
        load(tmp_path, model).score(["a"])
    with pytest.raises(FileNotFoundError):
        LanguageModel.load(tmp_path / "absent", LOWER)


def test_it_is_a_pytree_of_arrays_that_pickles(tmp_path):
    model = random_model(3)
    lm = load(tmp_path, model)
    leaves, structure = jax.tree.flatten(lm)
    assert [isinstance(leaf, jax.Array) for leaf in leaves] == [True] * 5
    assert structure == jax.tree.structure(load(tmp_path, model))
    assert b"jax_miops.text" not in pickle.dumps(lm)
    assert_scores_as(pickle.loads(pickle.dumps(lm)), model)
    assert_scores_as(jax.jit(lambda lm: lm)(lm), model)


def test_loading_under_a_trace_gives_concrete_arrays(tmp_path):
    model = random_model(2)
    jax.make_jaxpr(lambda: assert_scores_as(load(tmp_path, model), model))()
