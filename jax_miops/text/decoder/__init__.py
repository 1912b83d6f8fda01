"""`Decoder`: from logits to text and word times, on the host."""

from jax_miops.text.decoder.decoder import Decoder, Transcript
from jax_miops.text.decoder.stream import Stream

__all__ = ["Decoder", "Stream", "Transcript"]
