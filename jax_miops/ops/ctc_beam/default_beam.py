"""The default beam size, which grows with the weight of the language model.

With more weight, the hypothesis that wins in the end falls further behind on its way there.

A state has a slot for each hypothesis, and its shape cannot depend on a traced weight. It then has
slots for the widest beam, and the search is told how many of them each row uses.
"""

import jax
import jax.numpy as jnp

from jax_miops._core.arguments import is_readable
from jax_miops._core.types import AnyArray

SIZES = 32, 64, 128, 256
_MOST_WEIGHTS = 0.5, 0.75, 1.0  # For each size but the last.


def for_weight(lm_weight: AnyArray) -> jax.Array:
    """In the weight's dtype, since it travels with the weights."""
    sizes, most_weights = (jnp.array(each, lm_weight.dtype) for each in (SIZES, _MOST_WEIGHTS))
    return sizes[jnp.sum(lm_weight > most_weights)]


def slots_for(lm_weight: AnyArray) -> int:
    if not is_readable(lm_weight):
        return SIZES[-1]
    return SIZES[sum(float(lm_weight) > most for most in _MOST_WEIGHTS)]
