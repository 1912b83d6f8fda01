"""Small n-gram models, their ARPA text, and the back-off rule on plain dictionaries."""

import itertools
import math
import random
import string

from jax_miops import LanguageModel, Vocabulary

LOWER = Vocabulary(["<pad>", "|", *string.ascii_lowercase])

# A model maps each n-gram, a tuple of words, to its log10 probability and back-off weight.
Model = dict[tuple[str, ...], tuple[float, float]]


def random_model(order, *, seed=0, words=12, sentences=12, has_unknown=True) -> Model:
    """All the n-grams of some sentences. Weights are sixteenths, so few bits quantize them."""
    rng = random.Random(seed)
    spellings = ["".join(each) for n in (1, 2, 3) for each in itertools.product("abcde", repeat=n)]
    known = rng.sample(spellings, words) + ["<unk>"] * has_unknown
    ngrams = [(word,) for word in [*known, "<s>", "</s>"]]
    for _ in range(sentences):
        text = ("<s>", *rng.choices(known, k=rng.randint(1, order + 2)), "</s>")
        ngrams += [text[i : i + n] for n in range(2, order + 1) for i in range(len(text) - n + 1)]
    return {
        ngram: (-rng.randint(1, 60) / 16, rng.randint(-20, 0) / 16 if len(ngram) < order else 0.0)
        for ngram in ngrams
    }


def in_mixed_case(model, seed):
    """Its words become spellings of a few, so that many n-grams meet."""
    spellings = ["ab", "Ab", "AB", "aB", "c", "C", "de", "De", "DE", "e", "B", "cC"]
    random.Random(seed).shuffle(spellings)
    words = [word for (word, *rest) in model if not rest and "<" not in word]
    names = dict(zip(words, spellings, strict=True))
    return {tuple(names.get(word, word) for word in ngram): w for ngram, w in model.items()}


def unigram_model(scores: dict[str, float]) -> Model:
    return {(word,): (score, 0.0) for word, score in scores.items()}


def by_order(model: Model) -> list[list[tuple[str, ...]]]:
    return [[each for each in model if len(each) == n + 1] for n in range(max(map(len, model)))]


def arpa_text(model: Model) -> str:
    sections = by_order(model)
    lines = ["\\data\\", *(f"ngram {n}={len(each)}" for n, each in enumerate(sections, 1))]
    for n, ngrams in enumerate(sections, 1):
        lines += ["", f"\\{n}-grams:"]
        for ngram in ngrams:
            score, back_off = model[ngram]
            lines.append(f"{score}\t{' '.join(ngram)}" + (f"\t{back_off}" if back_off else ""))
    return "\n".join([*lines, "", "\\end\\", ""])


def expected_score(model: Model, text: str) -> float:
    model = {("<unk>",): (-100, 0)} | model

    def score(ngram):
        if ngram in model:
            return model[ngram][0]
        return model.get(ngram[:-1], (0, 0))[1] + score(ngram[1:])

    words = ["<s>", *(word if (word,) in model else "<unk>" for word in text.split())]
    words += ["</s>"] * (("</s>",) in model)
    order = max(map(len, model))
    ends = range(2, len(words) + 1)
    return math.log(10) * sum(score(tuple(words[max(0, end - order) : end])) for end in ends)


def texts_for(model: Model) -> list[str]:
    """Between them they reach every n-gram, and back off from each."""
    texts = [" ".join(word for word in ngram if word not in ("<s>", "</s>")) for ngram in model]
    return ["", *texts, *(f"{a} zzz {b} {a}" for a, b in itertools.pairwise(texts[::7]))]


def assert_scores_as(lm, model: Model) -> None:
    for text in texts_for(model):
        assert math.isclose(lm.score(text), expected_score(model, text), rel_tol=1e-6), text


def load(folder, content: Model | str | bytes, vocabulary=LOWER, **options) -> LanguageModel:
    """Through a file named `model`."""
    content = arpa_text(content) if isinstance(content, dict) else content
    (folder / "model").write_bytes(content.encode() if isinstance(content, str) else content)
    return LanguageModel.load(folder / "model", vocabulary, **options)


# Other ways in which toolkits, editors and Windows save the same ARPA text.
RESAVED = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CRLF twice": lambda text: text.replace("\n", "\r\r\n"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "spaces": lambda text: text.replace("\t", "    "),
    "tabs": lambda text: text.replace(" ", "\t"),
    "padded lines": lambda text: text.replace("\n", " \t\n  "),
    "padded counts": lambda text: text.replace("=", " =   "),
    "blank lines": lambda text: text.replace("\n", "\n\n"),
    "no blank lines": lambda text: text.replace("\n\n", "\n"),
    "no last newline": str.rstrip,
    "preamble": lambda text: "It starts at \\data\\\n\\1-grams:\nngram 1=5\n\\end\\\n" + text,
    "<UNK>": lambda text: text.replace("<unk>", "<UNK>"),
}
