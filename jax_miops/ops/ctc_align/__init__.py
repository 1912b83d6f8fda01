"""Forced alignment."""

from jax_miops.ops.ctc_align.op import ctc_align
from jax_miops.ops.ctc_align.results import Alignment, Span
from jax_miops.ops.ctc_align.spans import ctc_spans

__all__ = ["Alignment", "Span", "ctc_align", "ctc_spans"]
