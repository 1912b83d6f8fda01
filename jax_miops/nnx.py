"""A drop-in replacement for `flax.nnx.Dropout`."""

from collections.abc import Sequence

import jax
from flax import nnx
from jax.typing import ArrayLike

from jax_miops.ops.dropout.arguments import Generator
from jax_miops.ops.dropout.layer import layer_dropout

__all__ = ["Dropout"]


class Dropout(nnx.Dropout):
    """`flax.nnx.Dropout`, with the `generator` and `fuse` of `jax_miops.dropout`.

    By default `fuse` is on for a GPU, where it is faster inside a model. The values are the same.

    >>> from jax_miops.nnx import Dropout
    >>> Dropout(0.5)(jnp.ones(4), rngs=jax.random.key(0))
    Array([0., 2., 2., 2.], dtype=float32)
    """

    def __init__(
        self,
        rate: float,
        *,
        broadcast_dims: Sequence[int] = (),
        deterministic: bool | None = False,
        rng_collection: str = "dropout",
        rngs: nnx.Rngs | nnx.RngStream | None = None,
        generator: Generator = "philox",
        fuse: bool | None = None,
    ) -> None:
        super().__init__(
            rate,
            broadcast_dims=broadcast_dims,
            deterministic=deterministic,
            rng_collection=rng_collection,
            rngs=rngs,
        )
        self.generator = generator
        self.fuse = fuse

    def __call__(
        self,
        inputs: jax.Array,
        *,
        deterministic: bool | None = None,
        rngs: nnx.Rngs | nnx.RngStream | jax.Array | None = None,
        rate: ArrayLike | None = None,
    ) -> jax.Array:
        """As Flax's. `rate` overrides the layer's, and may be traced."""
        if deterministic is None:
            deterministic = self.deterministic
        if deterministic is None:
            raise ValueError(
                "Dropout needs `deterministic`: pass it to the constructor or the call"
            )
        if deterministic:
            return inputs
        return layer_dropout(self, lambda: self._next_key(rngs), inputs, rate)

    def _next_key(self, rngs: nnx.Rngs | nnx.RngStream | jax.Array | None) -> jax.Array:
        source = self.rngs if rngs is None else rngs
        if source is None:
            raise ValueError(
                "Dropout needs `rngs` to train: pass it to the constructor or the call"
            )
        if not isinstance(source, nnx.Rngs | nnx.RngStream | jax.Array):
            raise TypeError(
                f"rngs must be Rngs, an RngStream or a key, got {type(source).__name__}"
            )
        if isinstance(source, nnx.Rngs):
            source = source[self.rng_collection]
        return source() if isinstance(source, nnx.RngStream) else source
