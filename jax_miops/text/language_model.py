"""`LanguageModel`: an n-gram model, as tables for one vocabulary."""

import dataclasses
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Self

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
)
from jax_miops.text import model_naming, pieces, unknown_words, words
from jax_miops.text.model_files import ModelFile, find_model, read_model
from jax_miops.text.model_naming import Case, Naming, Unit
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
    naming: Naming = dataclasses.field(metadata={"static": True})
    ignored_case: Case | None = dataclasses.field(metadata={"static": True})

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        vocabulary: Vocabulary,
        *,
        unit: Unit | None = None,
    ) -> Self:
        """Reads a model, and folds its words to the vocabulary's case and Unicode form.

        Args:
          path: An ARPA file, which may be compressed with gzip, bzip2 or xz; a KenLM binary; or a
            folder that holds one of these.
          vocabulary: That of the logits to be decoded.
          unit: With `"word"`, any sequence of tokens may spell one of the model's words. With
            `"token"` each label is one of them, named by its token, and a space by `|`, or as
            in NeMo's models. By default the model's words tell which.

        Raises:
          ValueError: If the file is malformed, `unit` plainly does not fit it, or the vocabulary
            can spell none of its words.
        """
        if not isinstance(vocabulary, Vocabulary):
            raise TypeError(f"vocabulary must be a Vocabulary, got {type(vocabulary).__name__}")
        if unit is not None:
            common.check_choice("unit", unit, ("word", "token"))
        path, reading = find_model(Path(path)), _Reading(vocabulary, unit)
        try:
            file = read_model(path, reading.fold_words)
            word_table, token_ids, spellable = _index_words(file, reading)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
        letters = _letter_model(file, reading)
        tables = {
            "spellings": pieces.table_of(vocabulary, letters, token_ids),
            "words": word_table,
            "unigrams": file.unigrams,
            "ngrams": file.ngrams,
            "letter_trigrams": letters.trigrams.ravel().view(np.uint32),
        }
        with jax.ensure_compile_time_eval():
            arrays = jax.device_put(tables)
        options = _options_of(file, reading, spellable)
        return cls(
            **arrays,
            vocabulary=vocabulary,
            options=options,
            naming=reading.naming,
            ignored_case=reading.ignored_case,
        )

    @property
    def order(self) -> int:
        """The words in its longest n-grams."""
        return self.options.order

    def score(self, text: str) -> float:
        """The natural log of the text's probability, from `<s>` through `</s>`, on the host.

        White space parts the words, or the tokens in a model of those. An unknown word is `<unk>`.
        """
        if not isinstance(text, str):
            raise TypeError(f"text must be a string, got {type(text).__name__}")
        # NumPy views an array on the CPU, and JAX keeps the host's copy of any other.
        ngrams = Ngrams(self.words, self.unigrams, self.ngrams, self.options)
        total, context = 0.0, ngrams.start
        for word_id in self._ids_of(text, ngrams):
            total += ngrams.score(context, word_id)
            context = ngrams.after(context, word_id)
        return total + ngrams.score_of_end(context)

    def __repr__(self) -> str:
        unit = "token" if self.options.counts_tokens else "word"
        return f"LanguageModel(order={self.order}, unit={unit!r})"

    def _ids_of(self, text: str, ngrams: Ngrams) -> Iterator[int]:
        fold = model_naming.folding(self.vocabulary, self.naming, self.options.ignores_case)
        names = model_naming.nemo_names(self.vocabulary) if self.naming == "classes" else None

        def id_of(typed: str) -> int:
            word = fold(typed)
            if self._is_marked(word) or self._is_in_other_case(typed):
                return UNKNOWN
            return ngrams.id_of(_key_of(word if names is None else names.get(word, "<unk>")))

        # As in KenLM, only ASCII parts words. A word of the model's may hold a form feed.
        for field in re.findall(r"[^ \t\r\n]+", text):
            is_listed = id_of(field) != UNKNOWN
            yield from map(id_of, [field] if is_listed else re.findall(r"[^\f\v]+", field))

    def _is_in_other_case(self, word: str) -> bool:
        """The search ignores a case that the model does not have, and KenLM does not."""
        has_case = word.lower() != word.upper()
        return (
            bool(self.ignored_case and has_case) and model_naming.case_of(word) != self.ignored_case
        )

    def _is_marked(self, word: str) -> bool:
        if self.options.counts_tokens:
            return word in self.vocabulary.markers
        return any(marker in word for marker in self.vocabulary.markers)


class _Reading:
    """Folds a file's words once they have been read, and keeps what it has learnt from them."""

    def __init__(self, vocabulary: Vocabulary, unit: Unit | None) -> None:
        self.vocabulary, self.unit = vocabulary, unit

    def fold_words(self, listed: bytes) -> bytes:
        text = listed.decode(errors="surrogateescape")
        _check_encoding(text, self.vocabulary)
        self.first_words = [word[:20] for word in text[:1000].split("\0", 8)[:-1]]
        self.naming = model_naming.naming_of(text, self.vocabulary, self.unit)
        self.ignored_case = model_naming.ignored_case(text, self.vocabulary, self.naming)
        self.fold = model_naming.folding(self.vocabulary, self.naming, bool(self.ignored_case))
        return _utf8(self.fold(text))


