"""Synthetic logits of a text, whose words' frames are known."""

import itertools
import string

import numpy as np

import jax_miops

LETTERS = jax_miops.Vocabulary(["<pad>", "<unk>", "|", "'", *string.ascii_uppercase])
PAUSE_FRAMES = 30


def speak(text, vocabulary=LETTERS, seed=0):
    """Returns the logits, and each word's `(start, end)`. A full stop is a pause."""
    rng = np.random.default_rng(seed)
    path = []
    for sentence in text.split("."):
        path += PAUSE_FRAMES * [vocabulary.blank]
        for label in vocabulary.spell(sentence):
            is_repeat = label == path[-1]
            path += (is_repeat + rng.integers(2)) * [vocabulary.blank]
            path += rng.integers(1, 3) * [label]
        if vocabulary.delimiter and " " in vocabulary.texts:
            path.append(vocabulary.texts.index(" "))
    logits = rng.standard_normal((len(path), len(vocabulary)), np.float32)
    logits[range(len(path)), path] += 14
    return logits, spans_of(vocabulary.words(np.array(path), np.zeros(len(path))))


def spans_of(words):
    return [None if word.start is None else (word.start, word.end) for word in words]


def aligned(logits, transcript, vocabulary=LETTERS):
    return spans_of(jax_miops.align_transcript(logits, transcript, vocabulary))


def random_sentences(count, seed):
    """Of eight made-up words each."""
    rng = np.random.default_rng(seed)
    syllables = list(map("".join, itertools.product("bcdfghklmnprstvw", "aeiou")))
    return [
        " ".join("".join(rng.choice(syllables, rng.integers(1, 4))) for _ in range(8))
        for _ in range(count)
    ]


def heard(text, vocabulary, lead=12):
    """Each token leads its frame by that many nats, with a blank frame after it."""
    labels = vocabulary.spell(text) if isinstance(text, str) else text
    path = [each for label in labels for each in (label, vocabulary.blank)]
    logits = np.zeros((len(path), len(vocabulary)), np.float32)
    logits[range(len(path)), path] = lead
    return logits


def doubtful(text, rival, vocabulary, behind=2, lead=12):
    """Where a rival of as many tokens differs, its token is that many nats behind."""
    return np.maximum(heard(text, vocabulary, lead), heard(rival, vocabulary, lead - behind))
