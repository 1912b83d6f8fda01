"""Each format, and what is said of a file that cannot be read."""

import bz2
import gzip
import io
import lzma
import math
import re
import struct
import tarfile

import pytest

from jax_miops import LanguageModel, Vocabulary
from jax_miops._core import native
from text.kenlm_writer import TYPES, kenlm_binary
from text.ngram_models import (
    LOWER,
    RESAVED,
    arpa_text,
    assert_scores_as,
    load,
    random_model,
    unigram_model,
)

pytestmark = pytest.mark.boundary

MODEL = random_model(3)
ARPA = arpa_text(MODEL)
PROBING = kenlm_binary(MODEL, "probing")
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 863\n"
SMALL = """\\data\\
ngram 1=2
ngram 2=1

\\1-grams:
-1\ta\t-0.5
-2\tb

\\2-grams:
-3\ta b

\\end\\
"""


def refused(tmp_path, message):
    return pytest.raises(ValueError, match=f"^{re.escape(str(tmp_path / 'model'))}: .*{message}")


@pytest.mark.parametrize("way", RESAVED)
def test_arpa_saved_in_other_ways(tmp_path, way):
    assert_scores_as(load(tmp_path, RESAVED[way](ARPA)), MODEL)


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize(("order", "sentences", "has_unknown"), [(2, 9, True), (5, 60, False)])
def test_kenlm_binaries(tmp_path, kind, order, sentences, has_unknown):
    model = random_model(order, sentences=sentences, has_unknown=has_unknown)
    assert_scores_as(load(tmp_path, kenlm_binary(model, kind)), model)


@pytest.mark.parametrize("module", [gzip, bz2, lzma], ids=lambda module: module.__name__)
def test_compressed_files(tmp_path, module):
    assert_scores_as(load(tmp_path, module.compress(PROBING)), MODEL)
    whole = module.compress(ARPA.encode())
    assert_scores_as(load(tmp_path, whole), MODEL)
    for spoilt in (whole[:20], whole[:-4], whole[:100] + bytes(9) + whole[109:]):
        with refused(tmp_path, "data is truncated or corrupt"):
            load(tmp_path, spoilt)


@pytest.mark.parametrize("kind", ["arpa", *TYPES])
def test_the_pieces_of_a_file_may_end_anywhere(kind):
    data = f"\ufeff{ARPA}".encode() if kind == "arpa" else kenlm_binary(MODEL, kind)

    def read_in_pieces(size):
        file = io.BytesIO(data)
        order, *arrays = native.modules["cpu"].read_model(lambda: file.read(size), bytes.upper)
        return order, *map(bytes, arrays)

    assert read_in_pieces(1) == read_in_pieces(7) == read_in_pieces(len(data))


def test_a_model_of_many_pieces(tmp_path):
    words = [f"{'a' * (i % 9)}{i}" for i in range(200)]
    pairs = [(first, second) for first in words for second in words]
    model = unigram_model(dict.fromkeys(["a", *words], -1))
    model |= {pair: (-i / 1024, 0) for i, pair in enumerate(pairs)}
    lm = load(tmp_path, model)
    for pair in [*pairs[::97], pairs[-1]]:
        assert lm.score(" ".join(pair)) == pytest.approx((model[pair][0] - 1) * math.log(10))


@pytest.mark.parametrize(
    ("old", "new", "log10_score"),
    [
        ("-3\t", "-.3E+1\t", -4),
        ("-3\t", "-inf\t", -math.inf),
        ("-0.5", "+0.5", -4),
        ("a b\n", "a b\t-7\n", -4),  # As when the highest order has been cut off.
        ("2=1\n", "2=1\nngram 3=0\n", -4),
    ],
)
def test_odd_but_clear_arpa(tmp_path, old, new, log10_score):
    lm = load(tmp_path, SMALL.replace(old, new))
    assert lm.score("a b") == pytest.approx(log10_score * math.log(10))


def test_a_repeated_ngram_keeps_its_first_weights(tmp_path):
    text = SMALL.replace("1=2", "1=3").replace("-2\tb", "-2\tb\n-8\ta")
    text = text.replace("2=1", "2=2").replace("a b", "a b\n-9\ta b")
    assert load(tmp_path, text).score("a b") == pytest.approx(-4 * math.log(10))