def _index_words(file: ModelFile, reading: _Reading) -> tuple[np.ndarray, list[int] | None, int]:
    """The table of words, each class's id in a model of tokens, and how many can be spelt."""
    vocabulary, fold, holds_words = reading.vocabulary, reading.fold, reading.naming == "words"
    table, spellable = native.modules["cpu"].word_table(
        file.words,
        file.unigrams,
        characters=_utf8(_characters_of(file, reading)) if holds_words else b"",
        markers=[*vocabulary.markers, *map(fold, _SPECIAL_WORDS)],
    )

    def id_of(word: str) -> int:
        found = hashing.find(table, _key_of(fold(word)))
        return found[1] if found else UNKNOWN

    token_ids = None if holds_words else model_naming.token_ids(vocabulary, reading.naming, id_of)
    if token_ids is not None:
        spellable = np.count_nonzero(token_ids)
        token_ids = [
            NO_WORD if token_id == UNKNOWN and _is_punctuation(text) else token_id
            for token_id, text in zip(token_ids, vocabulary.texts, strict=True)
        ]
    if not spellable:
        some = [word for word in reading.first_words if word not in _SPECIAL_WORDS]
        units = "words" if holds_words else "tokens"
        raise ValueError(f"the vocabulary can spell none of its {units}, which start with {some}")
    return table, token_ids, int(spellable)


def _is_punctuation(text: str) -> bool:
    return bool(text.strip()) and all(map(words.is_mark, text.strip()))


def _characters_of(file: ModelFile, reading: _Reading) -> str:
    """Those that the vocabulary can put in a word. Bytes can make any."""
    if reading.vocabulary.alphabet.has_bytes:
        return "".join(set(file.words.decode(errors="surrogatepass")))
    # Apart, so that no accent is composed with the character before it.
    return reading.fold("\0".join(reading.vocabulary.alphabet.characters))


def _letter_model(file: ModelFile, reading: _Reading) -> unknown_words.LetterModel:
    alphabet = reading.vocabulary.alphabet
    sample = unknown_words.sample_of(file.words) if reading.naming == "words" else ""
    letters = set(alphabet.caseless("\0".join(alphabet.characters))) - {"\0"}
    # The search skips marks, and never meets a word that the vocabulary cannot spell.
    listed = (word for word in alphabet.caseless(sample).split("\0") if "<" not in word)
    spellable = (word for word in listed if alphabet.has_bytes or letters.issuperset(word))
    marks = dict.fromkeys(map(ord, filter(words.is_mark, {*sample})))
    return unknown_words.LetterModel([word.translate(marks) for word in spellable], len(letters))


def _check_encoding(words: str, vocabulary: Vocabulary) -> None:
    """Large models hold stray bytes, which nothing spells. A model in Latin-1 holds little else."""
    is_broken = re.compile("[\udc80-\udcff]").search
    if (
        all(map(str.isascii, vocabulary.alphabet.characters))
        or words.isascii()
        or not is_broken(words)
    ):
        return
    beyond_ascii = [word for word in words.split("\0") if not word.isascii()]
    broken = list(filter(is_broken, beyond_ascii))
    if 2 * len(broken) > len(beyond_ascii):
        example = broken[0].encode(errors="surrogateescape")
        raise ValueError(f"its words, such as {example!r}, are not UTF-8. Save it as UTF-8")


def _options_of(file: ModelFile, reading: _Reading, spellable: int) -> ModelOptions:
    def id_of(word: str) -> int:
        before = file.words.find(_utf8(f"\0{reading.fold(word)}\0"))
        return NO_WORD if before < 0 else file.words.count(b"\0", 0, before + 1)

    begin, end = id_of("<s>"), id_of("</s>")
    scores = file.unigrams.view(np.float32)[::2]
    stops = np.flatnonzero(np.frombuffer(file.words, np.uint8) == 0)
    is_no_word = np.diff(stops, prepend=-1) == 1  # It has merged with another.
    is_no_word[[each for each in (UNKNOWN, begin, end) if each != NO_WORD]] = True
    rarest = int(np.where(is_no_word, np.inf, scores).argmin())
    stand_in = rarest if scores[rarest] > scores[UNKNOWN] else UNKNOWN
    if end != NO_WORD and scores[end] == -np.inf:  # No text could end.
        end = NO_WORD
    counts_tokens = reading.naming != "words"
    log_rate = unknown_words.log_unknown_rate(spellable)
    if counts_tokens:  # An unknown token has no spelling, and is any one of the classes.
        log_rate -= math.log(len(reading.vocabulary))
    return ModelOptions(
        order=file.order,
        counts_tokens=counts_tokens,
        begin=begin,
        end=end,
        stand_in=stand_in,
        ignores_case=bool(reading.ignored_case),
        cuts=0 if counts_tokens else pieces.most_cuts(reading.vocabulary, file.words),
        log_unknown_rate=float(np.float32(log_rate)),
        phrase_word_score=unknown_words.PHRASE_WORD_SCORE,
    )


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _key_of(word: str) -> int:
    return hashing.word_key(_utf8(word))


LanguageModel.__module__ = "jax_miops"
