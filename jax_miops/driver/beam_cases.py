"""Beam search's part of `jax-miops check`. It needs `jax_miops.text`, which lies above the ops."""

import functools
import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jax_miops
from jax_miops._core.cases import Case, exact_values
from jax_miops._sequence.cases import with_clear_winners

_TOKENS = ["_", "|", "a", "b", "c", "ab", "|c", ".", "水"]
_WORDS = ["<s>", "</s>", "<unk>", "a", "ab", "ba", "cab", "cc", "c.", "水水"]


def cases(random: np.random.Generator) -> Iterator[Case]:
    vocabulary = jax_miops.Vocabulary(_TOKENS)
    lm = _random_model(random, vocabulary)
    phrases = jax_miops.Phrases({"ab cab": 3.1, "bb": 2.3}, vocabulary)
    inputs = [exact_values(random, 3, 16, len(_TOKENS)), np.array([16, 9, 2], np.int32)]
    for name, beam_size, unknown_score in (("narrow", 8, -np.inf), ("wide", 70, None)):
        options: dict[str, Any] = {"beam_size": beam_size, "unknown_score": unknown_score}
        search = functools.partial(_search_in_two_chunks, lm=lm, phrases=phrases, **options)
        yield Case(f"CTC beam search, {name}", search, inputs, ["ctc_beam"])


def layer(ops: ModuleType, key: jax.Array, x: jax.Array) -> jax.Array:
    best = ops.ctc_beam_search(4 * with_clear_winners(key, x), beam_size=2)
    return x + best.labels[:, 0, :, None].astype(x.dtype) / 16


def _search_in_two_chunks(
    ops: ModuleType, logits: jax.Array, frames: jax.Array, **options: object
) -> object:
    search = functools.partial(ops.ctc_beam_search, nbest=2, max_labels=16, **options)
    first = search(logits[:, :6], jnp.minimum(frames, 6))
    return search(logits[:, 6:], jnp.maximum(frames - 6, 0), state=first.state)[:-1]


def _random_model(
    random: np.random.Generator, vocabulary: jax_miops.Vocabulary
) -> jax_miops.LanguageModel:
    orders = [list(itertools.product(_WORDS, repeat=n))[:: n * n] for n in (1, 2, 3)]
    lines = ["\\data\\", *(f"ngram {n}={len(each)}" for n, each in enumerate(orders, 1))]
    for n, ngrams in enumerate(orders, 1):
        lines.append(f"\\{n}-grams:")
        for ngram in ngrams:
            back_off = -random.random() if n < len(orders) else ""
            lines.append(f"{-2 * random.random()} {' '.join(ngram)} {back_off}")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.arpa")
        file.write_text("\n".join([*lines, "\\end\\"]))
        return jax_miops.LanguageModel.load(file, vocabulary)
