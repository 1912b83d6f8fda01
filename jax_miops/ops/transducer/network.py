"""The caller's joint network, as a function of the arrays that it closes over."""

import contextlib
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr
from jax.interpreters import ad

from jax_miops.ops.transducer import arguments
from jax_miops.ops.transducer.arguments import Joint
from jax_miops.ops.transducer.tiles import Tiling


@dataclasses.dataclass(frozen=True, eq=False)
class Network:
    """A `custom_vjp` gives gradients only to its arguments, so the weights must become some."""

    jaxpr: Jaxpr  # For one tile.
    classes: int
    dtype: np.dtype  # Of the logits.

    @classmethod
    def of(
        cls,
        joint: Joint,
        tiling: Tiling,
        encoder: jax.Array,
        predictor: jax.Array,
        keys: jax.Array | None,
    ) -> tuple["Network", list[Any], jax.Array]:
        """Also returns the weights, and zeros of the type of one tile's logits."""

        # This is a new function on each call. JAX would trace an old one only once, and so miss a
        # change in the weights that it closes over.
        def of_tile(e: jax.Array, p: jax.Array, data: jax.Array | None) -> jax.Array:
            key = None if data is None else jax.random.wrap_key_data(data, impl="threefry2x32")
            return arguments.call_joint(joint, e[None, :, None], p[None, None], key)[0]

        with on_mesh_of(encoder):
            traced = jax.make_jaxpr(of_tile)(
                jnp.zeros_like(encoder, shape=(tiling.height, encoder.shape[-1])),
                jnp.zeros_like(predictor, shape=(tiling.width, predictor.shape[-1])),
                None if keys is None else jnp.zeros_like(keys, shape=keys.shape[1:]),
            )
            tile = ad.zeros_like_aval(traced.out_avals[0])
        return cls(traced.jaxpr, tile.shape[-1], tile.dtype), list(traced.consts), tile

    def __call__(
        self, weights: list[jax.Array], e: jax.Array, p: jax.Array, keys: jax.Array | None
    ) -> jax.Array:
        """Maps over the tiles, so that each has its own key. A product is still one product."""

        def of_tile(*inputs: jax.Array | None) -> jax.Array:
            return jax.core.eval_jaxpr(self.jaxpr, weights, *jax.tree.leaves(inputs))[0]

        return jax.vmap(of_tile)(e, p, keys)


def on_mesh_of(array: jax.Array) -> contextlib.AbstractContextManager[None]:
    """Arrays may be sharded over Explicit axes although no mesh is set, but new ones need one."""
    mesh = jax.typeof(array).sharding.mesh
    return jax.sharding.use_abstract_mesh(mesh) if mesh.explicit_axes else contextlib.nullcontext()
