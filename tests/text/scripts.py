"""Seeded random texts in many scripts, composed and in lower case."""

import numpy as np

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
