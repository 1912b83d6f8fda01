"""Reads from a model's words what they name, and how they are compared with a vocabulary's."""

import re
from collections.abc import Callable, Mapping
from typing import Literal

from jax_miops.ops.ctc_beam.tables import UNKNOWN
from jax_miops.text.vocabulary import Vocabulary

Unit = Literal["word", "token"]
# A model lists words, or tokens by their names, or tokens by their classes as NeMo's do.
Case = Literal["lower", "upper"]
Naming = Literal["words", "tokens", "classes"]

_NEMO_OFFSET = 100  # NeMo names class i by the character 100 + i.
_NAMES_OF_A_SPACE = ("<space>", "|")
_LEAST_LETTERS = 5  # A model of fewer single letters may well be one of short words.
# A list of single characters is shorter than this, even for Chinese.
_MOST_CHARACTERS = 100_000

_SPECIAL = re.compile(r"[<\[][^\0]+[>\]]")
_CONTROL = re.compile("[\x7f-\x9f]")


def naming_of(words: str, vocabulary: Vocabulary, unit: Unit | None) -> Naming:
    """Each of the `words` is followed by a NUL. Where they do not tell, `unit` decides."""
    plain, likely = _read_naming(words, vocabulary)
    if unit is None:
        return likely
    if unit == "word" and plain and likely != "words":
        raise ValueError('it is a model of tokens. Pass unit="token", or leave the unit out')
    if unit == "token" and plain and likely == "words":
        raise ValueError('it is a model of words. Pass unit="word", or leave the unit out')
    if unit == "word":
        return "words"
    return "tokens" if likely == "words" else likely


def ignored_case(words: str, vocabulary: Vocabulary, naming: Naming) -> Case | None:
    """The model's case, if it has only one and the vocabulary has both."""
    if naming == "classes" or not vocabulary.alphabet.has_both_cases:
        return None
    return case_of(words)


def case_of(words: str) -> Case | None:
    """The case of all their letters, such words as `<UNK>` aside."""
    letters = _SPECIAL.sub("", words).replace("ß", "")  # It is written among capitals too.
    return "lower" if letters.islower() else "upper" if letters.isupper() else None


def folding(vocabulary: Vocabulary, naming: Naming, is_caseless: bool) -> Callable[[str], str]:
    """What brings a model's words, and those that are looked up in it, to one form."""
    if naming == "classes":
        return str
    return vocabulary.alphabet.caseless if is_caseless else vocabulary.alphabet.normal


def token_ids(vocabulary: Vocabulary, naming: Naming, id_of: Callable[[str], int]) -> list[int]:
    """Each class's id in a model of tokens. `id_of` folds a word and looks it up."""

    def id_of_class(label: int) -> int:
        if label == vocabulary.blank or vocabulary.texts[label].strip() in vocabulary.markers:
            return UNKNOWN
        if naming == "classes":
            return id_of(chr(_NEMO_OFFSET + label))
        ids = map(id_of, _names_of(label, vocabulary))
        return next((each for each in ids if each != UNKNOWN), UNKNOWN)

    return [id_of_class(label) for label in range(len(vocabulary))]


def nemo_names(vocabulary: Vocabulary) -> Mapping[str, str]:
    """NeMo's name for each token."""
    labels = reversed(range(len(vocabulary)))  # The first of two equal tokens stays.
    return {_names_of(i, vocabulary)[0]: chr(_NEMO_OFFSET + i) for i in labels}


def _names_of(label: int, vocabulary: Vocabulary) -> tuple[str, ...]:
    token = vocabulary.tokens[label]
    if vocabulary.texts[label] != " ":
        return (token.replace(" ", "|"),)
    return _NAMES_OF_A_SPACE if token.isspace() else (token, *_NAMES_OF_A_SPACE)


def _read_naming(words: str, vocabulary: Vocabulary) -> tuple[bool, Naming]:
    """Whether the words leave no doubt, and their likeliest naming."""
    if len(words) > _MOST_CHARACTERS + 4 * sum(map(len, vocabulary.tokens)):
        return True, "words"

    fold = vocabulary.alphabet.caseless
    every = set(words.split("\0")) - {""}
    listed = {word for word in every if not _SPECIAL.fullmatch(word)}
    if not listed:
        return False, "words"
    tokens, non_words, word_starts = _kinds_of_token(vocabulary)
    strangers = {word for word in listed if fold(word) not in tokens}
    are_characters = all(len(word) == 1 for word in listed)

    if are_characters and ord(min(listed)) >= _NEMO_OFFSET:
        last = ord(max(listed)) - _NEMO_OFFSET
        if last < len(vocabulary) and (strangers or word_starts):
            return bool(strangers), "classes"
        if sum(_CONTROL.match(word) is not None for word in listed) > 16:
            raise ValueError(
                f"it names tokens as NeMo does, up to class {last}, but the vocabulary has "
                f"{len(vocabulary)}. It was made for another tokenizer"
            )

    are_mostly_tokens = 2 * len(strangers) < len(listed)
    if are_mostly_tokens and not non_words.isdisjoint(map(fold, every)):
        return True, "tokens"
    if are_characters:
        letters = sum(map(str.isalpha, listed - strangers))
        spells = letters >= _LEAST_LETTERS and vocabulary.delimiter is not None
        return False, "tokens" if spells else "words"
    long_strangers = sum(len(word) > 1 for word in strangers)
    return 2 * long_strangers > len(listed) or bool(word_starts), "words"


def _kinds_of_token(vocabulary: Vocabulary) -> tuple[set[str], set[str], set[str]]:
    """The caseless names of all tokens, of those like `|` and `##ing`, and of those like `▁the`."""
    tokens, non_words, word_starts = set(), set(), set()
    for label, text in enumerate(vocabulary.texts):
        if label == vocabulary.blank:
            continue
        own_names = _names_of(label, vocabulary)
        names = set(map(vocabulary.alphabet.caseless, own_names))
        tokens |= names
        if text.strip() not in own_names:
            non_words |= names
            if " " in text and text != " ":
                word_starts |= names
    return tokens, non_words, word_starts
