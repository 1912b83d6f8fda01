"""`ctc_greedy_decode`."""

import functools

import jax
from jax.typing import ArrayLike

from jax_miops._core.implementation import (
    Implementation,
    wants_reference,
)
from jax_miops._core.mesh import run_on_mesh, spec_of
from jax_miops.ops.ctc_greedy import arguments, reference
from jax_miops.ops.ctc_greedy.primitives import Decode
from jax_miops.ops.ctc_greedy.results import Decoding


def ctc_greedy_decode(
    logits: ArrayLike,
    input_lengths: ArrayLike | None = None,
    *,
    blank: int = 0,
    implementation: Implementation = "auto",
) -> Decoding:
    """Takes each frame's best class, merges repeats and removes blanks.

    Returns:
      `[*batch, T]` labels and their `[*batch]` lengths. A row gets length -1 if it has NaN in a
      real frame, or under `jit` an input length out of range.

    >>> jax_miops.ctc_greedy_decode(jax.nn.one_hot(jnp.array([2, 2, 0, 2, 1]), 3))
    Decoding(labels=Array([ 2,  2,  1, -1, -1], dtype=int32), lengths=Array(3, dtype=int32))
    """
    if wants_reference(implementation):
        return reference.ctc_greedy_decode(logits, input_lengths, blank=blank)
    return _decode(*arguments.parse(logits, input_lengths, blank), implementation)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _decode(
    logits: jax.Array, lengths: jax.Array, blank: int, implementation: Implementation
) -> Decoding:
    def body(logits: jax.Array, lengths: jax.Array) -> Decoding:
        return Decoding(*Decode(blank=blank, implementation=implementation)(logits, lengths))

    return run_on_mesh(body, spec_of(logits)[:-2], jax.lax.stop_gradient(logits), lengths)
