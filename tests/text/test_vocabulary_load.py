"""`Vocabulary.load`, on files that the tests write, and against the real tokenizer libraries."""

import io
import itertools
import json
import pickle
import sys

import pytest

from jax_miops import Vocabulary, align_transcript

from .scripts import SCRIPTS, random_texts
from .spoken import spans_of, speak

TEXTS = [text for script in SCRIPTS for text in random_texts(script, 8)]


def folder_of(folder, **files):
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def numbered(tokens):
    return {token: label for label, token in enumerate(tokens)}


def test_a_fine_tuned_wav2vec2_folder(tmp_path):
    settings = {"pad_token": {"content": "PAD"}, "unk_token": "UNK", "word_delimiter_token": "/"}
    folder_of(
        tmp_path,
        vocab=numbered(["a", "/", "|", "UNK", "PAD"]),
        tokenizer_config=settings | {"added_tokens_decoder": {"6": {"content": "</s>"}}},
        added_tokens={"<s>": 5},
    )
    vocabulary = Vocabulary.load(tmp_path)
    assert (vocabulary.tokens[5:], vocabulary.blank) == (("<s>", "</s>"), 4)
    assert vocabulary.decode(vocabulary.encode("A|a UNK")[0]) == "a|a UNK"
    assert Vocabulary.load(str(tmp_path), blank="UNK").blank == 3
    for classes in 5, 9:
        vocabulary = Vocabulary.load(folder_of(tmp_path, config={"vocab_size": classes}))
        assert (len(vocabulary), vocabulary.blank) == (classes, 4)


def test_fairseqs_blank_is_its_start_marker(tmp_path):
    tokens = numbered(["<s>", "<pad>", "</s>", "<unk>", "|", "a"])
    folder_of(tmp_path, vocab=tokens, tokenizer_config={"pad_token": "<pad>"})
    assert Vocabulary.load(tmp_path).blank == 0


def test_each_phoneme_is_a_word(tmp_path):
    settings = {"tokenizer_class": "Wav2Vec2PhonemeCTCTokenizer"}
    folder_of(tmp_path, vocab=numbered(["<pad>", "h", "oʊ"]), tokenizer_config=settings)
    assert Vocabulary.load(tmp_path).decode([1, 2]) == "h oʊ"


def test_nested_languages(tmp_path):
    nested = {"eng": numbered(["<pad>", "|", "a"]), "fra": numbered(["<pad>", "|", "é", "e"])}
    folder_of(tmp_path, vocab=nested, config={"vocab_size": 3})
    with pytest.raises(ValueError, match="language must be one of its 2, such as 'eng', 'fra'"):
        Vocabulary.load(tmp_path)
    folder_of(tmp_path, tokenizer_config={"target_lang": "eng"})
    assert Vocabulary.load(tmp_path) == Vocabulary(nested["eng"])
    assert Vocabulary.load(tmp_path, language="fra") == Vocabulary(nested["fra"])


@pytest.mark.parametrize(
    ("start", "space", "end"), [("", " ", "\n"), ("\ufeff", "\t", " \r\n\r\n")]
)
def test_a_table_of_tokens(tmp_path, start, space, end):
    tokens = ["<blk>", "<sos/eos>", "▁A", "\u3000", "\u2028", "#", "7", " "]
    lines = [f"{token}{space}{i}{end}" for i, token in enumerate([*tokens, "#0", "#1"])]
    (tmp_path / "tokens.txt").write_bytes((start + "".join(reversed(lines))).encode())
    assert (
        Vocabulary.load(tmp_path / "tokens.txt") == Vocabulary.load(tmp_path) == Vocabulary(tokens)
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("tokens.txt", b"<blk> 0\na\n", "line 2 must be a token and its class, got 'a'"),
        ("tokens.txt", b"<blk> 0\na 0\n", "line 2 gives class 0 a second token"),
        ("tokens.txt", b"<blk> 0\na 2\n", "no line has 1"),
        ("tokens.txt", "é 0".encode("latin-1"), "not UTF-8"),
        ("tokens.txt", b"", "holds no tokens"),
        ("vocab.json", b'{"a": 0', "vocab.json is not JSON"),
        ("vocab.json", b"[1]", "must hold a JSON object"),
        ("vocab.json", b'{"a": "0"}', "class of 'a' must be a whole number"),
        ("vocab.json", b'{"a": 99999999999}', "classes, but has 100000000000"),
    ],
)
def test_a_malformed_file_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        Vocabulary.load(tmp_path / name)


def test_other_mistakes(tmp_path):
    with pytest.raises(FileNotFoundError, match="snapshot_download"):
        Vocabulary.load("owner/model")
    with pytest.raises(FileNotFoundError, match=r"holds none of tokenizer\.json"):
        Vocabulary.load(tmp_path)
    with pytest.raises(ValueError, match="language must be None"):
        Vocabulary.load(folder_of(tmp_path, vocab={"_": 0}), language="eng")


@pytest.mark.parametrize(
    ("name", "library"), [("tokenizer.json", "tokenizers"), ("a.model", "sentencepiece")]
)
def test_a_missing_library_or_a_broken_tokenizer(tmp_path, monkeypatch, name, library):
    pytest.importorskip(library)
    (tmp_path / name).write_text('{"version": "1.0", "model": {"type": "?"}}')
    with pytest.raises(ValueError, match=r"cannot read it|not a SentencePiece model"):
        Vocabulary.load(tmp_path)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ImportError, match=r'pip install "jax_miops\[text\]"'):
        Vocabulary.load(tmp_path)


def trained(file, **options):
    sentencepiece = pytest.importorskip("sentencepiece")
    model = io.BytesIO()
    defaults = {"vocab_size": 500, "hard_vocab_limit": False, "character_coverage": 1}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS), model_writer=model, minloglevel=2, **defaults | options
    )
    file.write_bytes(model.getvalue())
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


