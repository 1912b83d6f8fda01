"""`ctc_loss`, and its gradient."""

import functools

import jax
from jax.typing import ArrayLike

from jax_miops._core.forward_mode import with_forward_mode
from jax_miops._core.implementation import (
    Implementation,
    wants_reference,
)
from jax_miops._core.mesh import run_on_mesh, spec_of
from jax_miops._sequence import arguments
from jax_miops._sequence.arguments import Batch
from jax_miops.ops.ctc import reference
from jax_miops.ops.ctc.arguments import LossOptions
from jax_miops.ops.ctc.primitives import Gradient, Loss

# The batch, and what the loss kernel leaves for the gradient kernel.
_Saved = tuple[Batch, list[jax.Array]]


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
    """The connectionist temporal classification loss of each row.

    Args:
      logits: `[*batch, T, C]`, or `[T, B, C]` with `time_major`.
      labels: `[*batch, L]` integers, padded with negative ones, or with anything past the length.
      input_lengths: `[*batch]` frames that count. All of them by default.
      label_lengths: `[*batch]` labels that count. By default, all but any negative ones at the end.
      blank: The blank's class. A negative one counts from the end.
      apply_softmax: If false, the logits are log-scores and are used as they are.
      zero_infinity: Return 0, not `inf`, for a row that no path can spell.
      time_major: Whether the frames are the logits' first axis.
      implementation: `"kernel"`, `"xla"` for the reference, or `"auto"` for the quicker.

    Returns:
      `[*batch]` negative log-likelihoods, in float32 unless the logits are float64.

    >>> print(f"{jax_miops.ctc_loss(jnp.zeros((3, 3)), jnp.array([1, 2])):.4f}")
    1.6864
    """
    scores, blank = arguments.parse_logits(logits, blank, time_major)
    batch = arguments.parse_batch(scores, labels, input_lengths, label_lengths, blank, time_major)
    options = LossOptions.of(blank, apply_softmax, zero_infinity)
    if wants_reference(implementation):
        return reference.loss_of_batch(batch.batch_major(time_major), options)
    return loss_of_batch(batch, options, bool(time_major), implementation)


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def loss_of_batch(
    batch: Batch,
    options: LossOptions,
    time_major: bool = False,
    implementation: Implementation = "auto",
) -> jax.Array:
    kernel = Loss(options=options, time_major=time_major, implementation=implementation)
    loss = with_forward_mode(functools.partial(_loss, kernel))
    return run_on_mesh(loss, spec_of(batch.batch_major(time_major).logits)[:-2], *batch)


# Each pass transposes time-major logits by itself, so that no transposed copy is ever saved.
@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _loss(kernel: Loss, *arrays: jax.Array) -> jax.Array:
    return kernel(*Batch(*arrays).batch_major(kernel.time_major))[0]


def _forward(kernel: Loss, *arrays: jax.Array) -> tuple[jax.Array, _Saved]:
    batch = Batch(*arrays)
    loss, *lattice = kernel.sibling(Loss, saves=True)(*batch.batch_major(kernel.time_major))
    return loss, (batch, lattice)


def _backward(
    kernel: Loss, saved: _Saved, cotangent: jax.Array
) -> tuple[jax.Array, None, None, None]:
    (batch, lattice), time_major = saved, kernel.time_major
    (gradient,) = kernel.sibling(Gradient)(*batch.batch_major(time_major), cotangent, *lattice)
    return gradient.swapaxes(0, 1) if time_major else gradient, None, None, None


_loss.defvjp(_forward, _backward)
