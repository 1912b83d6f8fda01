"""`Vocabulary.load` on published tokenizers. It downloads them, so only .ci/tokenizers runs it."""

import os
import unicodedata
from pathlib import Path

import pytest

from jax_miops import Vocabulary, align_transcript

from .scripts import SCRIPTS, random_texts
from .spoken import spans_of, speak
from .test_vocabulary_load import check_against, real_tokenizer

pytestmark = pytest.mark.skipif(not os.environ.get("MIOPS_TEST_HUB"), reason="needs the model hub")

ENGLISH = ["he was not an ill disposed young man", "isn't it unbelievable", "zorba quill"]


def download(name):
    from huggingface_hub import snapshot_download

    files = ["config.json", "*token*.json", "vocab.json", "spiece.model"]
    return Path(snapshot_download(name, allow_patterns=files))


def test_wav2vec2():
    vocabulary = Vocabulary.load(download("facebook/wav2vec2-base-960h"))
    assert (len(vocabulary), vocabulary.blank, vocabulary.delimiter) == (32, 0, "|")
    assert vocabulary.decode(vocabulary.encode(ENGLISH)[0]) == list(map(str.upper, ENGLISH))


@pytest.mark.parametrize(
    ("name", "classes", "blank", "others"),
    [
        ("nvidia/parakeet-ctc-0.6b", 1025, 1024, []),
        ("openai-community/gpt2", 50258, 50257, [random_texts(each, 1)[0] for each in SCRIPTS]),
        ("google-bert/bert-base-uncased", 30522, 0, ["Playing, at the CAFÉ!", "中国 日本の"]),
        ("google-t5/t5-small", 32128, 0, ["Größe: 12,5 %", unicodedata.normalize("NFD", "Café")]),
    ],
)
def test_tokenizers(name, classes, blank, others):
    folder = download(name)
    vocabulary = Vocabulary.load(folder)
    assert (len(vocabulary), vocabulary.blank) == (classes, blank)
    encode, decode = real_tokenizer((folder / "tokenizer.json").read_text(encoding="utf-8"))
    check_against(vocabulary, encode, decode, ENGLISH + others)
    logits, spans = speak(ENGLISH[0], vocabulary)
    typed = "“He was not an ill dispósed young man.”" if classes < 50000 else ENGLISH[0].title()
    assert spans_of(align_transcript(logits, typed, vocabulary)) == spans


def test_sentencepiece():
    import sentencepiece

    file = download("google-t5/t5-small") / "spiece.model"
    real = sentencepiece.SentencePieceProcessor(model_file=str(file))
    vocabulary = Vocabulary.load(file)
    assert (len(vocabulary), vocabulary.blank) == (32000, 0)
    check_against(vocabulary, real.encode, real.decode, ENGLISH)
