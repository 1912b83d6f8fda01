"""The contract's scores, from every path and from strings. It shares no code with the search."""

import collections
import functools
import itertools
import math
import tempfile
import unicodedata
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

    def score(self, words, unknown_score, excused=(), spelling=None):
        """With no unknown score, `spelling` gives that of each unknown word."""
        rarest = min(self.words, key=lambda word: self.probability((word,)))
        stand_in = max("<unk>", rarest, key=lambda word: self.probability((word,)))
        total, context = 0, ("<s>",)
        for word in [*words, *["</s>"] * (("</s>",) in self.weights)]:
            is_known = word in self.words or word == "</s>"
            if not is_known and unknown_score is None:
                total += max(spelling(word), -13 if word in excused else -math.inf)
                context = ()
                continue
            context = (*context, word if is_known else stand_in if word in excused else "<unk>")
            total += self.probability(context[-self.order :])
            total += 0 if is_known or word in excused else unknown_score
        return total

    def log_rate(self, known):
        return rounded(math.log(min(0.5, 2 / known**0.9)))

    def spelling(self, word, alphabet):
        """Half a Witten-Bell trigram of the model's letters, and half a uniform distribution."""
        known = [each for each in map(caseless, self.words) if set(each) <= alphabet]
        padded = [f"##{without_marks(each)}#" for each in known]
        letters = set("".join(padded)) - {"#"}
        trigrams = [each[i : i + 3] for each in padded for i in range(len(each) - 2)]
        trigrams = [each for each in trigrams if each != "###"]
        uniform = 1 / (len(letters) + 2)
        text = without_marks(caseless(word)).replace("<unk>", "?")
        text = "##" + "".join(each if each in letters else "?" for each in text) + "#"
        total = self.log_rate(len(known))
        for i in range(2, len(text)):
            probability = uniform
            for n in range(3):
                after = [each[2] for each in trigrams if each[:2].endswith(text[i - n : i])]
                distinct = max(len(set(after)), 1)
                probability = (after.count(text[i]) + distinct * probability) / (
                    len(after) + distinct
                )
            total += rounded(math.log((probability + uniform) / 2))
            total -= (text[i] == "?") * rounded(math.log(max(len(alphabet - letters), 1)))
        return total

    def as_listed(self, word):
        """The word with the marks that the model lists, or without any, or "" for bare marks."""
        bare = word.strip(MARKS)
        start = word.index(bare) if bare else len(word)
        stops = range(len(word), start + len(bare) - 1, -1)
        forms = [word[first:stop] for stop in stops for first in range(start + 1)]
        return next((form for form in forms if form in self.words), bare)


MARKS = ".,'。"


def rounded(score):
    return round(score * 256) / 256


def decomposed(text):
    return unicodedata.normalize("NFD", text)


def caseless(text):
    return decomposed(text).lower()


def without_marks(word):
    return "".join(each for each in word if each not in MARKS)


def is_han(character):
    return "\u4e00" <= character <= "\u9fff"


def between_cuts(run):
    """The parts of a run between all the places where a word may end."""
    parts, previous = [""], None
    for character in run:
        if character not in MARKS and not unicodedata.combining(character):
            if previous and (is_han(previous) or is_han(character)):
                parts.append("")
            previous = character
        parts[-1] += character
    return parts


def ways_to_cut(run):
    first, *others = between_cuts(run)
    for joints in itertools.product(["", " "], repeat=len(others)):
        yield "".join([first, *itertools.chain(*zip(joints, others, strict=True))])


def words_for_phrases(text):
    parts = [part.strip(MARKS) for run in decomposed(text).split() for part in between_cuts(run)]
    return [part for part in parts if part]


def phrase_bonus(text, phrases):
    total = 0
    for phrase, bonus in phrases.items():
        wanted = words_for_phrases(phrase)
        words = words_for_phrases(text.lower() if phrase == phrase.lower() else text)
        total += sum(bonus for i in range(len(words)) if words[i:][: len(wanted)] == wanted)
    return total


def model_scores(labels, vocabulary, model, unit, phrases, unknown_score):
    """Its score and its number of words, for each way to cut the text."""
    if unit == "token":
        tokens = [vocabulary.tokens[label].replace(" ", "|") for label in labels]
        tokens = [token for token in tokens if token in model.words or token not in MARKS]
        of_unknown = model.log_rate(len(model.words)) - math.log(len(vocabulary))
        yield model.score(tokens, unknown_score, spelling=lambda _: of_unknown), len(tokens)
        return
    has_one_case = all(word == word.lower() for word in model.words)
    form = caseless if has_one_case else decomposed
    runs = form(vocabulary.decode(np.int32(labels))).split()
    excused = {each(word) for word in " ".join(phrases).split() for each in (form, caseless)}
    excused |= {word for phrase in phrases for word in words_for_phrases(form(phrase))}
    alphabet = set(caseless("".join(t for t in vocabulary.texts if "<" not in t))) - {" "}
    choices = [ways_to_cut(run) if vocabulary.delimiter is not None else [run] for run in runs]
    for cut in itertools.product(*choices):
        words = [word for word in map(model.as_listed, " ".join(cut).split()) if word]
        spelling = functools.partial(model.spelling, alphabet=alphabet)
        yield model.score(words, unknown_score, excused, spelling), len(words)


def ctc_scores(log_probs, blank):
    """Of every sequence of labels."""
    sums = collections.defaultdict(list)
    for path in itertools.product(range(log_probs.shape[1]), repeat=len(log_probs)):
        labels = tuple(label for label, _ in itertools.groupby(path) if label != blank)
        sums[labels].append(log_probs[range(len(path)), path].sum())
    return {labels: np.logaddexp.reduce(terms) for labels, terms in sums.items()}


def best_first(log_probs, vocabulary, weights, model=None, unit="word", phrases=None):
    """Each text's (score, CTC score, model score, labels)."""
    lm_weight, word_bonus, unknown_score = weights
    scored = []
    for labels, ctc_score in ctc_scores(log_probs, vocabulary.blank).items():
        text = vocabulary.decode(np.int32(labels))
        ways = [(0, 0)]
        if model:
            ways = model_scores(labels, vocabulary, model, unit, phrases or {}, unknown_score)
        of_model, lm_score = max(
            ((lm_weight and lm_weight * lm_score) + word_bonus * count, lm_score)
            for lm_score, count in ways
        )
        score = ctc_score + of_model + phrase_bonus(text, phrases or {})
        if score > -math.inf:
            key = decomposed(text) if model or phrases else labels
            scored.append((key, (score, ctc_score, lm_score, labels)))
    by_text = {}
    for text, entry in sorted(scored, key=lambda pair: -pair[1][0]):
        by_text.setdefault(text, entry)
    return list(by_text.values())
