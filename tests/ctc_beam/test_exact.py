"""With no threshold and room for every prefix, both searches equal brute force."""

import jax
import numpy as np
import pytest
from harness import in_float64, normal, on_kernels

from ctc_beam.brute_force import Model, best_first
from jax_miops import Phrases, Vocabulary

pytestmark = [pytest.mark.parity, pytest.mark.boundary]

LETTERS = Vocabulary("_|ab")
PIECES = Vocabulary(["▁a", "b", "a▁b▁", "_"], blank=3, delimiter="▁")
CHARACTERS = Vocabulary("_你好吗", delimiter=None)
WORDS = ["a", "b", "ab", "ba", "abb"]

CASES = {
    "plain": {},
    "letters": {"model": Model(WORDS, 3)},
    "order 1": {"model": Model(WORDS, 1)},
    "order 10": {"model": Model(["a", "b"], 10), "vocabulary": PIECES},
    "no unk or end": {"model": Model(WORDS, 2, specials=["<s>"])},
    "pieces": {"model": Model(WORDS, 4, 1), "vocabulary": PIECES, "weights": (1.3, -0.4, -2)},
    "characters": {"model": Model("你好", 3), "vocabulary": CHARACTERS, "phrases": {"好 吗": 2}},
    "a marker": {"model": Model(WORDS, 2), "vocabulary": Vocabulary(["_", "|", "a", "<unk>"])},
    "closed vocabulary": {"model": Model(WORDS, 2), "weights": (0.5, 1.5, -np.inf)},
    "no weight": {"model": Model(WORDS, 2), "weights": (0, 1.5, -np.inf)},
    "tokens": {
        "model": Model("|a", 3),
        "unit": "token",
        "vocabulary": Vocabulary("_ ab", delimiter=" "),
    },
    "tokens and phrases": {
        "model": Model("|ab", 5),
        "unit": "token",
        "phrases": {"a b": 4, "ba": 1},
    },
    "phrases": {"phrases": {"a a": 3, "a": 0.7, "a a b": 5, "a b": -1, "ab": 20, "b": -np.inf}},
    "nested phrases": {
        "vocabulary": PIECES,
        "phrases": {"a b a b": 3, "b a": 1, "b a a": 9, "b": 0.1},
    },
    "unknown phrases": {"model": Model(WORDS, 3, 2), "phrases": {"aa": 1, "a bb": 2}},
    "a likely unk": {"model": Model(WORDS, 3, 3), "phrases": {"aa": 1, "bab a": 2}},
}


@pytest.mark.parametrize("run", [on_kernels, in_float64])
@pytest.mark.parametrize("name", CASES)
def test_every_hypothesis(name, run):
    case = {"vocabulary": LETTERS, "weights": (0.5, 1.5, -23), "unit": "word"} | CASES[name]
    vocabulary, model, phrases = case["vocabulary"], case.get("model"), case.get("phrases")

    def search(ops, logits, lengths, lm, phrases):
        weights = dict(
            zip(["lm_weight", "word_bonus", "unknown_score"], case["weights"], strict=True)
        )
        sizes = {"beam_size": 160, "nbest": 160, "beam_threshold": np.inf}
        return ops.ctc_beam_search(logits, lengths, lm=lm, phrases=phrases, **sizes, **weights)[:-1]

    logits, lengths = normal(len(name), (3, 5, 4), scale=2), np.int32([5, 3, 0])
    lm = model and model.load(vocabulary, unit=case["unit"])
    results = run(search, logits, lengths, lm, phrases and Phrases(phrases, vocabulary))
    log_probs = np.float64(jax.nn.log_softmax(logits))
    for row, length in enumerate(lengths):
        labels, counts, *scores = (result[row] for result in results)
        expected = best_first(log_probs[row, :length], **case)
        used = len(expected)
        actual = [tuple(each[:count]) for each, count in zip(labels, counts, strict=True)]
        assert actual == [each[3] for each in expected] + [()] * (160 - used)
        assert ((labels == -1) == (np.arange(5) >= counts[:, None])).all()
        np.testing.assert_allclose(
            np.transpose(scores)[:used], [each[:3] for each in expected], rtol=1e-5, atol=1e-5
        )
        assert (scores[0][used:] == -np.inf).all()
