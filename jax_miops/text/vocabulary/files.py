"""Reads the files in which a model ships its tokens."""

import dataclasses
import json
import re
from pathlib import Path
from typing import Any

from jax_miops.text.vocabulary import conventions
from jax_miops.text.vocabulary.tokenizer import BY_LIBRARY, Tokenizer

# Sixteen times the largest published vocabulary. It keeps a mistyped class from filling memory.
MAX_CLASSES = 2**22
NEW_BLANK = "<blank>"

# What a folder is searched for, in order. A BPE model's vocab.json lacks its merges.
_NAMES = ("tokenizer.json", "vocab.json", "tokens.txt", "units.txt", "*.model")
_SPECIAL_ROLES = ("unk_token", "pad_token", "bos_token", "eos_token")


@dataclasses.dataclass
class Shipped:
    """What a model's files say."""

    tokens: dict[int, str]
    delimiter: str | None = "auto"
    special_tokens: list[str] = dataclasses.field(default_factory=list)
    unknown: str | None = None
    padding: str | None = None
    classes: int | None = None
    source: tuple[str, bytes] | None = None  # A tokenizer's library, and its file.
    tokenizer: Tokenizer | None = None


def read(path: Path, language: str | None) -> Shipped:
    if not path.is_dir():
        if not path.exists():
            raise FileNotFoundError(
                f"{path} does not exist. For a model on the Hugging Face Hub, pass the folder that "
                "huggingface_hub.snapshot_download returns"
            )
        return _read_file(path, language, None)

    # The later file wins, as in transformers.
    settings = _json_in(path, "special_tokens_map.json") | _json_in(path, "tokenizer_config.json")
    default_language = settings.get("target_lang")
    file = _find_file(path, is_wav2vec2="Wav2Vec2" in str(settings.get("tokenizer_class")))
    shipped = _read_file(file, language, default_language)
    if file.suffix == ".txt":
        return _with_its_pieces(shipped, path)
    _add_roles(shipped, settings)
    # Each of MMS's languages has a head of its own, and the folder's other files describe one.
    if language in (None, default_language):
        _add_tokens(shipped, settings, _json_in(path, "added_tokens.json"))
        shipped.classes = _json_in(path, "config.json").get("vocab_size")
    return shipped


def tokens_and_blank(shipped: Shipped, blank: int | str | None) -> tuple[list[str], int | str]:
    """The token of every class, with markers for those that the files leave out."""
    if not shipped.tokens:
        raise ValueError("it holds no tokens")
    known = max(shipped.tokens) + 1
    classes = known if shipped.classes is None else shipped.classes
    if not (isinstance(classes, int) and 0 < classes <= MAX_CLASSES):
        raise ValueError(f"it must have from 1 to {MAX_CLASSES} classes, but has {classes!r}")
    tokens = [shipped.tokens.get(label, f"<unused_{label}>") for label in range(classes)]
    found = _find_blank(tokens, shipped)
    if found is not None or blank not in (None, -1, known, NEW_BLANK):
        return tokens, blank if blank is not None else found or 0
    # As in NeMo, whose tokenizers know nothing of CTC.
    if classes > known:
        tokens.pop()
    return [*tokens, NEW_BLANK], -1 if blank is None else blank


def _find_blank(tokens: list[str], shipped: Shipped) -> int | None:
    if tokens[:2] == ["<s>", "<pad>"]:  # fairseq's, whatever the other files say.
        return 0
    named = conventions.named_blank(tokens)
    is_blank_by_name = named is not None and conventions.is_named_blank(tokens[named])
    if shipped.padding in tokens and not is_blank_by_name:
        return tokens.index(shipped.padding)
    if named is None:
        is_bare = shipped.source is None and conventions.may_be_blank(tokens[0])
        return 0 if is_bare and tokens[0] != shipped.unknown else None
    return named if tokens[0] == shipped.unknown else conventions.find_blank(tokens)


def _find_file(folder: Path, is_wav2vec2: bool) -> Path:
    for name in ("vocab.json", *_NAMES) if is_wav2vec2 else _NAMES:
        files = sorted(folder.glob(name))
        if len(files) > 1:
            raise ValueError(f"it holds {files[0].name} and {files[1].name}. Pass one of them")
        if files:
            return files[0]
    raise FileNotFoundError(f"{folder} holds none of {', '.join(_NAMES)}")


