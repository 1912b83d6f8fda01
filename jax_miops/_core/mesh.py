"""Runs an op's body under any kind of mesh axis."""

from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

import jax
from jax.sharding import NamedSharding, PartitionSpec

Arguments = TypeVarTuple("Arguments")
Returned = TypeVar("Returned")

# The Explicit mesh axes that each of an array's axes is sharded over.
Spec = tuple[str | tuple[str, ...] | None, ...]


def spec_of(array: jax.Array) -> Spec:
    return tuple(jax.typeof(array).sharding.spec)


def run_on_mesh(
    body: Callable[[*Arguments], Returned], out_spec: Spec, *arguments: *Arguments
) -> Returned:
    """Calls `body`, which then sees only Auto axes, and arrays that vary over the same Manual ones.

    The gradient of an argument that all devices share, such as weights, is summed over them.

    Args:
      out_spec: The sharding of every result's leading axes over Explicit axes.
    """
    types = [jax.typeof(array) for array in jax.tree.leaves(arguments)]
    varying = frozenset().union(*(each.manual_axis_type.varying for each in types))

    def vary(array: jax.Array) -> jax.Array:
        missing = varying - jax.typeof(array).manual_axis_type.varying
        return jax.lax.pcast(array, tuple(missing), to="varying") if missing else array

    arguments = jax.tree.map(vary, arguments)
    for mesh in (jax.sharding.get_abstract_mesh(), *(each.sharding.mesh for each in types)):
        if mesh.explicit_axes:
            _refuse_jax_partitioning()
            sharding = NamedSharding(mesh, PartitionSpec(*out_spec))
            with jax.sharding.use_abstract_mesh(mesh):
                body = jax.sharding.auto_axes(body, axes=mesh.explicit_axes, out_sharding=sharding)
                return body(*arguments)
    return body(*arguments)


def run_with_out_sharding(
    body: Callable[[*Arguments], jax.Array],
    out_sharding: NamedSharding | PartitionSpec | None,
    *arguments: *Arguments,
) -> jax.Array:
    """The same for a result that has no operand to take its sharding from."""
    if out_sharding is None:
        return run_on_mesh(body, (), *arguments)
    mesh = getattr(out_sharding, "mesh", jax.sharding.get_abstract_mesh())
    if mesh.empty:
        raise ValueError(f"out_sharding {out_sharding} needs a mesh: call jax.set_mesh first")
    if mesh.explicit_axes:
        _refuse_jax_partitioning()
        body = jax.sharding.auto_axes(body, axes=mesh.explicit_axes, out_sharding=out_sharding)
        return body(*arguments)
    return jax.lax.with_sharding_constraint(body(*arguments), out_sharding)


def _refuse_jax_partitioning() -> None:
    """That mode leaves out XLA's partitioner, which is what splits our kernels."""
    if jax.config.values.get("jax_partitioning"):
        raise NotImplementedError(
            "jax_miops cannot shard over Explicit axes under jax_partitioning. Turn that off, or "
            "call the op inside jax.shard_map"
        )
