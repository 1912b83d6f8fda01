"""Whether a model holds words or tokens."""

import itertools
import math
import string

import numpy as np
import pytest

import jax_miops
from jax_miops import Vocabulary
from text.ngram_models import LOWER, load, unigram_model

FILLERS = ["".join(each) for each in itertools.product("xyz", repeat=5)]
PIECES = Vocabulary(
    ["<unk>", "▁the", "▁cat", "▁sat", "at", "▁", *string.ascii_lowercase, *FILLERS, "<blank>"],
    blank=-1,
    delimiter="▁",
)
SPACED = Vocabulary(["<blank>", "<space>", *string.ascii_uppercase], delimiter="<space>")
WORDPIECE = Vocabulary(["[PAD]", "play", "the", "##ing", "##s"], delimiter="##")
CHINESE = Vocabulary("_你好吗我们是的", delimiter="")


def nemo_words(classes):
    return [chr(100 + label) for label in classes]


def model_of(words):
    return unigram_model(dict.fromkeys(["<unk>", "<s>", "</s>", *words], -3))


def unit_of(lm):
    return "token" if lm.options.counts_tokens else "word"


@pytest.mark.parametrize(
    ("vocabulary", "words", "unit"),
    [
        (LOWER, ["the", "a", "of", "i", "and"], "word"),
        (LOWER, [*string.ascii_lowercase, "|", *FILLERS], "word"),
        (LOWER, [a + b for a in FILLERS for b in "abcde"], "word"),
        (LOWER, ["|", "A", "B"], "token"),
        (SPACED, ["<space>", "a", "b"], "token"),
        (SPACED, ["|", "a", "b"], "token"),
        (PIECES, ["at", "a"], "word"),
        (PIECES, ["▁the", "at", "a"], "token"),
        (PIECES, nemo_words(range(len(PIECES) - 1)), "token"),
        (WORDPIECE, ["playing", "plays", "the"], "word"),
        (WORDPIECE, ["play", "##ing", "the"], "token"),
        (CHINESE, ["你好", "我们", "是"], "word"),
    ],
)
def test_a_plain_unit_is_read_and_the_other_refused(tmp_path, vocabulary, words, unit):
    assert unit_of(load(tmp_path, model_of(words), vocabulary)) == unit
    assert unit_of(load(tmp_path, model_of(words), vocabulary, unit=unit)) == unit
    other = "word" if unit == "token" else "token"
    with pytest.raises(ValueError, match=f'model: it is a model of {unit}s. Pass unit="{unit}"'):
        load(tmp_path, model_of(words), vocabulary, unit=other)


@pytest.mark.parametrize(
    ("vocabulary", "words", "likelier"),
    [
        (LOWER, "xy", "word"),
        (LOWER, "abcdefgh", "token"),
        (Vocabulary("_ 0123456789", delimiter=" "), string.digits, "word"),
        (CHINESE, "你好吗我们他", "token"),
        (Vocabulary("_你好吗我们", delimiter=None), "你好吗我们", "word"),
    ],
)
def test_single_characters_may_be_either(tmp_path, vocabulary, words, likelier):
    assert unit_of(load(tmp_path, model_of(words), vocabulary)) == likelier
    for unit in ("word", "token"):
        assert unit_of(load(tmp_path, model_of(words), vocabulary, unit=unit)) == unit


@pytest.mark.parametrize("classes", [[1, 2, 3], range(len(PIECES) - 1)])
def test_a_model_of_nemo(tmp_path, classes):
    the, cat, sat = nemo_words([1, 2, 3])
    model = model_of(nemo_words(classes)) | {(the, cat): (-0.25, 0), (cat, sat): (-0.5, 0)}
    lm = load(tmp_path, model, PIECES)
    assert lm.score("▁the ▁cat ▁sat") == pytest.approx(-6.75 * math.log(10))
    logits = 12 * np.eye(len(PIECES), dtype=np.float32)[[[1, 2, 3]]]
    logits[0, 1, 3] = 13
    best = jax_miops.ctc_beam_search(logits, blank=PIECES.blank, lm=lm)
    assert PIECES.decode(best.labels[0, 0]) == "the cat sat"


def test_the_names_of_nemo_are_not_folded(tmp_path):
    scores = dict.fromkeys(nemo_words(range(200)), -3) | {"É": -1, "é": -2}
    lm = load(tmp_path, unigram_model(scores), PIECES)
    tokens = [PIECES.tokens[ord(name) - 100] for name in "Éé"]
    assert [lm.score(token) / math.log(10) for token in tokens] == pytest.approx([-1, -2])


def test_a_model_of_nemo_for_another_tokenizer(tmp_path):
    with pytest.raises(ValueError, match="as NeMo does, up to class 1023, but the vocabulary has"):
        load(tmp_path, model_of(nemo_words(range(1024))), PIECES)
