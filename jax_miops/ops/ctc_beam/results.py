"""What beam search returns. Pickles name it by its public path, so it is free to move."""

from typing import NamedTuple

import jax


class Hypotheses(NamedTuple):
    labels: jax.Array  # [*batch, nbest, max_labels], padded with -1.
    lengths: jax.Array  # These four are [*batch, nbest].
    scores: jax.Array
    ctc_scores: jax.Array
    lm_scores: jax.Array
    state: jax.Array  # For the next chunk of frames. It is not a stored format.


Hypotheses.__module__ = "jax_miops"
jax.export.register_namedtuple_serialization(Hypotheses, serialized_name="jax_miops.Hypotheses")
