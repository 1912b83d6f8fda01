"""`LanguageModel`: an n-gram model, as tables for one vocabulary."""

import dataclasses
import os
import re
from pathlib import Path
from typing import Literal, Self

import jax
import numpy as np

from jax_miops._core import arguments as common
from jax_miops._core import native
from jax_miops.ops.ctc_beam import hashing
from jax_miops.ops.ctc_beam.ngrams import Ngrams
from jax_miops.ops.ctc_beam.tables import (
    NO_WORD,
    UNKNOWN,
    ModelOptions,
    ModelTables,
    spellings_of,
)
from jax_miops.text.model_files import ModelFile, find_model, read_model
from jax_miops.text.vocabulary import Vocabulary

_SPECIAL_WORDS = ("<unk>", "<s>", "</s>")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LanguageModel(ModelTables):
    """A back-off n-gram model for `ctc_beam_search`. Make one with `load`.

    It is a pytree of arrays, so pass it to a jitted function as an argument. The arrays are not a
    stored format: keep the model's file, and load it again.
    """

    vocabulary: Vocabulary = dataclasses.field(metadata={"static": True})

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        vocabulary: Vocabulary,
        *,
        unit: Literal["word", "token"] = "word",
    ) -> Self:
        """Reads a model, and folds its words to the vocabulary's case.

        Args:
          path: An ARPA file, which may be compressed with gzip, bzip2 or xz; a KenLM binary; or a
            folder that holds one of these.
          vocabulary: That of the logits to be decoded.
          unit: With `"word"`, any sequence of tokens may spell one of the model's words. With
            `"token"` each label is one of them, named by its token, and a space by `|`.

        Raises:
          ValueError: If the file is malformed, or the vocabulary can spell none of its words.
        """
        if not isinstance(vocabulary, Vocabulary):
            raise TypeError(f"vocabulary must be a Vocabulary, got {type(vocabulary).__name__}")
        common.check_choice("unit", unit, ("word", "token"))
        path = find_model(Path(path))
        try:
            file = read_model(path)
            word_table, token_ids = _index_words(file, vocabulary, unit)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
        tables = (spellings_of(vocabulary, token_ids), word_table, file.unigrams, file.ngrams)
        with jax.ensure_compile_time_eval():
            spellings, words, unigrams, ngrams = jax.device_put(tables)
        return cls(spellings, words, unigrams, ngrams, vocabulary, _options_of(file, unit))

    @property
    def order(self) -> int:
        """The words in its longest n-grams."""
        return self.options.order

    def score(self, text: str) -> float:
        """The natural log of the text's probability, from `<s>` through `</s>`, on the host.

        White space parts the words, or the tokens if `unit="token"`. An unknown word is `<unk>`.
        """
        if not isinstance(text, str):
            raise TypeError(f"text must be a string, got {type(text).__name__}")
        # NumPy views an array on the CPU, and JAX keeps the host's copy of any other.
        ngrams = Ngrams(self.words, self.unigrams, self.ngrams, self.options)
        total, context = 0.0, ngrams.start
        for word in self.vocabulary.fold(text).split():
            word_id = UNKNOWN if self._is_marked(word) else ngrams.id_of(_key_of(word))
            total += ngrams.score(context, word_id)
            context = ngrams.after(context, word_id)
        return total + ngrams.score_of_end(context)

    def __repr__(self) -> str:
        unit = "token" if self.options.counts_tokens else "word"
        return f"LanguageModel(order={self.order}, unit={unit!r})"

    def _is_marked(self, word: str) -> bool:
        if self.options.counts_tokens:
            return word in self.vocabulary.markers
        return "<" in word and any(marker in word for marker in self.vocabulary.markers)


def _index_words(
    file: ModelFile, vocabulary: Vocabulary, unit: str
) -> tuple[np.ndarray, list[int] | None]:
    """The table of words and, in a model of tokens, each class's id."""
    words = file.words.decode(errors="surrogateescape")
    _check_encoding(words, vocabulary)
    table, spellable = native.modules["cpu"].word_table(
        _utf8(vocabulary.fold(words)),
        file.unigrams,
        characters=_utf8("".join(vocabulary.characters)) if unit == "word" else b"",
        markers=[*vocabulary.markers, *map(vocabulary.fold, _SPECIAL_WORDS)],
    )
    token_ids = _token_ids(table, vocabulary) if unit == "token" else None
    if not (any(token_ids) if token_ids else spellable):
        some = [word[:20] for word in words.split("\0", 8)[:-1] if word not in _SPECIAL_WORDS]
        raise ValueError(f"the vocabulary can spell none of its {unit}s, which start with {some}")
    return table, token_ids


def _token_ids(words: np.ndarray, vocabulary: Vocabulary) -> list[int]:
    def id_of(label: int, token: str) -> int:
        if label == vocabulary.blank or token in vocabulary.markers:
            return UNKNOWN
        found = hashing.find(words, _key_of(vocabulary.fold(token.replace(" ", "|"))))
        return found[1] if found else UNKNOWN

    return [id_of(label, token) for label, token in enumerate(vocabulary.tokens)]


def _check_encoding(words: str, vocabulary: Vocabulary) -> None:
    """Large models hold stray bytes, which nothing spells. A model in Latin-1 holds little else."""
    is_broken = re.compile("[\udc80-\udcff]").search
    if all(map(str.isascii, vocabulary.characters)) or words.isascii() or not is_broken(words):
        return
    beyond_ascii = [word for word in words.split("\0") if not word.isascii()]
    broken = list(filter(is_broken, beyond_ascii))
    if 2 * len(broken) > len(beyond_ascii):
        example = broken[0].encode(errors="surrogateescape")
        raise ValueError(f"its words, such as {example!r}, are not UTF-8. Save it as UTF-8")


def _options_of(file: ModelFile, unit: str) -> ModelOptions:
    def id_of(word: bytes) -> int:
        before = file.words.find(b"\0" + word + b"\0")
        return NO_WORD if before < 0 else file.words.count(b"\0", 0, before + 1)

    begin, end = id_of(b"<s>"), id_of(b"</s>")
    scores = file.unigrams.view(np.float32)[::2]
    is_special = np.isin(np.arange(len(scores)), [UNKNOWN, begin, end])
    rarest = int(np.where(is_special, np.inf, scores).argmin())
    stand_in = rarest if scores[rarest] > scores[UNKNOWN] else UNKNOWN
    return ModelOptions(file.order, unit == "token", begin, end, stand_in)


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _key_of(word: str) -> int:
    return hashing.word_key(_utf8(word))


LanguageModel.__module__ = "jax_miops"
