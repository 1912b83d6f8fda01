"""The contract's scores, from every path and from strings. It shares no code with the search."""

import collections
import itertools
import math
import tempfile
from pathlib import Path

import numpy as np

import jax_miops


class Model:
    """Random n-grams, as a dictionary of natural logs. Many lack their prefix or their suffix."""

    def __init__(self, words, order, seed=0, specials=("<s>", "</s>", "<unk>")):
        rng, self.order, self.words = np.random.default_rng(seed), order, list(words)
        every = [*specials, *words]
        ngrams = [(word,) for word in every]
        for n in range(2, order + 1):
            starts = [("<s>",) * (i % 2) for i in range(60)]
            ngrams += [(*start, *rng.choice(every, n - len(start)).tolist()) for start in starts]
        self.weights = {
            ngram: (-5 * rng.random(), (len(ngram) < order) * rng.uniform(-2, 0.5))
            for ngram in ngrams
        }

    def load(self, vocabulary, **options):
        by_order = [[g for g in self.weights if len(g) == n + 1] for n in range(self.order)]
        lines = ["\\data\\", *(f"ngram {n}={len(each)}" for n, each in enumerate(by_order, 1))]
        for n, ngrams in enumerate(by_order, 1):
            lines.append(f"\\{n}-grams:")
            for ngram in ngrams:
                score, back_off = np.divide(self.weights[ngram], math.log(10))
                lines.append(f"{score}\t{' '.join(ngram)}" + f"\t{back_off}" * (n < self.order))
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "lm.arpa").write_text("\n".join([*lines, "\\end\\"]), encoding="utf-8")
            return jax_miops.LanguageModel.load(Path(folder, "lm.arpa"), vocabulary, **options)

    def probability(self, ngram):
        if ngram in self.weights:
            return self.weights[ngram][0]
        if ngram == ("<unk>",):
            return -100 * math.log(10)
        return self.weights.get(ngram[:-1], (0, 0))[1] + self.probability(ngram[1:])

    def score(self, words, unknown_score, excused=()):
        rarest = min(self.words, key=lambda word: self.probability((word,)))
        stand_in = max("<unk>", rarest, key=lambda word: self.probability((word,)))
        known = [w if w in self.words else stand_in if w in excused else "<unk>" for w in words]
        text = ("<s>", *known, *["</s>"] * (("</s>",) in self.weights))
        ngrams = [text[:end][-self.order :] for end in range(2, len(text) + 1)]
        unknown = sum(word not in self.words and word not in excused for word in words)
        return sum(map(self.probability, ngrams)) + (unknown and unknown * unknown_score)


def ctc_scores(log_probs, blank):
    """Of every sequence of labels."""
    sums = collections.defaultdict(list)
    for path in itertools.product(range(log_probs.shape[1]), repeat=len(log_probs)):
        labels = tuple(label for label, _ in itertools.groupby(path) if label != blank)
        sums[labels].append(log_probs[range(len(path)), path].sum())
    return {labels: np.logaddexp.reduce(terms) for labels, terms in sums.items()}


def best_first(
    log_probs, vocabulary, model=None, unit="word", phrases=None, weights=(0.5, 1.5, -23)
):
    """Each text's (score, CTC score, model score, labels)."""
    lm_weight, word_bonus, unknown_score = weights
    phrases = {tuple(phrase.split()): bonus for phrase, bonus in (phrases or {}).items()}
    scored = []
    for labels, ctc_score in ctc_scores(log_probs, vocabulary.blank).items():
        words = tuple(vocabulary.decode(np.int32(labels)).split())
        score, lm_score = ctc_score, 0
        if model:
            tokens = [vocabulary.tokens[label].replace(" ", "|") for label in labels]
            counted = words if unit == "word" else tokens
            excused = set().union(*phrases) if unit == "word" else ()
            lm_score = model.score(counted, unknown_score, excused)
            score += (lm_weight and lm_weight * lm_score) + word_bonus * len(counted)
        for phrase, bonus in phrases.items():
            score += sum(bonus for i in range(len(words)) if words[i:][: len(phrase)] == phrase)
        if score > -math.inf:
            scored.append(
                (words if model or phrases else labels, (score, ctc_score, lm_score, labels))
            )
    by_text = {}
    for text, entry in sorted(scored, key=lambda pair: -pair[1][0]):
        by_text.setdefault(text, entry)
    return list(by_text.values())
