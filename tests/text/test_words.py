"""What a word is, and seeded random texts in many scripts through each kind of vocabulary."""

import string
import unicodedata

import numpy as np
import pytest

from jax_miops import Vocabulary
from jax_miops.text import words
from jax_miops.text.typed import read_phrase

from .scripts import SCRIPTS, random_texts, vocabularies
from .spoken import LETTERS


@pytest.mark.parametrize(
    ("test", "yes", "no"),
    [
        (words.is_mark, ".,'\"-¿«。」।؟", "a1&%#@$+= \uff05"),
        (words.is_spoken_symbol, "&%+=$€°\uff05", "a.|~*♪"),
        (words.is_unspaced, "水々のカーｶกิກកက\U00020000", "a한。・๑ "),
        (words.is_combining, "\u0301\u3099\u0e34\u0e33\u093e\u1161\u200d", "a水ก\u1100"),
    ],
)
def test_kinds_of_character(test, yes, no):
    assert [each for each in yes + no if test(each)] == list(yes)


def test_words_for_counting_errors():
    found = words.split("“Ill-disposed,” isn\u2019t <unk> — 5% 你好。が", LETTERS.alphabet)
    assert found == ["ILL", "DISPOSED", "ISN'T", "<unk>", "5%", "你", "好", "か\u3099"]


@pytest.mark.parametrize(
    ("tokens", "one", "other", "is_normal", "is_caseless"),
    [
        ("aé", "É", "e\u0301", True, True),
        ("aA", "É", "e\u0301", False, True),
        ("a'\u2019", "a'a", "a\u2019a", True, True),
        ("aß", "maße", "masse", False, False),
        ("Aß", "maße", "MAẞE", True, True),
        ("a", "maße", "masse", True, True),
        ("λ", "ΛΟΓΟΣ", "λογος", True, True),
        ("i\u0131", "I İ Î", "\u0131 i î", True, True),
        ("i\u0131", "I", "i", False, False),
        ("iI\u0131İ", "I İ", "\u0131 i", False, True),
        ("i\u0131" + "".join(map(chr, range(0x430, 0x530))).lower(), "I", "i", True, True),
    ],
)
def test_spellings_that_are_one_word(tokens, one, other, is_normal, is_caseless):
    alphabet = Vocabulary("_|" + tokens).alphabet
    assert (alphabet.normal(one) == alphabet.normal(other)) == is_normal
    assert (alphabet.caseless(one) == alphabet.caseless(other)) == is_caseless


def test_markers_nul_and_bytes_are_left_alone():
    assert LETTERS.alphabet.normal("é\0<unk>\0a\udce6") == "E\u0301\0<unk>\0A\udce6"


@pytest.mark.parametrize(
    ("typed", "written"),
    [
        ("José", "JOSE"),
        ("O\u2019Brien", "O'BRIEN"),
        ("Mary-Jane", "MARY JANE"),
        ("\ufeff J. Smith\r", "J SMITH"),
        ("Łódź, Ærøskøbing", "LODZ AEROSKOBING"),
        (" \t", ""),
    ],
)
def test_phrases_are_read_as_people_type_them(typed, written):
    assert read_phrase(typed, LETTERS) == written


def test_a_phrase_keeps_what_the_vocabulary_can_write():
    vocabulary = Vocabulary(["_", " ", "-", "é", *string.ascii_letters])
    assert read_phrase("José Mary\u2011Jane—Noël", vocabulary) == "José Mary-Jane Noel"


@pytest.mark.parametrize("typed", ["4711", "AT&T", "Москва", "..."])
def test_a_phrase_that_cannot_be_spelt(typed):
    with pytest.raises(ValueError, match="no token for"):
        read_phrase(typed, LETTERS)


@pytest.mark.parametrize("script", SCRIPTS)
def test_random_texts_come_back(script):
    texts = random_texts(script, 25)
    for vocabulary in vocabularies(texts):
        alphabet = vocabulary.alphabet
        for text in texts:
            labels, _ = vocabulary.encode(text)
            decoded = vocabulary.decode(labels)
            assert unicodedata.normalize("NFC", decoded) == text
            assert alphabet.normal(read_phrase(text, vocabulary)) == alphabet.normal(text)
            for form in alphabet.normal, alphabet.caseless:
                joined = "".join(form(vocabulary.texts[label]) for label in labels)
                if alphabet.has_bytes:  # The scorer makes their characters first.
                    joined = form(joined.encode(errors="surrogateescape").decode())
                assert joined.strip() == form(text)
            path = np.stack([labels, np.full_like(labels, vocabulary.blank)], -1).ravel()
            timed = vocabulary.words(path, np.zeros(len(path)))
            assert [word.text for word in timed] == [decoded[a:b] for a, b in words.bounds(decoded)]
