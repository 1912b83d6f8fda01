"""What alignment returns. Pickles name it by its public path, so it is free to move."""

from typing import NamedTuple

import jax


class TransducerAlignment(NamedTuple):
    frames: jax.Array  # The frame on which each label is written, or -1.
    scores: jax.Array  # The best path's log-probability.


TransducerAlignment.__module__ = "jax_miops"
jax.export.register_namedtuple_serialization(
    TransducerAlignment, serialized_name="jax_miops.TransducerAlignment"
)
