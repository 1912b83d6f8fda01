"""What alignment returns. Pickles name these by their public path, so they are free to move."""

from typing import NamedTuple

import jax


class Alignment(NamedTuple):
    path: jax.Array  # The class emitted on each frame, or -1.
    log_probs: jax.Array  # Its log-probability.


class Span(NamedTuple):
    label: int
    start: int
    end: int  # Exclusive.
    score: float  # The mean probability of its frames.


Alignment.__module__ = Span.__module__ = "jax_miops"
jax.export.register_namedtuple_serialization(Alignment, serialized_name="jax_miops.Alignment")