@pytest.mark.parametrize("word", ["a\f-7", "\fa", "a\v", "a\vb", "a\xa0b", "a\x1cb"], ids=ascii)
def test_only_spaces_tabs_and_line_ends_part_fields(tmp_path, word):
    model = unigram_model({word: -1, "a": -2, "b": -4}) | {("b", word): (-0.5, 0)}
    lm = load(tmp_path, arpa_text(model).replace("\n\n", "\n\f\n"))
    assert lm.score(f"{word} a b {word}") == pytest.approx(-7.5 * math.log(10))
    assert lm.score("b\fa\vb") == pytest.approx(-10 * math.log(10))


def test_a_few_huge_words_load_and_many_are_refused(tmp_path):
    words = ["a", *(letter * 2**16 for letter in "bcdefghijklmnopqr")]
    assert load(tmp_path, unigram_model(dict.fromkeys(words[:3], -1))).order == 1
    model = unigram_model(dict.fromkeys(words, -1)) | {("a", "a"): (-1, 0)}
    for content in (model, kenlm_binary(model, "probing"), kenlm_binary(model, "trie")):
        with refused(tmp_path, "words of over 1 KiB may have at most 1 MiB in all"):
            load(tmp_path, content)


@pytest.mark.parametrize("module", [gzip, bz2, lzma], ids=lambda module: module.__name__)
def test_a_few_bytes_may_not_unpack_to_very_many(tmp_path, module):
    start, end = SMALL.replace("2=1", "2=50000000").encode().split(b"-3\ta b\n")
    pieces = [module.compress(start), *[module.compress(b"-3\ta b\n" * 50_000)] * 1000]
    with refused(tmp_path, "may expand at most 200 times"):
        load(tmp_path, b"".join([*pieces, module.compress(end)]))


def test_a_trie_may_not_count_more_ngrams_than_its_words_can_make(tmp_path):
    trie = kenlm_binary(random_model(2, words=1), "trie")
    with refused(tmp_path, "counts 50000000 2-grams, but its words can make at most 16"):
        load(tmp_path, trie[:116] + struct.pack("Q", 50_000_000) + trie[124:])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\\data\\", "data", r"line 13: there has been no \\data\\ line"),
        ("\\data\\", "\n" * 100_000 + "\\data\\", r"there has been no \\data\\ line"),
        ("\\data\\", "iARPA\n\\data\\", "IRSTLM"),
        ("ngram 1=2\n", "", "line 2: expected 'ngram 1='"),
        ("1=2", "1=two", "line 2: expected a count, but found 'two'"),
        ("1=2", "1=-2", "line 2: expected a count"),
        ("1=2", "1=1", "line 7: the header counts 1 1-grams, but there are more"),
        ("2=1", "2=399999998", "line 12: the header counts 399999998 2-grams, but there are 1"),
        ("2=1", "2=399999999", "line 3: a model may have at most 400 million n-grams"),
        ("2=1", f"2={2**64 - 1}", "line 3: a model may have at most 400 million n-grams"),
        ("2=1", "\nngram ".join(f"{n}=1" for n in range(2, 12)), "line 12: .* at most 10"),
        ("\\2-grams:", "\\3-grams:", r"line 9: expected \\2-grams:"),
        ("-2\t", "-2,5\t", "line 7: expected a log probability, but found '-2,5'"),
        ("-2\t", "nan\t", "line 7: a log probability is NaN"),
        ("-2\t", "0.25\t", "line 7: a log probability is above 0"),
        ("-0.5", "NaN", "line 6: a back-off weight is NaN or infinite"),
        ("-0.5", "3e38", "line 6: a back-off weight is NaN or infinite"),
        ("-0.5", "+-0.5", "line 6: expected a back-off weight"),
        ("\tb", "\tb\0c", "line 7: a word holds a NUL"),
        ("\tb", "\t" + "b" * 2**20, "line 7: a line may have at most 1 MiB"),
        ("\\end", "\n" * 2**21 + "\\end", "blank lines in a row may have at most 1 MiB"),
        ("a b", "a", "line 10: too few words"),
        ("a b", "a b a", "line 10: expected a back-off weight or no more, but found 'a'"),
        ("a b", "a é", "line 10: 'é' is not among the 1-grams"),
        ("\\end\\\n", "", "line 11: the file is truncated"),
        ("\\end\\", "\\3-grams:", r"line 12: expected \\end\\"),
        ("\\end\\", "\\end\\\n\\data\\", "line 13: there is text after"),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_malformed_arpa(tmp_path, old, new, message):
    with refused(tmp_path, message):
        load(tmp_path, SMALL.replace(old, new))


