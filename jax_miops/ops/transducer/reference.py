"""The transducer in jnp. cells.py and lattice.py have the arithmetic."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jax_miops._core.batches import over_leading_axes, with_trailing_axes
from jax_miops._core.implementation import Implementation, check_implementation
from jax_miops._core.mesh import run_on_mesh, spec_of
from jax_miops._sequence.invalid import nan_unless_zero
from jax_miops.ops.transducer import arguments, cells, lattice
from jax_miops.ops.transducer.arguments import Joint, Options, Transcripts
from jax_miops.ops.transducer.results import TransducerAlignment


def transducer_loss(
    logits: ArrayLike,
    labels: ArrayLike,
    input_lengths: ArrayLike | None = None,
    label_lengths: ArrayLike | None = None,
    *,
    blank: int = 0,
    apply_softmax: bool = True,
    zero_infinity: bool = False,
    durations: Sequence[int] | None = None,
    sigma: float = 0.0,
    fastemit: float = 0.0,
    implementation: Implementation = "auto",
) -> jax.Array:
    """The reference for `jax_miops.transducer_loss`. In float32, long rows blur its gradient."""
    check_implementation(implementation)
    settings = (blank, apply_softmax, durations, zero_infinity, sigma, fastemit)
    x, transcripts, options = arguments.parse(
        logits, labels, input_lengths, label_lengths, *settings
    )
    return loss_of_batch(x, transcripts, options)


def transducer_joint_loss(
    joint: Joint,
    encoder: ArrayLike,
    predictor: ArrayLike,
    labels: ArrayLike,
    input_lengths: ArrayLike | None = None,
    label_lengths: ArrayLike | None = None,
    *,
    key: jax.Array | None = None,
    blank: int = 0,
    apply_softmax: bool = True,
    zero_infinity: bool = False,
    durations: Sequence[int] | None = None,
    sigma: float = 0.0,
    fastemit: float = 0.0,
    implementation: Implementation = "auto",
) -> jax.Array:
    """The reference for `jax_miops.transducer_joint_loss`. Its one tile is the whole array."""
    check_implementation(implementation)
    e, p = arguments.parse_joint_inputs(joint, encoder, predictor)
    key = arguments.parse_key(key)

    def join(e: jax.Array, p: jax.Array) -> jax.Array:
        return arguments.call_joint(joint, e[:, :, None], p[:, None], key)

    shape = jax.eval_shape(join, e, p).shape
    options = Options.of(shape[-1], blank, apply_softmax, durations, zero_infinity, sigma, fastemit)
    transcripts = arguments.parse_transcripts(
        shape, labels, input_lengths, label_lengths, options, "predictor"
    )
    has_frames = transcripts.input_lengths > 0
    e = _without_padding(e, transcripts.input_lengths)
    p = _without_padding(p, jnp.where(has_frames, transcripts.label_lengths + 1, 0))
    return loss_of_batch(join(e, p), transcripts, options)


def transducer_align(
    logits: ArrayLike,
    labels: ArrayLike,
    input_lengths: ArrayLike | None = None,
    label_lengths: ArrayLike | None = None,
    *,
    blank: int = 0,
    apply_softmax: bool = True,
    durations: Sequence[int] | None = None,
    implementation: Implementation = "auto",
) -> TransducerAlignment:
    """The reference for `jax_miops.transducer_align`."""
    check_implementation(implementation)
    x, transcripts, options = arguments.parse(
        logits, labels, input_lengths, label_lengths, blank, apply_softmax, durations
    )
    return align_batch(x, transcripts, options)


@functools.partial(jax.jit, static_argnums=2)
def loss_of_batch(logits: jax.Array, transcripts: Transcripts, options: Options) -> jax.Array:
    def of_row(logits: jax.Array, transcripts: Transcripts) -> jax.Array:
        arcs = _with_fastemit(cells.arcs_of(logits, transcripts, options), options.fastemit)
        label_lengths = transcripts.checked_label_lengths(logits.shape[-1], options)
        value = lattice.loss(arcs, transcripts.input_lengths, label_lengths, options)
        # An invalid row's gradient is NaN on its real cells, unless its cotangent is 0.
        is_touched = cells.real_cells(logits, *transcripts[1:]) & jnp.isnan(value)
        touched = jnp.where(is_touched, logits.astype(value.dtype), 0).sum()
        return jnp.where(jnp.isnan(value), jnp.nan + nan_unless_zero(touched), value)

    of_batch = over_leading_axes(of_row, logits.ndim - 3)
    return run_on_mesh(of_batch, spec_of(logits)[:-3], logits, transcripts)


@functools.partial(jax.jit, static_argnums=2)
def align_batch(
    logits: jax.Array, transcripts: Transcripts, options: Options
) -> TransducerAlignment:
    def of_row(logits: jax.Array, transcripts: Transcripts) -> TransducerAlignment:
        arcs = cells.arcs_of(logits, transcripts, options)
        label_lengths = transcripts.checked_label_lengths(logits.shape[-1], options)
        path = lattice.best_path(arcs, transcripts.input_lengths, label_lengths, options.durations)
        return TransducerAlignment(*path)

    of_batch = over_leading_axes(of_row, logits.ndim - 3)
    return run_on_mesh(of_batch, spec_of(logits)[:-3], jax.lax.stop_gradient(logits), transcripts)


def _with_fastemit(arcs: jax.Array, fastemit: float) -> jax.Array:
    """The same values, with a larger derivative for each label."""
    if fastemit == 0:
        return arcs
    labels = jnp.where(jnp.isfinite(arcs), arcs, 0)[..., cells.LABEL]
    return arcs.at[..., cells.LABEL].add(fastemit * (labels - jax.lax.stop_gradient(labels)))


def _without_padding(vectors: jax.Array, lengths: jax.Array) -> jax.Array:
    """Repeats a row's first vector over its padding, where a NaN would reach the weights."""
    lengths = with_trailing_axes(lengths, 3)
    first = jnp.where(lengths > 0, jax.lax.stop_gradient(vectors[:, :1]), 1)
    positions = jnp.arange(vectors.shape[1], dtype=jnp.int32)[None, :, None]
    return jnp.where(positions < lengths, vectors, first)
