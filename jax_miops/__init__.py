"""MIOpen's soft margin loss, concatenate, dropout and CTC loss as native JAX ops."""

import pkgutil

# In a checkout this folder shadows the installed package, which has the extension modules.
__path__ = pkgutil.extend_path(__path__, __name__)

from jax_miops import reference
from jax_miops._core.native import export_checks, kernel_platforms
from jax_miops.ops.cat import cat
from jax_miops.ops.ctc import ctc_loss
from jax_miops.ops.ctc_align import Alignment, Span, ctc_align, ctc_spans
from jax_miops.ops.ctc_beam import Hypotheses, ctc_beam_search
from jax_miops.ops.ctc_greedy import Decoding, ctc_greedy_decode
from jax_miops.ops.dropout import dropout, dropout_mask, masked_dropout
from jax_miops.ops.recurrent import gru, lstm
from jax_miops.ops.soft_margin import soft_margin_loss
from jax_miops.ops.transducer import (
    TransducerAlignment,
    transducer_align,
    transducer_joint_loss,
    transducer_loss,
)
from jax_miops.text.decoder import Decoder, Stream, Transcript
from jax_miops.text.language_model import LanguageModel
from jax_miops.text.phrases import Phrases
from jax_miops.text.transcript import align_transcript
from jax_miops.text.vocabulary import Vocabulary, Word

__version__ = "0.2.0"

__all__ = [
    "Alignment",
    "Decoder",
    "Decoding",
    "Hypotheses",
    "LanguageModel",
    "Phrases",
    "Span",
    "Stream",
    "Transcript",
    "TransducerAlignment",
    "Vocabulary",
    "Word",
    "align_transcript",
    "cat",
    "ctc_align",
    "ctc_beam_search",
    "ctc_greedy_decode",
    "ctc_loss",
    "ctc_spans",
    "dropout",
    "dropout_mask",
    "export_checks",
    "gru",
    "kernel_platforms",
    "lstm",
    "masked_dropout",
    "reference",
    "soft_margin_loss",
    "transducer_align",
    "transducer_joint_loss",
    "transducer_loss",
]
