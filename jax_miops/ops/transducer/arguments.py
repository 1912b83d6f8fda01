"""Checks of the transducer's arguments. `_sequence` checks its labels and lengths."""

import itertools
import math
import numbers
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_miops._core import arguments as common
from jax_miops._core.types import AnyArray, Shape
from jax_miops._sequence import arguments as sequence
from jax_miops._sequence.arguments import Batch

MAX_DURATIONS = 16
LONGEST_DURATION = 1024

Joint = Callable[..., jax.Array]


class Options(NamedTuple):
    blank: int
    apply_softmax: bool
    infeasible_loss: float
    durations: tuple[int, ...]  # Empty for RNN-T.
    sigma: float
    fastemit: float

    @classmethod
    def of(
        cls,
        classes: int,
        blank: object,
        apply_softmax: object,
        durations: object,
        zero_infinity: object = False,
        sigma: object = 0.0,
        fastemit: object = 0.0,
    ) -> "Options":
        steps = _parse_durations(durations)
        tokens = classes - len(steps)
        if tokens < 1:
            raise ValueError(
                f"logits must have a class for the blank and for each of {len(steps)} durations, "
                f"got {classes}"
            )
        things = f"tokens (the last {len(steps)} logits are durations)" if steps else "classes"
        return cls(
            blank=common.as_index("blank", blank, tokens, things),
            apply_softmax=common.as_flag("apply_softmax", apply_softmax),
            infeasible_loss=0.0 if common.as_flag("zero_infinity", zero_infinity) else math.inf,
            durations=steps,
            sigma=_parse_weight("sigma", sigma),
            fastemit=_parse_weight("fastemit", fastemit),
        )

    @property
    def least_loss(self) -> float:
        """Rounding must not take the loss of probabilities below 0."""
        return 0.0 if self.apply_softmax else -math.inf


class Transcripts(NamedTuple):
    """The rest of a `Batch`. The two lengths have a unit axis at the end."""

    labels: jax.Array
    input_lengths: jax.Array
    label_lengths: jax.Array

    def checked_label_lengths(self, classes: int, options: Options) -> jax.Array:
        """The lattice never sees the labels. A length of -1 tells it that one is invalid."""
        labels, tokens = self.labels, classes - len(options.durations)
        in_row = jax.lax.broadcasted_iota(jnp.int32, labels.shape, labels.ndim - 1)
        in_row = in_row < self.label_lengths
        is_wrong = in_row & ((labels < 0) | (labels >= tokens) | (labels == options.blank))
        return jnp.where(is_wrong.any(-1, keepdims=True), -1, self.label_lengths)


def parse(
    logits: object,
    labels: object,
    input_lengths: object,
    label_lengths: object,
    *settings: Any,
) -> tuple[AnyArray, Transcripts, Options]:
    """For the ops that are given logits. `settings` are `Options.of`'s, after the classes."""
    x = _parse_logits(logits)
    options = Options.of(x.shape[-1], *settings)
    return x, parse_transcripts(x.shape, labels, input_lengths, label_lengths, options), options


def _parse_logits(logits: object) -> AnyArray:
    array = common.as_floats("logits", logits)
    if array.ndim < 3:
        raise ValueError(f"logits must have shape [*batch, T, U + 1, C], got {array.shape}")
    return array


def parse_transcripts(
    shape: Shape,
    labels: object,
    input_lengths: object,
    label_lengths: object,
    options: Options,
    source: str = "logits",
) -> Transcripts:
    """`shape` is that of the logits, whose columns come from the argument `source`."""
    *rows, frames, columns, classes = shape
    sequence.check_limits(frames, classes)
    tokens = jax.ShapeDtypeStruct((*rows, frames, classes - len(options.durations)), np.float32)
    batch: Batch = sequence.parse_batch(tokens, labels, input_lengths, label_lengths, options.blank)
    width = batch.labels.shape[-1]
    if columns != width + 1:
        raise ValueError(
            f"{source} must have U + 1 = {width + 1} positions for labels of width {width}, got "
            f"{columns}. The first position comes before any label"
        )
    return Transcripts(*batch[1:])


def parse_joint_inputs(
    joint: object, encoder: object, predictor: object
) -> tuple[jax.Array, jax.Array]:
    if not callable(joint):
        raise TypeError(f"joint must be a function, got {type(joint).__name__}")
    e, p = common.as_floats("encoder", encoder), common.as_floats("predictor", predictor)
    if e.ndim != 3 or p.ndim != 3 or e.shape[0] != p.shape[0]:
        raise ValueError(
            "encoder and predictor must have shapes [B, T, H] and [B, U + 1, P], got "
            f"{e.shape} and {p.shape}"
        )
    return jnp.asarray(e), jnp.asarray(p)


def parse_key(key: object) -> jax.Array | None:
    """A Threefry key, since under `vmap` the other kinds' draws depend on their neighbours."""
    if key is None:
        return None
    if not isinstance(key, jax.Array | np.ndarray):
        raise TypeError(f"key must be a JAX random key, got {type(key).__name__}")
    words = jax.random.bits(key, (2,), jnp.uint32)
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def call_joint(joint: Joint, e: jax.Array, p: jax.Array, key: jax.Array | None) -> jax.Array:
    logits = joint(e, p) if key is None else joint(e, p, key)
    if not isinstance(logits, jax.Array):
        raise TypeError(f"joint must return one array of logits, got {type(logits).__name__}")
    if logits.shape[:-1] != (*e.shape[:2], p.shape[2]):
        raise ValueError(
            "joint must map [n, t, 1, H] and [n, 1, u, P] to [n, t, u, C], but from "
            f"{e.shape} and {p.shape} it made {logits.shape}"
        )
    common.as_floats("joint's result", logits)
    return logits


def _parse_durations(durations: object) -> tuple[int, ...]:
    if durations is None:
        return ()
    if not isinstance(durations, Iterable):
        raise TypeError(f"durations must be integers such as (0, 1, 2), got {durations!r}")
    steps = tuple(common.as_integer("each of durations", each) for each in durations)
    if len(steps) > MAX_DURATIONS:
        raise ValueError(f"durations may list at most {MAX_DURATIONS}, got {len(steps)}")
    increases = all(a < b for a, b in itertools.pairwise((-1, *steps)))
    if not (steps and increases and 0 < steps[-1] <= LONGEST_DURATION):
        raise ValueError(
            f"durations must increase within [0, {LONGEST_DURATION}], and one must be over 0, "
            f"got {steps}"
        )
    return steps


def _parse_weight(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        raise TypeError(f"{name} must be a static number, got {value!r}")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be finite and at least 0, got {value}")
    return float(value)
