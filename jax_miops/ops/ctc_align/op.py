"""`ctc_align`."""

import functools

import jax
from jax.typing import ArrayLike

from jax_miops._core.implementation import (
    Implementation,
    wants_reference,
)
from jax_miops._core.mesh import run_on_mesh, spec_of
from jax_miops._sequence.arguments import Batch
from jax_miops.ops.ctc_align import arguments, reference
from jax_miops.ops.ctc_align.primitives import Align
from jax_miops.ops.ctc_align.results import Alignment


def ctc_align(
    logits: ArrayLike,
    labels: ArrayLike,
    input_lengths: ArrayLike | None = None,
    label_lengths: ArrayLike | None = None,
    *,
    blank: int = 0,
    apply_softmax: bool = True,
    implementation: Implementation = "auto",
) -> Alignment:
    """The most probable alignment of each row's labels to its frames. Arguments are `ctc_loss`'s.

    Returns:
      The class of each frame and its log-probability, both `[*batch, T]`. Frames past the length
      get -1 and 0, and the others of an infeasible row -1 and `-inf`. No gradient flows.

    >>> jax_miops.ctc_align(jax.nn.one_hot(jnp.array([0, 1, 1, 2]), 3), jnp.array([1, 2])).path
    Array([0, 1, 1, 2], dtype=int32)
    """
    parsed = arguments.parse(logits, labels, input_lengths, label_lengths, blank, apply_softmax)
    if wants_reference(implementation):
        return reference.align_batch(*parsed)
    return _align(*parsed, implementation)


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def _align(
    batch: Batch, blank: int, apply_softmax: bool, implementation: Implementation
) -> Alignment:
    def body(batch: Batch) -> Alignment:
        kernel = Align(blank=blank, apply_softmax=apply_softmax, implementation=implementation)
        return Alignment(*kernel(*batch))

    return run_on_mesh(body, spec_of(batch.logits)[:-2], jax.lax.stop_gradient(batch))
