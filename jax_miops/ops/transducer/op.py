"""`transducer_loss` with its gradient, and `transducer_align`."""

import functools
from collections.abc import Sequence

import jax
from jax.typing import ArrayLike

from jax_miops._core.forward_mode import with_forward_mode
from jax_miops._core.implementation import Implementation, wants_reference
from jax_miops._core.mesh import run_on_mesh, spec_of
from jax_miops.ops.transducer import arguments, reference
from jax_miops.ops.transducer.arguments import Transcripts
from jax_miops.ops.transducer.primitives import Align, Arcs, Gradient, Loss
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
    """The transducer loss of each row: RNN-T, or with `durations`, TDT.

    Args:
      logits: `[*batch, T, U + 1, C]`. Cell `(t, u)` follows `t` frames and `u` labels.
      labels: `[*batch, U]` integers, padded with negative ones, or with anything past the length.
      input_lengths: `[*batch]` frames that count. All of them by default.
      label_lengths: `[*batch]` labels that count. By default, all but any negative ones at the end.
      blank: The blank's class. A negative one counts from the last token.
      apply_softmax: If false, the logits are log-scores and are used as they are.
      zero_infinity: Return 0, not `inf`, for a row that has no path.
      durations: How many frames a token may take, such as `(0, 1, 2, 3, 4)`. The last logits of
        each cell score these, with a softmax of their own.
      sigma: Is taken from each token's log-probability, which favours paths of few tokens.
      fastemit: Multiplies the gradient of each label's log-probability by `1 + fastemit`.
      implementation: `"kernel"`, `"xla"` for the reference, or `"auto"` for the quicker.

    Returns:
      `[*batch]` negative log-likelihoods, in float32 unless the logits are float64.

    >>> print(f"{jax_miops.transducer_loss(jnp.zeros((2, 2, 4)), jnp.array([1])):.4f}")
    3.4657
    """
    settings = (blank, apply_softmax, durations, zero_infinity, sigma, fastemit)
    x, transcripts, options = arguments.parse(
        logits, labels, input_lengths, label_lengths, *settings
    )
    if wants_reference(implementation):
        return reference.loss_of_batch(x, transcripts, options)
    return _loss_of_batch(x, transcripts, Arcs(options=options, implementation=implementation))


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
    """The most probable path through each row. Arguments are `transducer_loss`'s.

    Returns:
      The frame on which it writes each label, `[*batch, U]` padded with -1, and its
      log-probability, `[*batch]`. A tie writes labels early. No gradient flows.

    >>> logits = jnp.zeros((3, 2, 4)).at[1, 0, 2].set(9)
    >>> jax_miops.transducer_align(logits, jnp.array([2])).frames
    Array([1], dtype=int32)
    """
    x, transcripts, options = arguments.parse(
        logits, labels, input_lengths, label_lengths, blank, apply_softmax, durations
    )
    if wants_reference(implementation):
        return reference.align_batch(x, transcripts, options)
    return _align_batch(x, transcripts, Arcs(options=options, implementation=implementation))


@functools.partial(jax.jit, static_argnums=2)
def _loss_of_batch(logits: jax.Array, transcripts: Transcripts, kernel: Arcs) -> jax.Array:
    loss = with_forward_mode(functools.partial(_loss, kernel))
    return run_on_mesh(loss, spec_of(logits)[:-3], logits, transcripts)


@functools.partial(jax.jit, static_argnums=2)
def _align_batch(logits: jax.Array, transcripts: Transcripts, kernel: Arcs) -> TransducerAlignment:
    def body(logits: jax.Array, transcripts: Transcripts) -> TransducerAlignment:
        lattice, _ = _lattice_of(kernel, logits, transcripts)
        scores, frames = kernel.sibling(Align)(*lattice)
        return TransducerAlignment(frames, scores)

    return run_on_mesh(body, spec_of(logits)[:-3], jax.lax.stop_gradient(logits), transcripts)


def _lattice_of(
    kernel: Arcs, logits: jax.Array, transcripts: Transcripts
) -> tuple[list[jax.Array], jax.Array]:
    """The operands of the lattice's kernels, and each cell's softmax."""
    arcs, softmaxes = kernel(logits, *transcripts)
    label_lengths = transcripts.checked_label_lengths(logits.shape[-1], kernel.options)
    return [arcs, transcripts.input_lengths, label_lengths], softmaxes


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _loss(kernel: Arcs, logits: jax.Array, transcripts: Transcripts) -> jax.Array:
    lattice, _ = _lattice_of(kernel, logits, transcripts)
    return kernel.sibling(Loss)(*lattice)[0]


def _forward(
    kernel: Arcs, logits: jax.Array, transcripts: Transcripts
) -> tuple[jax.Array, list[jax.Array]]:
    lattice, softmaxes = _lattice_of(kernel, logits, transcripts)
    loss, occupancy = kernel.sibling(Loss, saves=True)(*lattice)
    return loss, [logits, *transcripts, softmaxes, occupancy]


def _backward(kernel: Arcs, saved: list[jax.Array], cotangent: jax.Array) -> tuple[jax.Array, None]:
    return kernel.sibling(Gradient)(*saved, cotangent)[0], None


_loss.defvjp(_forward, _backward)
