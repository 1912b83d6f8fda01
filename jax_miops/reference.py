"""Every op in plain jnp, with the same signatures, masks and edge cases.

These are the test oracles and the fallback. Beam search alone is plain Python, behind a callback.
They accept `implementation`, and it changes nothing.
"""

import sys

from jax_miops.ops.cat.reference import cat
from jax_miops.ops.ctc.reference import ctc_loss
from jax_miops.ops.ctc_align.reference import ctc_align, ctc_spans
from jax_miops.ops.ctc_align.results import Alignment, Span
from jax_miops.ops.ctc_beam.reference import ctc_beam_search
from jax_miops.ops.ctc_beam.results import Hypotheses
from jax_miops.ops.ctc_greedy.reference import ctc_greedy_decode
from jax_miops.ops.ctc_greedy.results import Decoding
from jax_miops.ops.dropout.reference import dropout, dropout_mask, masked_dropout
from jax_miops.ops.recurrent.reference import gru, lstm
from jax_miops.ops.soft_margin.reference import soft_margin_loss
from jax_miops.ops.transducer.reference import (
    transducer_align,
    transducer_joint_loss,
    transducer_loss,
)
from jax_miops.ops.transducer.results import TransducerAlignment

__all__ = [
    "Alignment",
    "Decoding",
    "Hypotheses",
    "Span",
    "TransducerAlignment",
    "cat",
    "ctc_align",
    "ctc_beam_search",
    "ctc_greedy_decode",
    "ctc_loss",
    "ctc_spans",
    "dropout",
    "dropout_mask",
    "gru",
    "lstm",
    "masked_dropout",
    "soft_margin_loss",
    "transducer_align",
    "transducer_joint_loss",
    "transducer_loss",
]

# Stored pickles look for the names above in these submodules.
for _name in ("_cat", "_ctc", "_ctc_align", "_ctc_decode", "_dropout", "_soft_margin"):
    sys.modules[f"{__name__}.{_name}"] = sys.modules[__name__]
