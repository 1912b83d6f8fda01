"""How a batch of sequences reaches a kernel. src/sequence/operands.h is the other side."""

import jax

from jax_miops._core.batches import Operands, Role, with_leading_axes
from jax_miops._core.custom_call import Attributes
from jax_miops._core.types import Shape, Shaped
from jax_miops._sequence.arguments import Batch

BATCH_OPERANDS = Operands(
    logits=Role.BROADCAST, labels=Role.BATCHED, frames=Role.BATCHED, label_lengths=Role.BATCHED
)


def own_axes(attribute: str, array: Shaped, rows: Shape) -> Attributes:
    """If rows share an array, this lists the batch axes along which it still differs."""
    axes = tuple(axis for axis, size in enumerate(rows) if array.shape[axis] == size)
    return {attribute: axes} if len(axes) < len(rows) else {}


def unshared(logits: jax.Array, labels: jax.Array, *lengths: jax.Array) -> Batch:
    """The batch as the reference takes it, with logits for every row."""
    return Batch(with_leading_axes(logits, labels.shape[:-1]), labels, *lengths)
