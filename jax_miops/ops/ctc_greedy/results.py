"""What decoding returns. Pickles name it by its public path, so it is free to move."""

from typing import NamedTuple

import jax


class Decoding(NamedTuple):
    labels: jax.Array  # Packed left and padded with -1.
    lengths: jax.Array


Decoding.__module__ = "jax_miops"
jax.export.register_namedtuple_serialization(Decoding, serialized_name="jax_miops.Decoding")
