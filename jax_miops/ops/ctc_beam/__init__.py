"""CTC beam search."""

from jax_miops.ops.ctc_beam.op import ctc_beam_search
from jax_miops.ops.ctc_beam.results import Hypotheses

__all__ = ["Hypotheses", "ctc_beam_search"]