@pytest.mark.parametrize(
    ("offset", "new", "message"),
    [
        (49, b"4", "marked 'format version 4'"),
        (34, b"incomplete\n", "marked 'incomplete'"),
        (60, struct.pack(">f", 1), "big-endian"),
        (88, b"\x01", "corrupt in its header"),
        (92, struct.pack("f", math.nan), "corrupt in its header"),
        (96, b"\x06", "corrupt in its header"),
        (100, b"\0", "no word strings"),
        (116, struct.pack("Q", 2**63), "at most 400 million"),
        (108, struct.pack("Q", 399_000_000), "truncated"),
        (140, b"\xff", "corrupt in its vocabulary"),
        (PROBING.index(b"<unk>") - 100, bytes(100), "corrupt in its n-grams"),
        (PROBING.index(b"<unk>") - 100, b"\xff" * 100, "NaN"),
        (len(PROBING) - 1, b"x", "truncated in its words"),
        (len(PROBING), b"x\0", "corrupt in its words"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_binaries(tmp_path, offset, new, message):
    with refused(tmp_path, message):
        load(tmp_path, PROBING[:offset] + new + PROBING[offset + len(new) :])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (LFS_POINTER, "Git LFS pointer"),
        (ARPA.replace("\n", "\r").encode(), "its lines end in CR alone"),
        (ARPA.encode("utf-16"), "UTF-16"),
        (ARPA.encode("utf-16-be"), "UTF-16"),
        (gzip.compress(tarfile.TarInfo("lm.arpa").tobuf()), "archive"),
        (b"\x28\xb5\x2f\xfd\x04", "Zstandard"),
        (b"Trie Language Model\x03", "Sphinx"),
        (bytes(range(256)), "neither an ARPA file nor a KenLM binary"),
        (SMALL.replace("a b", "a é").encode("latin-1"), r"'\\xe9' is not among"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named_for_what_they_are(tmp_path, content, message):
    with refused(tmp_path, message):
        load(tmp_path, content)


def test_latin_1_is_refused_if_it_matters(tmp_path):
    text = arpa_text(unigram_model({"a": -1, "été": -2, "ça": -3}))
    french = Vocabulary("_|aétç")
    with refused(tmp_path, r"such as b'\\xe9t\\xe9', are not UTF-8"):
        load(tmp_path, text.encode("latin-1"), french)
    assert load(tmp_path, text.encode("latin-1")).score("a") == pytest.approx(-math.log(10))
    stray_byte = text.encode().replace("ç".encode(), b"\xff")
    assert load(tmp_path, stray_byte, french).score("été") == pytest.approx(-2 * math.log(10))


@pytest.mark.parametrize("content", [PROBING, gzip.compress(ARPA.encode())], ids=["binary", "arpa"])
def test_a_folder_with_one_model(tmp_path, content):
    others = {
        "attrs.json": b"{}",
        "unigrams.txt": LFS_POINTER,
        "weights.bin": b"PK",
        ".old": PROBING,
    }
    for name, data in {"5gram": content, **others}.items():
        (tmp_path / name).write_bytes(data)
    (tmp_path / "older.arpa").mkdir()
    assert_scores_as(LanguageModel.load(str(tmp_path), LOWER), MODEL)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"attrs.json": b"{}"}, "holds no ARPA file or KenLM binary"),
        ({"a.arpa": ARPA.encode(), "a.bin": PROBING}, r"several models \(a.arpa, a.bin\)"),
        ({"a.bin": LFS_POINTER, "unigrams.txt": LFS_POINTER}, "a.bin: it is a Git LFS pointer"),
        ({"a.arpa.gz": gzip.compress(ARPA.encode())[:50]}, "a.arpa.gz: .* truncated"),
    ],
)
def test_a_folder_without_one_model(tmp_path, files, message):
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    with pytest.raises(ValueError, match=message):
        LanguageModel.load(tmp_path, LOWER)