def _read_file(file: Path, language: str | None, default_language: str | None) -> Shipped:
    suffix = file.suffix.lower()
    content = _json_of(file) if suffix == ".json" else {}
    if content and all(isinstance(each, dict) for each in content.values()):
        return Shipped(_by_class(_pick_language(content, language or default_language)))
    if language is not None:
        raise ValueError(f"it has one vocabulary, so language must be None, got {language!r}")
    if isinstance(content.get("model"), dict):
        return _read_tokenizer("tokenizers", json.dumps(content).encode())
    if suffix == ".json":
        return Shipped(_by_class(content))
    if suffix == ".model":
        return _read_tokenizer("sentencepiece", file.read_bytes())
    return Shipped(_read_table(file))


def _read_tokenizer(library: str, source: bytes) -> Shipped:
    tokenizer = BY_LIBRARY[library](source)
    return Shipped(
        dict(tokenizer.tokens),
        tokenizer.delimiter,
        list(tokenizer.special_tokens),
        unknown=None if tokenizer.unknown is None else tokenizer.tokens[tokenizer.unknown],
        source=(library, source),
        tokenizer=tokenizer,
    )


def _read_table(file: Path) -> dict[int, str]:
    try:
        lines = file.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not UTF-8 text: {error}") from None
    tokens: dict[int, str] = {}
    for number, line in enumerate(lines, 1):
        # Only these part the fields: an ideographic space or a form feed can be a token.
        token, space, label = line.replace("\t", " ").rstrip(" ").rpartition(" ")
        if not (token or label):
            continue
        if not (space and label.isdecimal()):
            raise ValueError(f"line {number} must be a token and its class, got {line[:40]!r}")
        if int(label) in tokens:
            raise ValueError(f"line {number} gives class {label} a second token")
        tokens[int(label)] = token.strip(" ") or " "
    if missing := set(range(len(tokens))) - set(tokens):
        raise ValueError(f"the classes must be numbered from 0, but no line has {min(missing)}")
    # k2's disambiguation symbols come last, and are not among the model's classes.
    while tokens and re.fullmatch(r"#\d+", tokens[len(tokens) - 1]):
        del tokens[len(tokens) - 1]
    return tokens


def _with_its_pieces(table: Shipped, folder: Path) -> Shipped:
    """icefall's table lists its SentencePiece model's pieces. WeNet numbers them otherwise."""
    for file in sorted(folder.glob("*.model")):
        pieces = _read_file(file, None, None)
        if pieces.tokens == table.tokens:
            return pieces
    return table


def _pick_language(vocabularies: dict[str, Any], language: str | None) -> dict[str, Any]:
    if language not in vocabularies:
        some = ", ".join(map(repr, list(vocabularies)[:8]))
        raise ValueError(
            f"language must be one of its {len(vocabularies)}, such as {some}, got {language!r}"
        )
    return vocabularies[language]


def _by_class(classes: dict[str, Any]) -> dict[int, str]:
    for token, label in classes.items():
        if type(label) is not int or label < 0:
            raise ValueError(f"the class of {token!r} must be a whole number, got {label!r:.40}")
    return {label: token for token, label in classes.items()}


def _add_roles(shipped: Shipped, settings: dict[str, Any]) -> None:
    roles = {role: _content_of(settings.get(role)) for role in _SPECIAL_ROLES}
    others = map(_content_of, settings.get("additional_special_tokens") or [])
    shipped.special_tokens += filter(None, [*roles.values(), *others])
    shipped.unknown = shipped.unknown or roles["unk_token"]
    shipped.padding = roles["pad_token"]
    delimiter = _content_of(settings.get("word_delimiter_token"))
    if "Phoneme" in str(settings.get("tokenizer_class")):
        shipped.delimiter = None
    elif shipped.delimiter == "auto" and delimiter and delimiter in shipped.tokens.values():
        shipped.delimiter = delimiter


def _add_tokens(shipped: Shipped, settings: dict[str, Any], added: dict[str, Any]) -> None:
    tokens = _by_class(added)
    for label, entry in (settings.get("added_tokens_decoder") or {}).items():
        tokens[int(label)] = entry["content"]
        if entry.get("special"):
            shipped.special_tokens.append(entry["content"])
    shipped.tokens = tokens | shipped.tokens


def _content_of(token: Any) -> str | None:
    """transformers writes a token as a string, or as a mapping with its options."""
    return token.get("content") if isinstance(token, dict) else token


def _json_in(folder: Path, name: str) -> dict[str, Any]:
    return _json_of(folder / name) if (folder / name).exists() else {}


def _json_of(file: Path) -> dict[str, Any]:
    try:
        content = json.loads(file.read_bytes())
    except ValueError as error:
        raise ValueError(f"{file.name} is not JSON: {error}") from None
    if not isinstance(content, dict):
        raise ValueError(f"{file.name} must hold a JSON object, got {type(content).__name__}")
    return content
