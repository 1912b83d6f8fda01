"""Asks `tokenizers` and `sentencepiece` for a model's own pieces."""

import abc
import contextlib
import importlib
import json
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from jax_miops.text.vocabulary import conventions


class Tokenizer(abc.ABC):
    """Made from the bytes of its file, which is what a pickle keeps."""

    tokens: dict[int, str]
    special_tokens: list[str]
    unknown: int | None  # The class that it gives to what it cannot spell.
    delimiter: str | None

    @abc.abstractmethod
    def encode(self, text: str) -> list[int]:
        """With no start or end marker, no padding and no limit of length."""


class SentencePiece(Tokenizer):
    def __init__(self, source: bytes) -> None:
        processor = self._processor = _library("sentencepiece").SentencePieceProcessor()
        with _as_value_error("it is not a SentencePiece model"):
            processor.LoadFromSerializedProto(source)
        self.tokens = {i: processor.id_to_piece(i) for i in range(processor.get_piece_size())}
        self.unknown = processor.unk_id()
        self.special_tokens = [
            token
            for i, token in self.tokens.items()
            if processor.is_control(i) or i == self.unknown
        ]
        self.delimiter = conventions.SENTENCEPIECE

    def encode(self, text: str) -> list[int]:
        return self._processor.encode(text)


class HuggingFace(Tokenizer):
    def __init__(self, source: bytes) -> None:
        library = _library("tokenizers")
        # A file may keep the settings of its last use, and dropout would pick pieces at random.
        settings = json.loads(source) | {"padding": None, "truncation": None}
        model = settings["model"]
        if model.get("dropout"):
            model["dropout"] = None
        with _as_value_error(f"tokenizers {library.__version__} cannot read it"):
            tokenizer = library.Tokenizer.from_str(json.dumps(settings))
            # From version 1.0, only a compiled tokenizer encodes.
            self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        classes = self._tokenizer.get_vocab()
        self.tokens = {label: token for token, label in classes.items()}
        self.unknown = classes.get(model.get("unk_token"), model.get("unk_id"))
        added = settings.get("added_tokens") or []
        self.special_tokens = [each["content"] for each in added if each.get("special")]
        if self.unknown is not None:
            self.special_tokens.append(self.tokens[self.unknown])
        self.delimiter = _delimiter_of(settings)

    def encode(self, text: str) -> list[int]:
        with _as_value_error(f"the tokenizer cannot spell {text[:40]!r}"):
            return list(map(int, self._tokenizer.encode(text, add_special_tokens=False).ids))


BY_LIBRARY = {"sentencepiece": SentencePiece, "tokenizers": HuggingFace}


def _delimiter_of(settings: dict[str, Any]) -> str | None:
    """Small tokenizers may have no token that shows it, so this reads their steps."""
    model = settings["model"]
    steps = dict(_steps([settings.get(name) for name in ("pre_tokenizer", "decoder")]))
    prefix, suffix = model.get("continuing_subword_prefix"), model.get("end_of_word_suffix")
    is_byte_level = "ByteLevel" in steps or model.get("byte_level")
    if (prefix and prefix != conventions.WORDPIECE) or (is_byte_level and (prefix or suffix)):
        raise ValueError(f"pieces that are marked with {prefix or suffix!r} are not supported")
    if is_byte_level:
        return conventions.BYTE_LEVEL
    if prefix or suffix:
        return prefix or suffix
    if "Metaspace" in steps:
        return steps["Metaspace"]["replacement"]
    if "CTC" in steps:
        return steps["CTC"]["word_delimiter_token"]
    if model.get("type") == "WordLevel" and settings.get("decoder") is None:
        return None
    return "auto"


def _steps(value: object) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each step by its type, however deep in sequences."""
    if isinstance(value, dict):
        yield value.get("type", ""), value
        value = list(value.values())
    if isinstance(value, list):
        for each in value:
            yield from _steps(each)


def _library(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ImportError(
            f'this vocabulary needs {name}: pip install "jax_miops[text]", or pip install {name}'
        ) from error


@contextlib.contextmanager
def _as_value_error(cause: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Before version 1.0, tokenizers raises the base class itself.
        raise ValueError(f"{cause}: {error}") from None
