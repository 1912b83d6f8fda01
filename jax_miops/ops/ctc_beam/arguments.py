"""The arguments of `ctc_beam_search`."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_miops._core import arguments as common
from jax_miops._core.arguments import is_readable
from jax_miops._core.types import AnyArray, Shape
from jax_miops._sequence.arguments import parse_lengths, parse_logits
from jax_miops.ops.ctc_beam import default_beam
from jax_miops.ops.ctc_beam.state import HYPOTHESIS_WORDS
from jax_miops.ops.ctc_beam.tables import ModelOptions, ModelTables, PhraseTables, Tokens

MAX_BEAM = 256
MAX_LABELS = 2**30
BEAM_THRESHOLD = 12.0
THRESHOLD_FOR_RULES = 1e4  # See src/ctc_beam/beam.h.

# Under `jit` a state has only its type to say whether `max_labels` was given, or its room grows.
FIXED_STATE, GROWING_STATE = np.dtype(np.int32), np.dtype(np.uint32)

# What each weight must be, in the order in which the kernels take them.
_WEIGHT_RULES = {
    "lm_weight": ("finite", math.isfinite),
    "word_bonus": ("finite", math.isfinite),
    "unknown_score": ("finite or -inf", lambda value: value < math.inf),
    "beam_threshold": ("at least 0", lambda value: value >= 0),
}


class Options(NamedTuple):
    blank: int
    apply_softmax: bool
    slots: int  # Of the state.
    has_beam_sizes: bool  # Whether each row is told how many of the slots it uses.
    nbest: int
    max_labels: int
    state_dtype: np.dtype
    model: ModelOptions | None
    spells_unknown: bool
    has_phrases: bool
    has_cased_phrases: bool

    @property
    def beam_for_tokens(self) -> int:
        """The size that sets how many classes a frame tries. Unused slots must not change that."""
        return default_beam.SIZES[0] if self.has_beam_sizes else self.slots


class Inputs(NamedTuple):
    weights: list[AnyArray]  # Four scalars.
    largest_bonus: jax.Array | None
    logits: AnyArray
    lengths: AnyArray  # With a unit axis at the end.
    state: AnyArray | None
    tables: list[jax.Array]  # In the order of src/ctc_beam/signature.cc.


def parse(
    logits: object,
    input_lengths: object,
    blank: object,
    apply_softmax: object,
    beam_size: object,
    nbest: object,
    weights: tuple[object, object, object, object],
    lm: object,
    phrases: object,
    max_labels: object,
    state: object,
) -> tuple[Inputs, Options]:
    if not (lm is None or isinstance(lm, ModelTables)):
        raise TypeError(f"lm must come from LanguageModel.load, got {type(lm).__name__}")
    if not (phrases is None or isinstance(phrases, PhraseTables)):
        raise TypeError(
            f"phrases must be Phrases(phrases, vocabulary), got {type(phrases).__name__}"
        )
    vocabulary = _vocabulary_of(lm, phrases)
    if blank is None:
        blank = 0 if vocabulary is None else vocabulary.blank
    logits = common.as_floats("logits", logits)
    if vocabulary is not None and logits.ndim >= 2 and logits.shape[-1] != len(vocabulary):
        raise ValueError(
            f"logits have {logits.shape[-1]} classes, but the vocabulary has "
            f"{len(vocabulary)} tokens"
        )
    logits, blank = parse_logits(logits, blank)
    if vocabulary is not None and blank != vocabulary.blank:
        raise ValueError(f"blank is {blank}, but the vocabulary's is {vocabulary.blank}")

    rows, frames = logits.shape[:-2], logits.shape[-2]
    state = None if state is None else _as_state(state)
    max_labels, state_dtype = _room_for_labels(max_labels, state, frames)
    lm_weight, word_bonus, unknown_score, threshold = weights
    spells_unknown = lm is not None and unknown_score is None
    weights = lm_weight, word_bonus, 0.0 if unknown_score is None else unknown_score, threshold
    inputs = Inputs(
        [_as_weight(name, value) for name, value in zip(_WEIGHT_RULES, weights, strict=True)],
        None if phrases is None else phrases.largest_bonus,
        logits,
        parse_lengths("input_lengths", input_lengths, rows, frames),
        state,
        _tables_of(lm, spells_unknown, phrases),
    )
    if beam_size is None:
        least_beam = default_beam.SIZES[0]
        slots = _default_slots(None if lm is None else inputs.weights[0], state)
    else:
        slots = least_beam = _as_count("beam_size", beam_size, 1, MAX_BEAM)
    if state is not None:
        _check_fit(state, rows, default_beam.SIZES if beam_size is None else (slots,))
    return inputs, Options(
        blank,
        common.as_flag("apply_softmax", apply_softmax),
        slots,
        slots > least_beam,
        _as_count("nbest", nbest, 1, least_beam, "beam_size"),
        max_labels,
        state_dtype,
        None if lm is None else lm.options,
        spells_unknown,
        phrases is not None,
        phrases is not None and phrases.cased_matches is not None,
    )


def _vocabulary_of(lm: ModelTables | None, phrases: PhraseTables | None) -> Tokens | None:
    if lm is not None and phrases is not None and lm.vocabulary != phrases.vocabulary:
        raise ValueError("lm and phrases must have the same vocabulary")
    source = lm or phrases
    return None if source is None else source.vocabulary


def _tables_of(
    lm: ModelTables | None, spells_unknown: bool, phrases: PhraseTables | None
) -> list[jax.Array]:
    tables: list[jax.Array | None] = []
    if lm is not None:
        tables += lm.spellings, lm.words, lm.unigrams, lm.ngrams
        tables.append(lm.letter_trigrams if spells_unknown else None)
    if phrases is not None:
        tables.append(phrases.spellings if lm is None else None)
        tables += phrases.matches, phrases.class_bonuses, phrases.cased_matches
    return [table for table in tables if table is not None]


def _room_for_labels(given: object, state: AnyArray | None, frames: int) -> tuple[int, np.dtype]:
    """`max_labels`, and the dtype of the next state."""
    if given is not None:
        return _as_count("max_labels", given, 0, MAX_LABELS), FIXED_STATE
    room = 0 if state is None else state.shape[-1] - HYPOTHESIS_WORDS
    if state is not None and state.dtype == FIXED_STATE:
        return room, FIXED_STATE
    return room + frames, GROWING_STATE


def _default_slots(lm_weight: AnyArray | None, state: AnyArray | None) -> int:
    slots = default_beam.SIZES[0] if lm_weight is None else default_beam.slots_for(lm_weight)
    if state is None:
        return slots
    # A fixed state keeps its shape, so that `lax.scan` can carry it.
    return state.shape[-2] if state.dtype == FIXED_STATE else max(slots, state.shape[-2])


def _as_count(name: str, value: object, least: int, most: int, limit: str = "") -> int:
    count = common.as_integer(name, value)
    if not least <= count <= most:
        upper = f"{limit} ({most})" if limit else most
        raise ValueError(f"{name} must be from {least} to {upper}, got {count}")
    return count


def _as_weight(name: str, value: object) -> AnyArray:
    weight = common.as_array(name, value)
    if weight.shape != () or jnp.issubdtype(weight.dtype, jnp.complexfloating):
        raise ValueError(
            f"{name} must be one real number, got {weight.dtype}{list(weight.shape)}. "
            "To try several, use jax.vmap"
        )
    rule, holds = _WEIGHT_RULES[name]
    if is_readable(weight) and not holds(float(weight)):
        raise ValueError(f"{name} must be {rule}, got {weight}")
    return weight


def _as_state(value: object) -> AnyArray:
    if isinstance(value, tuple):
        raise TypeError("state must be the `state` of an earlier result, not the whole result")
    state = common.as_array("state", value)
    is_of_state = state.dtype in (FIXED_STATE, GROWING_STATE)
    if not is_of_state or state.ndim < 2 or state.shape[-1] < HYPOTHESIS_WORDS:
        raise ValueError(
            f"state must come from ctc_beam_search, got {state.dtype}{list(state.shape)}"
        )
    return state


def _check_fit(state: AnyArray, rows: Shape, beam_sizes: tuple[int, ...]) -> None:
    if state.shape[:-2] != rows or state.shape[-2] not in beam_sizes:
        raise ValueError(
            f"state is of batch {state.shape[:-2]} and beam_size {state.shape[-2]}, but this call "
            f"has {rows} and {beam_sizes[0]}"
        )
