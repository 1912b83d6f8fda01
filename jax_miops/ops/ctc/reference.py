"""The CTC loss in jnp: the forward recursion in log space, differentiated by JAX."""

import functools

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jax_miops._core.arguments import compute_dtype
from jax_miops._core.batches import over_leading_axes
from jax_miops._core.implementation import (
    Implementation,
    check_implementation,
)
from jax_miops._core.mesh import run_on_mesh, spec_of
from jax_miops._sequence import arguments
from jax_miops._sequence.arguments import Batch
from jax_miops._sequence.invalid import nan_unless_zero
from jax_miops._sequence.lattice import Lattice, shift
from jax_miops.ops.ctc.arguments import LossOptions

# Stands for log 0. A true -inf would make second derivatives NaN.
_IMPOSSIBLE = -1e30


def ctc_loss(
    logits: ArrayLike,
    labels: ArrayLike,
    input_lengths: ArrayLike | None = None,
    label_lengths: ArrayLike | None = None,
    *,
    blank: int = 0,
    apply_softmax: bool = True,
    zero_infinity: bool = False,
    time_major: bool = False,
    implementation: Implementation = "auto",
) -> jax.Array:
    """The reference for `jax_miops.ctc_loss`. In float32 its gradient decays on long inputs."""
    check_implementation(implementation)
    logits, blank = arguments.parse_logits(logits, blank, time_major)
    batch = arguments.parse_batch(logits, labels, input_lengths, label_lengths, blank, time_major)
    return loss_of_batch(
        batch.batch_major(time_major), LossOptions.of(blank, apply_softmax, zero_infinity)
    )


@functools.partial(jax.jit, static_argnums=1)
def loss_of_batch(batch: Batch, options: LossOptions) -> jax.Array:
    return run_on_mesh(lambda batch: loss(batch, options), spec_of(batch.logits)[:-2], batch)


def loss(batch: Batch, options: LossOptions) -> jax.Array:
    blank, apply_softmax, infeasible_loss = options

    def of_row(row: Batch) -> jax.Array:
        lattice = Lattice.of(row, blank, apply_softmax)
        logits = row.logits.astype(compute_dtype(row.logits.dtype))
        value = -_log_likelihood(logits, lattice, apply_softmax)
        if apply_softmax:  # Rounding may take the loss below 0.
            value += jax.lax.stop_gradient(jnp.maximum(-value, 0))
        value = jnp.where(value > -_IMPOSSIBLE / 2, infeasible_loss, value)
        # An invalid row's gradient is NaN on its real frames, unless its cotangent is 0.
        touched = jnp.where(lattice.is_real[:, None] & lattice.is_invalid, logits, 0).sum()
        return jnp.where(lattice.is_invalid, jnp.nan + nan_unless_zero(touched), value)

    return over_leading_axes(of_row, batch.labels.ndim - 1)(batch)


def _log_likelihood(logits: jax.Array, lattice: Lattice, apply_softmax: bool) -> jax.Array:
    is_possible = (logits > -jnp.inf) & (logits < jnp.inf) & lattice.is_real[:, None]
    scores = jnp.where(is_possible, logits, jnp.finfo(logits.dtype).min)
    if apply_softmax:
        scores = jax.nn.log_softmax(scores)
    scores = jnp.where(is_possible & (scores > _IMPOSSIBLE), scores, _IMPOSSIBLE)

    def step(alpha: jax.Array, frame: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        frame_scores, is_real = frame
        skipped = jnp.where(lattice.can_skip, shift(alpha, 2, _IMPOSSIBLE), _IMPOSSIBLE)
        inflow = jax.nn.logsumexp(jnp.stack([alpha, shift(alpha, 1, _IMPOSSIBLE), skipped]), axis=0)
        emission = frame_scores[lattice.classes]
        emitted = inflow + emission
        # Each term counts by itself too, or a huge raw score would cancel an impossible one.
        is_reached = (inflow > _IMPOSSIBLE) & (emission > _IMPOSSIBLE) & (emitted > _IMPOSSIBLE)
        emitted = jnp.where(is_reached, emitted, _IMPOSSIBLE)
        return jnp.where(is_real, emitted, alpha), None

    start = jnp.full_like(lattice.classes, _IMPOSSIBLE, logits.dtype).at[0].set(0)
    alpha, _ = jax.lax.scan(step, start, (scores, lattice.is_real))
    return jax.nn.logsumexp(jnp.stack([alpha, shift(alpha, 1, _IMPOSSIBLE)])[:, lattice.last])