def check_against(vocabulary, encode, decode, texts=TEXTS):
    again = pickle.loads(pickle.dumps(vocabulary))
    assert again == vocabulary != Vocabulary(vocabulary.tokens, blank=vocabulary.blank)
    for text in texts:
        labels = vocabulary.encode(text)[0].tolist()
        assert labels == encode(text) == again.encode(text)[0].tolist()
        assert "".join(vocabulary.decode(labels).split()) == "".join(decode(labels).split())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"model_type": "bpe"},
        {"model_type": "char"},
        {"byte_fallback": True, "character_coverage": 0.98},
    ],
    ids=["unigram", "bpe", "char", "bytes"],
)
def test_sentencepiece(tmp_path, options):
    real = trained(tmp_path / "tokenizer.model", **options)
    vocabulary = Vocabulary.load(tmp_path / "tokenizer.model")
    assert vocabulary.blank == len(vocabulary) - 1 == real.get_piece_size()
    assert vocabulary == Vocabulary.load(tmp_path, blank=-1)
    assert len(Vocabulary.load(tmp_path, blank=0)) == real.get_piece_size()
    check_against(vocabulary, real.encode, real.decode)
    assert vocabulary.decode(vocabulary.encode(TEXTS)[0]) == [
        real.decode(real.encode(t)) for t in TEXTS
    ]
    logits, spans = speak(TEXTS[0], vocabulary)
    assert spans_of(align_transcript(logits, TEXTS[0].title() + "!", vocabulary)) == spans
    if not options.get("byte_fallback"):
        assert vocabulary.spell("ABC") == real.encode("abc")
        with pytest.raises(ValueError, match=r"no token for '7' \(U\+0037\) in 'a 7'"):
            vocabulary.encode("a 7")


def test_a_table_beside_its_sentencepiece_model(tmp_path):
    real = trained(tmp_path / "bpe.model", user_defined_symbols=["<blk>"], unk_id=1, bos_id=-1)
    pieces = [real.id_to_piece(i) for i in range(real.get_piece_size())]
    for tokens in pieces, [pieces[0], *sorted(pieces[1:])]:
        lines = [f"{token} {i}\n" for i, token in enumerate(tokens)]
        (tmp_path / "tokens.txt").write_text("".join(lines), encoding="utf-8")
        vocabulary = Vocabulary.load(tmp_path)
        assert (list(vocabulary.tokens), vocabulary.blank) == (tokens, 0)
        assert (vocabulary == Vocabulary.load(tmp_path / "bpe.model")) == (tokens is pieces)


def tokenizer_settings(kind):
    """A tokenizer.json in the form that every version of the library reads."""
    letters = sorted(set("".join(TEXTS)) - {" "})
    pairs = list(itertools.pairwise("abcde"))
    merged, merges = list(map("".join, pairs)), list(map(" ".join, pairs))
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    if kind == "wordpiece":
        tokens = ["[PAD]", "UNK", *letters, *merged, *(f"##{each}" for each in letters)]
        model = {"type": "WordPiece", "unk_token": "UNK", "continuing_subword_prefix": "##"}
        model |= {"vocab": numbered(tokens), "max_input_chars_per_word": 99}
        steps = {"type": "WhitespaceSplit"}, {"type": "WordPiece", "prefix": "##", "cleanup": False}
    elif kind == "unigram":
        pieces = [[piece, -1.0] for piece in ["<unk>", "▁", *letters, *merged, "<pad>"]]
        model, steps = {"type": "Unigram", "unk_id": 0, "vocab": pieces}, (metaspace, metaspace)
    elif kind == "no unknown":
        model = {"type": "BPE", "vocab": numbered(["▁", *letters, *merged]), "merges": merges}
        steps = metaspace, metaspace
    else:
        codes = [*range(33, 127), *range(161, 173), *range(174, 324)]
        tokens = [*map(chr, codes), *merged]
        model = {"type": "BPE", "vocab": numbered(tokens), "merges": merges}
        steps = byte_level, byte_level
    settings = {"version": "1.0", "added_tokens": [], "model": model}
    return settings | {"pre_tokenizer": steps[0], "decoder": steps[1]}


def real_tokenizer(text):
    real = pytest.importorskip("tokenizers").Tokenizer.from_str(text)
    real = real.compile() if hasattr(real, "compile") else real
    return lambda text: list(real.encode(text, add_special_tokens=False).ids), real.decode


@pytest.mark.parametrize(
    ("kind", "blank", "delimiter"),
    [
        ("wordpiece", "[PAD]", "##"),
        ("unigram", "<pad>", "▁"),
        ("no unknown", "<blank>", "▁"),
        ("bytes", "<blank>", "Ġ"),
    ],
)
def test_tokenizers(tmp_path, kind, blank, delimiter):
    settings = tokenizer_settings(kind)
    encode, decode = real_tokenizer(json.dumps(settings))
    truncation = {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0}
    vocabulary = Vocabulary.load(
        folder_of(tmp_path, tokenizer=settings | {"truncation": truncation})
    )
    assert (vocabulary.tokens[vocabulary.blank], vocabulary.delimiter) == (blank, delimiter)
    assert vocabulary == Vocabulary.load(tmp_path / "tokenizer.json")
    check_against(vocabulary, encode, decode)
    logits, spans = speak(TEXTS[0], vocabulary)
    assert spans_of(align_transcript(logits, TEXTS[0], vocabulary)) == spans
    for unspelt in ["\ud800"] if kind == "bytes" else ["a 7", "a,", blank]:
        with pytest.raises(ValueError, match="no token for"):
            vocabulary.encode(unspelt)
