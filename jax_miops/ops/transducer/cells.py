"""A cell's arithmetic in jnp: from logits to arcs, and from occupancy to the gradient.

src/transducer/cell.h has the equations. The last axis of arcs and of occupancy is the blank, the
next label, and then each duration.
"""

import jax
import jax.numpy as jnp

from jax_miops._core.arguments import compute_dtype
from jax_miops._core.batches import with_trailing_axes
from jax_miops.ops.transducer.arguments import Options, Transcripts

BLANK, LABEL, FIRST_DURATION = 0, 1, 2


def real_cells(array: jax.Array, input_lengths: jax.Array, label_lengths: jax.Array) -> jax.Array:
    """For an array of `[*batch, T, U + 1, anything]`. The result has a unit axis for that."""
    frames, counts = (with_trailing_axes(n, array.ndim) for n in (input_lengths, label_lengths))
    return (_index(array, -3) < frames) & (_index(array, -2) <= jnp.maximum(counts, 0))


def arcs_of(logits: jax.Array, transcripts: Transcripts, options: Options) -> jax.Array:
    is_real = real_cells(logits, *transcripts[1:])
    tokens, durations = _scores(logits, is_real, options)
    labels, has_label = _next_labels(tokens, transcripts)
    blank = tokens[..., options.blank, None] - options.sigma
    label = jnp.take_along_axis(tokens, labels, -1) - options.sigma
    arcs = jnp.concatenate([blank, jnp.where(has_label, label, 0), durations], -1)
    return jnp.where(is_real, arcs, 0)


def gradient_of(
    logits: jax.Array,
    transcripts: Transcripts,
    occupancy: jax.Array,
    cotangent: jax.Array,
    options: Options,
) -> jax.Array:
    cotangent = with_trailing_axes(cotangent, logits.ndim)
    is_masked = (cotangent == 0) & jnp.isnan(occupancy[..., :1])
    counts = real_cells(logits, *transcripts[1:]) & ~is_masked
    weights = jnp.where(counts, occupancy, 0) * cotangent
    blank, label, of_durations = jnp.split(weights, [LABEL, FIRST_DURATION], -1)
    label *= 1 + options.fastemit

    tokens, durations = _scores(logits, counts, options)
    p, q = (jnp.exp(x) if options.apply_softmax else jnp.zeros_like(x) for x in (tokens, durations))
    classes = jax.lax.broadcasted_iota(jnp.int32, tokens.shape, tokens.ndim - 1)
    is_label = classes == _next_labels(tokens, transcripts)[0]
    own = jnp.where(classes == options.blank, blank, jnp.where(is_label, label, 0))
    parts = [p * (blank + label) - own, q * of_durations.sum(-1, keepdims=True) - of_durations]
    return jnp.concatenate(parts, -1).astype(logits.dtype)


def _scores(logits: jax.Array, is_real: jax.Array, options: Options) -> list[jax.Array]:
    """The tokens' log-probabilities and the durations'. Padding has no effect, even NaN."""
    logits = jnp.where(is_real, logits, 0).astype(compute_dtype(logits.dtype))
    parts = jnp.split(logits, [logits.shape[-1] - len(options.durations)], -1)
    return [_log_softmax(part) if options.apply_softmax and part.size else part for part in parts]


def _log_softmax(logits: jax.Array) -> jax.Array:
    """NaN throughout if a logit is NaN or +inf, and -inf if all are. No derivative is NaN."""
    is_finite = jnp.isfinite(logits)
    scores = jax.nn.log_softmax(jnp.where(is_finite, logits, jnp.finfo(logits.dtype).min))
    is_valid = (logits < jnp.inf).all(-1, keepdims=True)
    return jnp.where(is_valid, jnp.where(is_finite, scores, -jnp.inf), jnp.nan)


def _next_labels(tokens: jax.Array, transcripts: Transcripts) -> tuple[jax.Array, jax.Array]:
    """Each cell's next label, clipped to the tokens, and whether it has one."""
    labels, (columns, classes) = transcripts.labels, tokens.shape[-2:]
    has_label = _index(tokens, -2) < with_trailing_axes(transcripts.label_lengths, tokens.ndim)
    labels = jnp.pad(labels, [(0, 0)] * (labels.ndim - 1) + [(0, columns - labels.shape[-1])])
    labels = labels.clip(0, classes - 1)[..., None, :, None]
    return jnp.broadcast_to(labels, (*tokens.shape[:-1], 1)), has_label


def _index(array: jax.Array, axis: int) -> jax.Array:
    """Counts along one axis of the array, and broadcasts over the others."""
    shape = [1] * array.ndim
    shape[axis] = array.shape[axis]
    return jax.lax.broadcasted_iota(jnp.int32, shape, array.ndim + axis)
