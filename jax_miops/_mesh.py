"""Runs an op's body under any kind of mesh axis."""

from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec


def spec_of(array: jax.Array) -> tuple[Any, ...]:
    """The Explicit mesh axes that each of an array's axes is sharded over."""
    return tuple(jax.typeof(array).sharding.spec)


def run_on_mesh(body: Callable[..., Any], out_spec: tuple[Any, ...], *arguments: Any) -> Any:
    """Calls `body`, which then sees only Auto axes, and arrays that vary over the same Manual ones.

    Args:
      out_spec: The sharding of the results over Explicit axes.
    """
    types = [jax.typeof(array) for array in jax.tree.leaves(arguments)]
    varying = frozenset().union(*(each.manual_axis_type.varying for each in types))

    def vary(array: jax.Array) -> jax.Array:
        missing = varying - jax.typeof(array).manual_axis_type.varying
        return jax.lax.pcast(array, tuple(missing), to="varying") if missing else array

    arguments = jax.tree.map(vary, arguments)
    for mesh in (jax.sharding.get_abstract_mesh(), *(each.sharding.mesh for each in types)):
        if mesh.explicit_axes:
            sharding = NamedSharding(mesh, PartitionSpec(*out_spec))
            with jax.sharding.use_abstract_mesh(mesh):
                body = jax.sharding.auto_axes(body, axes=mesh.explicit_axes, out_sharding=sharding)
                return body(*arguments)
    return body(*arguments)
