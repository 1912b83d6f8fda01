"""The `Decoder` class."""

import copy
import dataclasses
import inspect
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jax_miops.ops.ctc_align import Span
from jax_miops.ops.ctc_beam import ctc_beam_search
from jax_miops.text.decoder import arguments, tuning
from jax_miops.text.decoder.recording import Recording
from jax_miops.text.decoder.search import Search, padded
from jax_miops.text.decoder.stream import Stream
from jax_miops.text.language_model import LanguageModel
from jax_miops.text.phrases import Given, Phrases
from jax_miops.text.vocabulary import Vocabulary, Word

_OPTIONS = "beam_size", "beam_threshold", "lm_weight", "word_bonus", "unknown_score"
_DEFAULTS = {name: inspect.signature(ctc_beam_search).parameters[name].default for name in _OPTIONS}
# pyctcdecode's names, in a Hugging Face folder.
_ATTRIBUTES = {"alpha": "lm_weight", "beta": "word_bonus"}
# A longer row is searched in chunks, since aligning it at once takes its length squared.
_MOST_FRAMES_AT_ONCE = 4096


class Transcript(NamedTuple):
    text: str
    words: list[Word]
    score: float


class Decoder:
    """Turns logits into text and word times, by beam search.

    Args:
      lm: A `LanguageModel`, or the path of one.
      phrases: Hot words: `Phrases`, or what they are made from.
      search_options: `beam_size`, `beam_threshold`, `lm_weight`, `word_bonus` and `unknown_score`,
        as for `ctc_beam_search`.

    >>> decoder = jax_miops.Decoder(jax_miops.Vocabulary("_|AB"))
    >>> text, words, score = decoder(9 * jax.nn.one_hot(jnp.array([2, 0, 3, 1, 3]), 4))
    >>> text, [word[:3] for word in words]
    ('AB B', [('AB', 0, 3), ('B', 4, 5)])
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        *,
        lm: LanguageModel | str | os.PathLike[str] | None = None,
        phrases: Phrases | Given | None = None,
        **search_options: Any,
    ) -> None:
        if not isinstance(vocabulary, Vocabulary):
            raise TypeError(f"vocabulary must be a Vocabulary, got {type(vocabulary).__name__}")
        if unknown := set(search_options) - set(_OPTIONS):
            raise TypeError(f"{min(unknown)} is not one of the options: {', '.join(_OPTIONS)}")
        if not (phrases is None or isinstance(phrases, Phrases)):
            phrases = Phrases(phrases, vocabulary)
        if not (lm is None or isinstance(lm, LanguageModel)):
            lm = LanguageModel.load(lm, vocabulary)
        for name, tables in ("lm", lm), ("phrases", phrases):
            if tables is not None and tables.vocabulary != vocabulary:
                raise ValueError(f"{name} was made for another vocabulary than the decoder's")
        self._search = Search(vocabulary, lm, phrases, _DEFAULTS | search_options)
        # So that a wrong option shows now, and not after a model has run.
        jax.eval_shape(lambda: self._search.run(*padded([np.zeros((0, len(vocabulary)))])))

    @classmethod
    def load(
        cls,
        folder: str | os.PathLike[str],
        *,
        phrases: Phrases | Given | None = None,
        **search_options: Any,
    ) -> Self:
        """Reads a Hugging Face folder: its vocabulary, and any language model and weights."""
        vocabulary, of_model = Vocabulary.load(folder), Path(folder, "language_model")
        options = _weights_in(of_model / "attrs.json") | search_options
        return cls(
            vocabulary, lm=of_model if of_model.is_dir() else None, phrases=phrases, **options
        )

    @property
    def vocabulary(self) -> Vocabulary:
        return self._search.vocabulary

    @property
    def lm_weight(self) -> float:
        return float(self._search.options["lm_weight"])

    @property
    def word_bonus(self) -> float:
        return float(self._search.options["word_bonus"])

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value}" for name, value in self._search.options.items())
        return f"Decoder({self.vocabulary}, lm={self._search.lm}, {options})"

    def __call__(self, logits: Any, input_lengths: Any = None) -> Any:
        """A `Transcript` for `[T, C]`, and a list of them for `[B, T, C]` or a list of `[T, C]`.

        Args:
          logits: Or log-probabilities, or probabilities. From NumPy, JAX, or PyTorch on the CPU.

        Raises:
          ValueError: If a real frame has NaN or `+inf`, or no finite logit.
        """
        rows, is_batch = arguments.parse_rows(logits, input_lengths, self.vocabulary)
        short = [row for row in rows if len(row) <= _MOST_FRAMES_AT_ONCE]
        best = self._search.best_of_each(short)
        spans = self._search.spans_of_each(short, [labels for labels, _ in best])
        of_short = (
            self._transcript(each, score) for each, (_, score) in zip(spans, best, strict=True)
        )
        transcripts = [
            next(of_short) if len(row) <= _MOST_FRAMES_AT_ONCE else self._of_long(row)
            for row in rows
        ]
        return transcripts if is_batch else transcripts[0]

    def stream(self) -> Stream:
        """Starts one recording of any length."""
        return Stream(self._search)

    def tune(self, logits: Any, input_lengths: Any, texts: str | Iterable[str]) -> Self:
        """A decoder whose `lm_weight` and `word_bonus` make the fewest errors against `texts`."""
        if self._search.lm is None:
            raise ValueError("a decoder with no language model has no weights to tune")
        rows, _ = arguments.parse_rows(logits, input_lengths, self.vocabulary)
        texts = [texts] if isinstance(texts, str) else list(texts)
        if not all(isinstance(text, str) for text in texts):
            raise TypeError("texts must be strings")
        if not rows or len(texts) != len(rows):
            raise ValueError(f"tuning needs a text for each row, got {len(texts)} for {len(rows)}")

        def decode(weights: tuning.Weights) -> list[str]:
            return self._with_weights(weights)._texts_of(rows)

        present = self.lm_weight, self.word_bonus
        return self._with_weights(tuning.best_weights(decode, texts, self.vocabulary, present))

    def _with_weights(self, weights: tuning.Weights) -> Self:
        options = {**self._search.options, "lm_weight": weights[0], "word_bonus": weights[1]}
        other = copy.copy(self)
        other._search = dataclasses.replace(self._search, options=options)
        return other

    def _texts_of(self, rows: Sequence[np.ndarray]) -> list[str]:
        if max(map(len, rows)) > _MOST_FRAMES_AT_ONCE:
            return [transcript.text for transcript in self(rows)]
        return [self.vocabulary.decode(labels) for labels, _ in self._search.best_of_each(rows)]

    def _of_long(self, row: np.ndarray) -> Transcript:
        recording = Recording(self._search)
        settled = recording.advance(row)
        return self._transcript(settled + recording.unsettled, recording.score)

    def _transcript(self, spans: list[Span], score: float) -> Transcript:
        text = self.vocabulary.text_of(span.label for span in spans)
        return Transcript(text, self.vocabulary.words_of(spans), score)


def _weights_in(file: Path) -> dict[str, Any]:
    if not file.exists():
        return {}
    try:
        attributes = dict(json.loads(file.read_bytes()))
        found = {name: attributes.get(theirs) for theirs, name in _ATTRIBUTES.items()}
        return {name: float(value) for name, value in found.items() if value is not None}
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{file}: it must be JSON with numbers as alpha and beta: {error}"
        ) from None


Decoder.__module__ = Transcript.__module__ = "jax_miops"
