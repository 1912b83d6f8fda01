"""The arguments of `ctc_greedy_decode`."""

from jax_miops._core.types import AnyArray
from jax_miops._sequence.arguments import parse_lengths, parse_logits


def parse(logits: object, input_lengths: object, blank: object) -> tuple[AnyArray, AnyArray, int]:
    """Returns the logits, their lengths with a unit axis at the end, and a non-negative blank."""
    logits, blank = parse_logits(logits, blank)
    rows, frames = logits.shape[:-2], logits.shape[-2]
    return logits, parse_lengths("input_lengths", input_lengths, rows, frames), blank
