"""With no threshold and room for every prefix, both searches equal brute force."""

import jax
import numpy as np
import pytest
from harness import in_float64, normal, on_kernels

from ctc_beam.brute_force import Model, best_first
from jax_miops import Phrases, Vocabulary

pytestmark = [pytest.mark.parity, pytest.mark.boundary]

BEAM = 256
LETTERS = Vocabulary("_|ab")
PIECES = Vocabulary(["▁a", "b", "a▁b▁", "_"], blank=3, delimiter="▁")
CHARACTERS = Vocabulary("_你好吗", delimiter=None)
MARKS, CASES = Vocabulary("_|a."), Vocabulary("_|aA")
ACCENTS = Vocabulary(["_", "e", "é", "\u0301 "], delimiter=" ")
HAN, MIXED = Vocabulary(["_", "你", "好你", "好。"]), Vocabulary("_|a好")
WORDS = ["a", "b", "ab", "ba", "abb"]

SEARCHES = {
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
    "marks": {"vocabulary": MARKS, "model": Model(["a", "aa", "a.a"], 2), "phrases": {"a a": 2}},
    "listed marks": {"vocabulary": MARKS, "model": Model(["a", "a.", ".aa", "."], 2)},
    "marks in phrases": {"vocabulary": MARKS, "phrases": {"a.a": 3, "aa": 2, "a": 1}},
    "a mark as a token": {"vocabulary": MARKS, "model": Model("|a", 2), "unit": "token"},
    "both cases": {"vocabulary": CASES, "model": Model(["a", "aA", "AA"], 2), "phrases": {"Aa": 2}},
    "a caseless model": {"vocabulary": CASES, "model": Model(["a", "aa"], 2)},
    "cased phrases": {"vocabulary": CASES, "phrases": {"A a": 3, "a a": 1, "aa": 2, "A": 0.5}},
    "an accent": {"vocabulary": ACCENTS, "model": Model(["e", "e\u0301e"], 2), "phrases": {"é": 1}},
    "Han": {"vocabulary": HAN, "model": Model(["你", "你好", "好"], 3), "phrases": {"好你": 2}},
    "Han and Latin": {"vocabulary": MIXED, "model": Model(["a", "a好", "好好"], 2)},
    "a Han phrase": {"vocabulary": MIXED, "phrases": {"好a": 2, "好好好": 3}},
}
# Every model is tried with unknown words that cost their spelling, and with the number given.
RUNS = [(name, False) for name in SEARCHES]
RUNS += [(name, True) for name, case in SEARCHES.items() if "model" in case]
# Cuts make more prefixes, so fewer frames fit the beam.
FRAMES = {"Han": 3, "Han and Latin": 3}


@pytest.mark.parametrize("run", [on_kernels, in_float64])
@pytest.mark.parametrize(("name", "spells_unknown"), RUNS)
def test_every_hypothesis(name, spells_unknown, run):
    case = {"vocabulary": LETTERS, "weights": (0.5, 1.5, -23), "unit": "word"} | SEARCHES[name]
    if spells_unknown:
        case["weights"] = (*case["weights"][:2], None)
    vocabulary, model, phrases = case["vocabulary"], case.get("model"), case.get("phrases")

    def search(ops, logits, lengths, lm, phrases):
        weights = dict(
            zip(["lm_weight", "word_bonus", "unknown_score"], case["weights"], strict=True)
        )
        sizes = {"beam_size": BEAM, "nbest": BEAM, "beam_threshold": np.inf}
        return ops.ctc_beam_search(logits, lengths, lm=lm, phrases=phrases, **sizes, **weights)[:-1]

    logits, lengths = normal(len(name), (3, 5, 4), scale=2), np.int32([FRAMES.get(name, 5), 2, 0])
    lm = model and model.load(vocabulary, unit=case["unit"])
    results = run(search, logits, lengths, lm, phrases and Phrases(phrases, vocabulary))
    log_probs = np.float64(jax.nn.log_softmax(logits))
    for row, length in enumerate(lengths):
        labels, counts, *scores = (result[row] for result in results)
        expected = best_first(log_probs[row, :length], **case)
        used = len(expected)
        actual = [tuple(each[:count]) for each, count in zip(labels, counts, strict=True)]
        assert actual == [each[3] for each in expected] + [()] * (BEAM - used)
        assert ((labels == -1) == (np.arange(5) >= counts[:, None])).all()
        np.testing.assert_allclose(
            np.transpose(scores)[:used], [each[:3] for each in expected], rtol=1e-5, atol=1e-5
        )
        assert (scores[0][used:] == -np.inf).all()
