"""A drop-in replacement for `flax.linen.Dropout`."""

import flax.linen as nn
import jax
from jax.typing import ArrayLike

from jax_miops.ops.dropout.arguments import Generator
from jax_miops.ops.dropout.layer import layer_dropout

__all__ = ["Dropout"]


class Dropout(nn.Dropout):
    """`flax.linen.Dropout`, with the `generator` and `fuse` of `jax_miops.dropout`.

    By default `fuse` is on for a GPU, where it is faster inside a model. The values are the same.

    >>> from jax_miops.linen import Dropout
    >>> layer = Dropout(0.5, deterministic=False)
    >>> layer.apply({}, jnp.ones(4), rng=jax.random.key(0))
    Array([0., 2., 2., 2.], dtype=float32)
    """

    generator: Generator = "philox"
    fuse: bool | None = None

    @nn.compact
    def __call__(
        self,
        inputs: jax.Array,
        deterministic: bool | None = None,
        rng: jax.Array | None = None,
        *,
        rate: ArrayLike | None = None,
    ) -> jax.Array:
        """As Flax's. `rate` overrides the layer's, and may be traced."""
        if nn.merge_param("deterministic", self.deterministic, deterministic):
            return inputs
        return layer_dropout(
            self, lambda: self.make_rng(self.rng_collection) if rng is None else rng, inputs, rate
        )
