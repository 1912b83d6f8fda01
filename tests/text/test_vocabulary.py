import pickle

import numpy as np
import pytest

import jax_miops
from jax_miops import Vocabulary, Word

LETTERS = Vocabulary(["<pad>", "<unk>", "|", "A", "B", "'"])
PIECES = Vocabulary(["<b>", "▁the", "▁", "t", "h", "e", "re", "▁th", "▁t", "her"], delimiter="▁")
CHARACTERS = Vocabulary(["_", "你", "好", "好好"], delimiter=None)
BYTES = Vocabulary(["<blk>", "▁", "▁a", "b", "<0xE6>", "<0xB0>", "<0xB4>", "<0x62>"])
TURKISH = Vocabulary("_|\u0131işkzmrî")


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
        (Vocabulary(["_", "<space>", "A", "B"]), "ab a", [2, 3, 1, 2], "AB A"),
        (Vocabulary(["_", "<space>", "A"], delimiter="<space>"), "a a", [2, 1, 2], "A A"),
        (Vocabulary("_ |a"), "a|a a", [3, 2, 3, 1, 3], "a|a a"),
        (Vocabulary("_abc"), "ab c", [1, 2, 3], "abc"),
        (Vocabulary(["_", "|", "[UNK]", "a"]), "A [UNK]", [3, 1, 2], "a [UNK]"),
        (BYTES, "ab 水", [2, 3, 1, 4, 5, 6], "ab 水"),
        (Vocabulary(["_", "Ġcaf", "Ã©", "Ã", "¨"]), "café cafè", [1, 2, 1, 3, 4], "café cafè"),
        (Vocabulary(["[PAD]", "play", "##ing", "!"]), "playing!", [1, 2, 3], "playing !"),
        (Vocabulary(["[PAD]", "##水", "水", "##a"]), "水 水", [2, 2], "水水"),
        (TURKISH, "Iş\u0131k İzmir", [2, 4, 2, 5, 1, 3, 6, 7, 3, 8], "\u0131ş\u0131k izmir"),
        (Vocabulary("_|İIZ"), "iz \u0131z", [2, 4, 1, 3, 4], "İZ IZ"),
        (Vocabulary("_|e\u0301"), "É", [2, 3], "e\u0301"),
        (Vocabulary("_|é"), "e\u0301", [2], "é"),
        (Vocabulary("_|â\u0323"), "ậ", [2, 3], "â\u0323"),
        (Vocabulary("_|λσς"), "ΣΛΣ", [3, 2, 4], "σλς"),
    ],
)
def test_encode_and_decode(vocabulary, text, labels, decoded):
    actual, length = vocabulary.encode(text)
    assert (actual.tolist(), length, actual.dtype) == (labels, len(labels), np.int32)
    assert vocabulary.decode(actual) == decoded


@pytest.mark.parametrize(
    ("tokens", "blank"),
    [
        (["a", "b", "|", "[UNK]", "[PAD]"], 4),
        (["<unk>", "<pad>", "▁a", "<blk>"], 3),
        (["<space>", "a", "<blank>"], 2),
        (["<s>", "<pad>", "</s>", "<unk>", "|"], 0),
        (["_", "a", "<pad>"], 0),
        (["-", "|", "a"], 0),
    ],
)
def test_the_blank_is_found(tokens, blank):
    assert Vocabulary(tokens).blank == blank
    assert Vocabulary(tokens, blank=tokens[1]).blank == 1


@pytest.mark.parametrize(
    ("tokens", "delimiter"),
    [
        (["▁a", "b", "<|nospeech|>"], "▁"),
        (["▁a", "|", " "], "▁"),
        (["▁", "a"], "▁"),
        (["Ġa", "##", "###", "|"], "Ġ"),
        (["Ġ", "A", "|"], "|"),
        (["a", "##a", "|"], "##"),
        (["<space>", "|"], "<space>"),
        (["|", " ", "#"], " "),
        (["a", "<|end|>"], ""),
    ],
)
def test_the_delimiter_is_found(tokens, delimiter):
    assert Vocabulary(["_", *tokens]).delimiter == delimiter


def test_markers():
    vocabulary = Vocabulary(["<pad>", "<space>", "[noise]", "<0x41>", "<", "[]", "<a/b>", "a"])
    assert vocabulary.markers == {"<pad>", "[noise]", "<a/b>"}


def timed(vocabulary, path):
    return [word[:3] for word in vocabulary.words(path, np.zeros(len(path)))]


def test_bytes_join_into_characters():
    assert BYTES.decode([2, 4, 5, 3, 6]) == "a\ufffdb\ufffd"
    assert timed(BYTES, [2, 4, 0, 5, 6, 4, 5, 6]) == [("a", 0, 1), ("水", 1, 5), ("水", 5, 8)]
    assert timed(BYTES, [4, 5, 2, 1, 4]) == [("\ufffd", 0, 2), ("a", 2, 3), ("\ufffd", 4, 5)]


def test_each_han_or_kana_character_is_a_word():
    vocabulary = Vocabulary(["_", "你", "好", "の", "世界", "o", "k", "。", "「"])
    words = timed(vocabulary, [1, 2, 7, 8, 5, 6, 3, 4])
    assert words[:4] == [("你", 0, 1), ("好。", 1, 3), ("「ok", 3, 6), ("の", 6, 7)]
    assert words[4:] == [("世", 7, 8), ("界", 7, 8)]
    assert timed(CHARACTERS, [1, 3]) == [("你", 0, 1), ("好好", 1, 2)]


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
        (ValueError, "contains the del", lambda: Vocabulary(["_", "<|a|>"], delimiter="|")),
        (ValueError, "line ends, as from readlines", lambda: Vocabulary(["_\n", "a\n", "|"])),
        (ValueError, "line ends", lambda: Vocabulary(["_\r\n", "a\r\n"])),
        (ValueError, "one of the tokens, got '<b>'", lambda: Vocabulary("_|", blank="<b>")),
        (ValueError, "must not be empty", lambda: Vocabulary([])),
        (ValueError, "no token for '火'", lambda: BYTES.encode("a水火")),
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
