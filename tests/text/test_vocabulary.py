import pickle

import numpy as np
import pytest

import jax_miops
from jax_miops import Vocabulary, Word

LETTERS = Vocabulary(["<pad>", "<unk>", "|", "A", "B", "'"])
PIECES = Vocabulary(["<b>", "▁the", "▁", "t", "h", "e", "re", "▁th", "▁t", "her"], delimiter="▁")
CHARACTERS = Vocabulary(["_", "你", "好", "好好"], delimiter=None)


@pytest.mark.parametrize(
    ("vocabulary", "text", "labels", "decoded"),
    [
        (LETTERS, " ab\t\r\n b'a ", [3, 4, 2, 4, 5, 3], "AB B'A"),
        (LETTERS, "a|b <unk>", [3, 2, 4, 2, 1], "A B <unk>"),
        (LETTERS, "", [], ""),
        (PIECES, "There the", [1, 6, 1], "there the"),
        (PIECES, "he", [2, 4, 5], "he"),
        (PIECES, "ther", [8, 9], "ther"),  # After "▁the", nothing spells "r".
        (CHARACTERS, "你好好 好", [1, 3, 2], "你 好好 好"),
        (Vocabulary("_ aAa", delimiter=" "), "aA a", [2, 3, 1, 2], "aA a"),
        (Vocabulary("_|Sß"), "sß", [2, 3], "Sß"),
        (Vocabulary(["_", "a|", "a", "<|end|>"]), "a <|end|>a", [1, 3, 1], "a <|end|>a"),
    ],
)
def test_encode_and_decode(vocabulary, text, labels, decoded):
    actual, length = vocabulary.encode(text)
    assert (actual.tolist(), length, actual.dtype) == (labels, len(labels), np.int32)
    assert vocabulary.decode(actual) == decoded


def test_batches_are_padded_and_decoded_into_lists():
    labels, lengths = LETTERS.encode(["a", "b a"])
    assert (labels.tolist(), lengths.tolist()) == ([[3, -1, -1], [4, 2, 3]], [1, 3])
    assert LETTERS.decode(labels[:, None]) == [["A"], ["B A"]]
    assert LETTERS.decode([2, 3, 0, 3, 3, 2, 2, -100, 4, 2]) == "AAA B"


def test_a_mapping_gives_the_same_vocabulary():
    mapping = {token: i for i, token in reversed(list(enumerate(LETTERS.tokens)))}
    assert Vocabulary(mapping) == LETTERS == pickle.loads(pickle.dumps(LETTERS))
    assert hash(Vocabulary(mapping)) == hash(LETTERS)
    assert Vocabulary(mapping, blank=-1).blank == 5


def test_words_leave_out_a_bare_delimiter():
    path = [[0, 3, 3, 0, 4, 2, 2, 4, -1], [-1] * 9]
    log_probs = np.log([[1, 0.5, 0.5, 1, 0.2, 0.9, 0.9, 0.7, 1]] * 2)
    expected = [Word("AB", 1, 5, pytest.approx(0.4)), Word("B", 7, 8, pytest.approx(0.7))]
    assert LETTERS.words(path, log_probs) == [expected, []]


def test_words_of_an_alignment_of_pieces():
    alignment = jax_miops.ctc_align(9 * np.eye(10)[[1, 0, 6, 2, 4, 5]], PIECES.spell("there he"))
    assert [word[:3] for word in PIECES.words(*alignment)] == [("there", 0, 3), ("he", 4, 6)]


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, r"no token for '7' \(U\+0037\) in 'AB 7A'", lambda: LETTERS.encode("ab 7a")),
        (ValueError, "no token for 'x'", lambda: PIECES.encode("the thx")),
        (TypeError, "must be a string", lambda: LETTERS.encode([b"a"])),
        (ValueError, "holds 6, but there are only 6", lambda: LETTERS.decode([6])),
        (TypeError, "integers", lambda: LETTERS.decode([0.5])),
        (ValueError, "both be", lambda: LETTERS.words([0], [0.0, 0.0])),
        (ValueError, "no token contains the delimiter", lambda: Vocabulary("_ab ", delimiter="|")),
        (ValueError, "none has 1", lambda: Vocabulary({"|": 0, "a": 2})),
        (TypeError, "class of 'eng'", lambda: Vocabulary({"eng": {"|": 0}})),
        (TypeError, "must be strings", lambda: Vocabulary([0, 1])),
        (TypeError, "sequence or a mapping", lambda: Vocabulary({"_", "|"})),
        (ValueError, "blank must be in", lambda: Vocabulary("_|", blank=2)),
    ],
)
def test_errors(error, message, call):
    with pytest.raises(error, match=message):
        call()
