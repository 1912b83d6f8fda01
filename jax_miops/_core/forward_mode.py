"""Gives a `custom_vjp` function a forward mode.

JAX refuses `jvp` of a `custom_vjp`, but not of a `custom_jvp` around one. The rule here takes the
function's pull-back, and returns its tangent from one primitive that is linear in the directions.

- Reverse mode transposes that primitive, which calls the pull-back. So `grad` runs the same kernels
  and saves the same arrays as it would with no wrapper.
- Forward mode evaluates it, as the transpose of the pull-back. Each gradient kernel names its own
  transpose (see `Kernel.transpose`), so a tangent runs on kernels too.
"""

import functools
from collections.abc import Callable, Sequence

import jax
from jax.core import ShapedArray
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive, unmapped_aval
from jax.interpreters import ad, batching, mlir

from jax_miops._core.primitive import MappedAxis, replaced

# From the saved arrays and the result's cotangent to a cotangent for each direction.
Pull = Callable[[Sequence[jax.Array], jax.Array], tuple[jax.Array, ...]]


def with_forward_mode(function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """`function` has a `custom_vjp`. It takes pytrees of arrays, and returns one array."""

    def wrapped(*arguments: object) -> jax.Array:
        arrays, structure = jax.tree.flatten(arguments)
        return _with_jvp_rule(lambda *arrays: function(*jax.tree.unflatten(structure, arrays)))(
            *arrays
        )

    return wrapped


def _with_jvp_rule(function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    def rule(
        arrays: Sequence[jax.Array], tangents: Sequence[jax.Array | SymbolicZero]
    ) -> tuple[jax.Array, jax.Array]:
        directions = {i: each for i, each in enumerate(tangents) if _moves(each)}

        def of_moving(*moved: jax.Array) -> jax.Array:
            return function(*replaced(arrays, dict(zip(directions, moved, strict=True))))

        value, pull_back = jax.vjp(of_moving, *(arrays[i] for i in directions))
        # The saved arrays must be operands, since transformations cannot see into a closure.
        saved, structure = jax.tree.flatten(pull_back)
        tangent = _tangent_p.bind(
            *saved,
            *directions.values(),
            pull=lambda saved, cotangent: jax.tree.unflatten(structure, saved)(cotangent),
            saved_count=len(saved),
            aval=jax.typeof(value).to_tangent_aval(),
        )
        return value, tangent

    with_rule = jax.custom_jvp(function)
    with_rule.defjvp(rule, symbolic_zeros=True)
    return with_rule


def _moves(tangent: jax.Array | SymbolicZero) -> bool:
    return not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0


def _push(*operands: jax.Array, pull: Pull, saved_count: int, aval: ShapedArray) -> jax.Array:
    saved, directions = operands[:saved_count], operands[saved_count:]
    push = jax.linear_transpose(functools.partial(pull, saved), ad.zeros_like_aval(aval))
    (tangent,) = push(directions)
    return tangent


def _transpose(
    cotangent: jax.Array, *operands: jax.Array, pull: Pull, saved_count: int, aval: ShapedArray
) -> list[jax.Array | None]:
    saved, directions = operands[:saved_count], operands[saved_count:]
    pulled = pull(saved, ad.instantiate_zeros(cotangent))
    wanted = map(ad.is_undefined_primal, directions)
    gradients = [
        each if is_wanted else None for each, is_wanted in zip(pulled, wanted, strict=True)
    ]
    return [None] * saved_count + gradients


def _jvp(
    operands: Sequence[jax.Array],
    tangents: Sequence[jax.Array | ad.Zero],
    *,
    pull: Pull,
    saved_count: int,
    aval: ShapedArray,
) -> tuple[jax.Array, jax.Array]:
    moving = {i: tangent for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)}

    def of_moving(moved: dict[int, jax.Array]) -> jax.Array:
        return _push(*replaced(operands, moved), pull=pull, saved_count=saved_count, aval=aval)

    return jax.jvp(of_moving, ({i: operands[i] for i in moving},), (moving,))


def _batch(
    axis: MappedAxis,
    operands: Sequence[jax.Array],
    dims: Sequence[int | None],
    *,
    pull: Pull,
    saved_count: int,
    aval: ShapedArray,
) -> tuple[jax.Array, int | None]:
    if all(dim is None for dim in dims):
        return _tangent_p.bind(*operands, pull=pull, saved_count=saved_count, aval=aval), None
    directions = [
        batching.bdim_at_front(direction, dim, axis.size)
        for direction, dim in zip(operands[saved_count:], dims[saved_count:], strict=True)
    ]
    tangent = _tangent_p.bind(
        *operands[:saved_count],
        *directions,
        pull=jax.vmap(pull, in_axes=(tuple(dims[:saved_count]), 0)),
        saved_count=saved_count,
        aval=unmapped_aval(axis.size, 0, aval, axis.explicit_mesh_axis),
    )
    return tangent, 0


_tangent_p = Primitive("miops_tangent")
_tangent_p.def_impl(_push)
_tangent_p.def_abstract_eval(lambda *_, aval, **__: aval)
mlir.register_lowering(_tangent_p, mlir.lower_fun(_push, multiple_results=False))
ad.primitive_jvps[_tangent_p] = _jvp
ad.primitive_transposes[_tangent_p] = _transpose
batching.fancy_primitive_batchers[_tangent_p] = _batch
