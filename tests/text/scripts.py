"""Seeded random texts in many scripts, composed and in lower case."""

import unicodedata

import numpy as np

from jax_miops import Vocabulary

SCRIPTS = {
    "English": "abcdefghijklmnopqrstuvwxyz",
    "German": "abdeghinrstäöüß",
    "Turkish": "aeçğ\u0131iöşükzm",
    "Vietnamese": "aăâậắêệơờưứđnt",
    "Greek": [*"αβγδάέλμώ", "σα", "ος "],  # noqa: RUF001
    "Russian": "бгдёжйлфщыя",
    "Arabic": [*"بتجدسلمنآ", "بَ", "مُ"],
    "Hindi": ["क", "कि", "का", "र्म", "ज़", "नं"],
    "Thai": ["ก", "กิ", "น้ำ", "เม", "ที่", "รู้"],
    "Korean": "한국어를배웁니다",
    "Chinese": "今天气很好我们\U00020000",
    "Japanese": "がぎのパンー日本",
}


def random_texts(script, count, seed=0):
    rng = np.random.default_rng(seed)
    letters = list(SCRIPTS[script])

    def text():
        typed = " ".join("".join(rng.choice(letters, rng.integers(1, 6))) for _ in range(4))
        return " ".join(typed.split())

    return [text() for _ in range(count)]


def vocabularies(texts):
    characters = sorted(set("".join(texts)) - {" "})
    decomposed = sorted(set(unicodedata.normalize("NFD", "".join(characters))))
    starts = sorted({word[:2] for text in texts for word in text.split()})
    byte_tokens = [f"<0x{byte:02X}>" for byte in range(256)]
    yield Vocabulary(["<pad>", "|", *characters])
    yield Vocabulary([*decomposed, "<space>", "[PAD]"])
    yield Vocabulary(["<blk>", "▁", *characters, *(f"▁{start}" for start in starts)])
    yield Vocabulary(["<unk>", "▁", "▁a", *characters[::2], *byte_tokens, "<pad>"])
