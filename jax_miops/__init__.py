"""MIOpen's soft margin loss, concatenate, dropout and CTC loss as native JAX ops."""

import pkgutil

# In a checkout this folder shadows the installed package, which has the extension modules.
__path__ = pkgutil.extend_path(__path__, __name__)

from jax_miops import reference
from jax_miops._native import export_checks, kernel_platforms
from jax_miops.ops.cat import cat
from jax_miops.ops.ctc import ctc_loss
from jax_miops.ops.ctc_align import ctc_align
from jax_miops.ops.dropout import dropout, dropout_mask
from jax_miops.ops.soft_margin import soft_margin_loss
from jax_miops.reference import (
    Alignment,
    Decoding,
    Span,
    ctc_greedy_decode,
    ctc_spans,
    masked_dropout,
)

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
    "export_checks",
    "kernel_platforms",
    "masked_dropout",
    "reference",
    "soft_margin_loss",
]
