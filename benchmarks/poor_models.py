"""Language models and lists of hot words that suit the benchmark's speech badly."""

import collections
import functools
import gzip
import math
import tempfile
from collections.abc import Iterable
from pathlib import Path

import speech

import jax_miops

# Common first names in English-speaking countries.
_NAMES = """
Aaron Abigail Adam Alan Albert Alex Alice Amanda Amber Amy Andrea Andrew Angela Ann Anna Anthony
Arthur Ashley Austin Barbara Ben Benjamin Beth Betty Beverly Bill Billy Bob Bobby Brandon Brenda
Brian Bruce Carl Carol Caroline Catherine Charles Charlotte Cheryl Chloe Chris Christine Claire
Craig Cynthia Dan Daniel Danielle David Dawn Dean Deborah Denise Dennis Diana Diane Don Donald
Donna Doris Dorothy Douglas Dylan Ed Edward Eli Elizabeth Ella Emily Emma Eric Ethan Eugene Eva
Eve Evelyn Frances Frank Fred Gabriel Gary George Gerald Gloria Grace Gregory Hannah Harold Harry
Heather Helen Henry Ian Irene Isaac Jack Jacob James Jane Janet Jason Jean Jeffrey Jennifer Jeremy
Jerry Jesse Jessica Jill Jim Joan Joe Jonathan Jordan Joseph Joshua Joyce Juan Judith Judy Julia
Julie Justin Karen Kate Kathleen Kayla Keith Kelly Ken Kenneth Kevin Kim Kyle Larry Laura Lauren
Lawrence Lee Leo Linda Lisa Logan Lori Louis Lucy Luke Margaret Maria Marie Marilyn Mark Martha
Mary Matthew Max Megan Melissa Mia Michael Michelle Nancy Natalie Nathan Neil Nicholas Nicole Noah
Olivia Owen Pamela Pat Patricia Patrick Paul Peter Philip Rachel Ralph Ray Rebecca Richard Robert
Roger Ronald Rose Roy Russell Ruth Ryan Sam Samuel Sandra Sarah Scott Sean Sharon Sophia Stephen
Sue Susan Ted Teresa Terry Thomas Tim Tom Tyler Victoria Vincent Walter Wayne William Zoe
"""

Ngrams = dict[tuple[str, ...], str]  # The line of each.


def spoken_words() -> collections.Counter[str]:
    return collections.Counter(" ".join(speech.texts()).split())


def unspoken_names() -> list[str]:
    spoken = spoken_words()
    return [name for name in _NAMES.split() if name.upper() not in spoken][:200]


def rare_spoken_words() -> list[str]:
    """Those outside the model's likeliest 3,000."""
    return sorted(set(spoken_words()) - set(_by_probability()[:3000]))


def models() -> dict[str, jax_miops.LanguageModel]:
    others = speech.folder().parent / "lm"
    return {
        "The model": _load(speech.folder() / "prompts.arpa.gz"),
        "Its likeliest 3,000 words": _of_likeliest(3000),
        "Its likeliest 300 words": _of_likeliest(300),
        "The words spoken": _of_counts(spoken_words()),
        "Its likeliest 8 words": _of_likeliest(8),
        "102.lm.gz": _load(others / "102.lm.gz"),
        "turtle.lm": _load(others / "turtle.lm"),
    }


def _load(path: Path) -> jax_miops.LanguageModel:
    return jax_miops.LanguageModel.load(path, speech.vocabulary())


@functools.cache
def _ngrams() -> Ngrams:
    text = gzip.decompress((speech.folder() / "prompts.arpa.gz").read_bytes()).decode()
    return {tuple(line.split("\t")[1].split()): line for line in text.splitlines() if "\t" in line}


def _by_probability() -> list[str]:
    scores = {g[0]: float(line.split()[0]) for g, line in _ngrams().items() if len(g) == 1}
    return sorted((word for word in scores if "<" not in word), key=lambda word: -scores[word])


def _of_likeliest(count: int) -> jax_miops.LanguageModel:
    kept = {"<s>", "</s>", "<unk>", *_by_probability()[:count]}
    return _of_ngrams({ngram: line for ngram, line in _ngrams().items() if kept.issuperset(ngram)})


def _of_counts(counts: collections.Counter[str]) -> jax_miops.LanguageModel:
    total = counts.total()
    return _of_ngrams({(word,): f"{math.log10(n / total)}\t{word}" for word, n in counts.items()})


def _of_ngrams(ngrams: Ngrams) -> jax_miops.LanguageModel:
    orders = sorted(collections.Counter(map(len, ngrams)).items())
    lines: list[str] = ["\\data\\", *(f"ngram {order}={count}" for order, count in orders)]
    for order, _ in orders:
        lines += [f"\\{order}-grams:", *_lines_of(ngrams, order)]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.arpa").write_text("\n".join([*lines, "\\end\\"]), encoding="utf-8")
        return _load(Path(folder, "model.arpa"))


def _lines_of(ngrams: Ngrams, order: int) -> Iterable[str]:
    return (line for ngram, line in ngrams.items() if len(ngram) == order)
