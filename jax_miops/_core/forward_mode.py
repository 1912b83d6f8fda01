"""Gives a `custom_vjp` function a forward mode.

JAX refuses `jvp` of a `custom_vjp`, but not of a `custom_jvp` around one. The rule here takes the
function's pull-back, and returns its tangents from one primitive that is linear in the directions.

- Reverse mode transposes that primitive, which calls the pull-back. So `grad` runs the same kernels
  and saves the same arrays as it would with no wrapper.
- Forward mode evaluates it, as the transpose of the pull-back. Each gradient kernel names its own
  transpose (see `Kernel.transpose`), so a tangent runs on kernels too.
"""

import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
from jax.core import ShapedArray
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive, unmapped_aval
from jax.interpreters import ad, batching, mlir

from jax_miops._core.primitive import MappedAxis, replaced

Returned = TypeVar("Returned")
Arrays = Sequence[jax.Array]
# From the saved arrays and the results' cotangents to a cotangent for each direction.
Pull = Callable[[Arrays, list[jax.Array]], tuple[jax.Array, ...]]


def with_forward_mode(function: Callable[..., Returned]) -> Callable[..., Returned]:
    """`function` has a `custom_vjp`. It takes pytrees of arrays, and returns one of floats."""

    def wrapped(*arguments: object) -> Returned:
        arrays, structure = jax.tree.flatten(arguments)
        return _with_jvp_rule(lambda *arrays: function(*jax.tree.unflatten(structure, arrays)))(
            *arrays
        )

    return wrapped


def _with_jvp_rule(function: Callable[..., Returned]) -> Callable[..., Returned]:
    def rule(
        arrays: Arrays, tangents: Sequence[jax.Array | SymbolicZero]
    ) -> tuple[Returned, Returned]:
        directions = {i: each for i, each in enumerate(tangents) if _moves(each)}

        def of_moving(*moved: jax.Array) -> Returned:
            return function(*replaced(arrays, dict(zip(directions, moved, strict=True))))

        value, pull_back = jax.vjp(of_moving, *(arrays[i] for i in directions))
        # The saved arrays must be operands, since transformations cannot see into a closure.
        saved, pull_structure = jax.tree.flatten(pull_back)
        results, structure = jax.tree.flatten(value)

        def pull(saved: Arrays, cotangents: list[jax.Array]) -> tuple[jax.Array, ...]:
            pull_back = jax.tree.unflatten(pull_structure, saved)
            return pull_back(jax.tree.unflatten(structure, cotangents))

        pushed = _tangent_p.bind(
            *saved,
            *directions.values(),
            pull=pull,
            saved_count=len(saved),
            avals=tuple(jax.typeof(result).to_tangent_aval() for result in results),
        )
        return value, jax.tree.unflatten(structure, pushed)

    with_rule = jax.custom_jvp(function)
    with_rule.defjvp(rule, symbolic_zeros=True)
    return with_rule


def _moves(tangent: jax.Array | SymbolicZero) -> bool:
    return not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0


def _push(
    *operands: jax.Array, pull: Pull, saved_count: int, avals: Sequence[ShapedArray]
) -> Arrays:
    saved, directions = operands[:saved_count], operands[saved_count:]
    push = jax.linear_transpose(functools.partial(pull, saved), [*map(ad.zeros_like_aval, avals)])
    (tangents,) = push(directions)
    return tangents


def _transpose(
    cotangents: Arrays,
    *operands: jax.Array,
    pull: Pull,
    saved_count: int,
    avals: Sequence[ShapedArray],
) -> list[jax.Array | None]:
    saved, directions = operands[:saved_count], operands[saved_count:]
    pulled = pull(saved, [*map(ad.instantiate_zeros, cotangents)])
    wanted = map(ad.is_undefined_primal, directions)
    gradients = [
        each if is_wanted else None for each, is_wanted in zip(pulled, wanted, strict=True)
    ]
    return [None] * saved_count + gradients


def _jvp(
    operands: Arrays,
    tangents: Sequence[jax.Array | ad.Zero],
    *,
    pull: Pull,
    saved_count: int,
    avals: Sequence[ShapedArray],
) -> tuple[Arrays, Arrays]:
    moving = {i: tangent for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)}

    def of_moving(moved: dict[int, jax.Array]) -> Arrays:
        return _push(*replaced(operands, moved), pull=pull, saved_count=saved_count, avals=avals)

    return jax.jvp(of_moving, ({i: operands[i] for i in moving},), (moving,))


def _batch(
    axis: MappedAxis,
    operands: Arrays,
    dims: Sequence[int | None],
    *,
    pull: Pull,
    saved_count: int,
    avals: Sequence[ShapedArray],
) -> tuple[Arrays, Sequence[int | None]]:
    if all(dim is None for dim in dims):
        tangents = _tangent_p.bind(*operands, pull=pull, saved_count=saved_count, avals=avals)
        return tangents, [None] * len(avals)
    directions = [
        batching.bdim_at_front(direction, dim, axis.size)
        for direction, dim in zip(operands[saved_count:], dims[saved_count:], strict=True)
    ]
    tangents = _tangent_p.bind(
        *operands[:saved_count],
        *directions,
        pull=jax.vmap(pull, in_axes=(tuple(dims[:saved_count]), 0)),
        saved_count=saved_count,
        avals=tuple(unmapped_aval(axis.size, 0, aval, axis.explicit_mesh_axis) for aval in avals),
    )
    return tangents, [0] * len(avals)


_tangent_p = Primitive("miops_tangent")
_tangent_p.multiple_results = True
_tangent_p.def_impl(_push)
_tangent_p.def_abstract_eval(lambda *_, avals, **__: avals)
mlir.register_lowering(_tangent_p, mlir.lower_fun(_push))
ad.primitive_jvps[_tangent_p] = _jvp
ad.primitive_transposes[_tangent_p] = _transpose
batching.fancy_primitive_batchers[_tangent_p] = _batch
