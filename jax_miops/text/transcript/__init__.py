"""`align_transcript`. align.py lists its steps."""

from jax_miops.text.transcript.align import align_transcript

__all__ = ["align_transcript"]
