"""Every op in plain jnp, with the same signatures, masks and edge cases.

These are the test oracles and the fallback. They also allow `jax.jvp`, which the ops do not.
"""

from jax_miops.reference._cat import cat
from jax_miops.reference._ctc import ctc_loss
from jax_miops.reference._ctc_align import Alignment, ctc_align
from jax_miops.reference._ctc_decode import Decoding, Span, ctc_greedy_decode, ctc_spans
from jax_miops.reference._dropout import dropout, dropout_mask, masked_dropout
from jax_miops.reference._soft_margin import soft_margin_loss

__all__ = [
    "Alignment",
    "Decoding",
    "Span",
    "cat",
    "ctc_align",
    "ctc_greedy_decode",
    "ctc_loss",
    "ctc_spans",
    "dropout",
    "dropout_mask",
    "masked_dropout",
    "soft_margin_loss",
]
