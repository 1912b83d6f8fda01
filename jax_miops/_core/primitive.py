"""Turns a kernel and its jnp twin into a JAX primitive."""

import dataclasses
import functools
import itertools
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Protocol, cast, dataclass_transform

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn, Primitive
from jax.extend.mlir import ir
from jax.interpreters import ad, batching, mlir, partial_eval

from jax_miops._core import native
from jax_miops._core.batches import Operands, Role, sum_to_shape
from jax_miops._core.custom_call import Target, result_avals
from jax_miops._core.types import AnyArray, Result


@dataclass_transform(frozen_default=True, kw_only_default=True)
class _Options:
    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, frozen=True, kw_only=True)


class Kernel(_Options):
    """Each subclass that names a `target` is a JAX primitive.

    Its annotated fields are the primitive's static options, and calling an instance on the operands
    binds it. It overrides `results`, `call` and `twin`, with a named parameter for each operand.
    """

    target: ClassVar[str]
    operands: ClassVar[Operands]
    # The operand in which it is linear, if there is one. It then overrides `transpose` too.
    linear_in: ClassVar[str | None] = None
    _primitive: ClassVar[Primitive]

    # How many leading axes of the operands and results are examples. `vmap` adds one in front.
    batch_rank: int = 0

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "target" in vars(cls):
            cls._primitive = _new_primitive(cls.target)
        if "alone" in vars(cls):
            partial_eval.dce_rules[cls._primitive] = _without_unused_results

    def __call__(self, *operands: AnyArray) -> list[jax.Array]:
        return self._primitive.bind(*operands, kernel=self)

    def results(self, *operands: Any, **_: Any) -> Sequence[Result]:
        """The shape and dtype of each result."""
        raise NotImplementedError

    def call(self, target: Target, *operands: Any, **_: Any) -> Sequence[jax.Array]:
        """Makes the custom call."""
        raise NotImplementedError

    def twin(self, *operands: Any, **_: Any) -> Sequence[jax.Array]:
        """The same in jnp, for second derivatives and for platforms with no kernel.

        It leaves out any trailing results that only another kernel reads.
        """
        raise NotImplementedError

    def transpose(self, *cotangents_and_operands: Any, **_: Any) -> Sequence[jax.Array]:
        """From a list of the results' cotangents, and the operands, to the linear ones' cotangents.

        Of a linear operand it may read only the shape and dtype.
        """
        raise NotImplementedError

    def alone(self, result: int) -> "Kernel":
        """A kernel that does two jobs in one pass names here the one that does each by itself.

        That one runs in its place if a program uses one result, on the operands that it names.
        """
        raise NotImplementedError

    def tangents(
        self,
        operands: Sequence[jax.Array],
        results: Sequence[jax.Array],
        directions: Mapping[int, jax.Array],
    ) -> Sequence[jax.Array]:
        """The derivative of the kernel itself, which only a nested derivative asks for."""
        linear = self.operands.positions(self.linear_in, len(operands))
        if set(directions) <= set(linear):
            still = {i: jnp.zeros_like(operands[i]) for i in linear if i not in directions}
            return self(*replaced(operands, {**directions, **still}))

        def of_moving(moved: Mapping[int, jax.Array]) -> list[jax.Array]:
            return list(self.twin(*replaced(operands, moved)))

        return jax.jvp(of_moving, ({i: operands[i] for i in directions},), (directions,))[1]


def _new_primitive(name: str) -> Primitive:
    primitive = Primitive(name)
    primitive.multiple_results = True
    primitive.def_impl(_evaluate)
    primitive.def_abstract_eval(_abstract_eval)
    mlir.register_lowering(primitive, mlir.lower_fun(_fallback))
    for platform in (*native.modules, *native.failures):
        mlir.register_lowering(primitive, functools.partial(_lower, platform), platform=platform)
    batching.fancy_primitive_batchers[primitive] = _batch
    ad.primitive_jvps[primitive] = _jvp
    ad.primitive_transposes[primitive] = _transpose
    return primitive


@functools.cache
def _compiled(kernel: Kernel) -> Callable[..., list[jax.Array]]:
    return jax.jit(kernel.__call__)


def _evaluate(*operands: jax.Array, kernel: Kernel) -> list[jax.Array]:
    # These flags make a failing `jit` run again op by op, which would lead back here.
    with jax.disable_jit(False), jax.debug_nans(False), jax.debug_infs(False):
        results = _compiled(kernel)(*operands)
    for flag, name, test in (
        ("jax_debug_nans", "nan", jnp.isnan),
        ("jax_debug_infs", "inf", jnp.isinf),
    ):
        if getattr(jax.config, flag) and any(test(result).any() for result in results):
            raise FloatingPointError(f"invalid value ({name}) encountered in {kernel.target}")
    return results


def _abstract_eval(*avals: ShapedArray, kernel: Kernel) -> list[ShapedArray]:
    return result_avals(avals[0], kernel.results(*avals))


def _fallback(*operands: jax.Array, kernel: Kernel) -> list[jax.Array]:
    values = kernel.twin(*operands)
    unused = kernel.results(*operands)[len(values) :]
    return [*values, *(jnp.zeros(*result) for result in unused)]


def _lower(
    platform: str, ctx: mlir.LoweringRuleContext, *operands: ir.Value, kernel: Kernel
) -> Sequence[ir.Value]:
    function: Callable[..., Sequence[jax.Array]] = functools.partial(_fallback, kernel=kernel)
    first_arrays = cast(list[ShapedArray], [ctx.avals_in[0], ctx.avals_out[0]])
    if platform not in native.modules:
        _warn_of_fallback(platform)
    elif all(array.size != 0 for array in first_arrays):
        roles = kernel.operands.roles(len(operands))
        target = Target(kernel.target, roles, native.modules[platform], _device_count(ctx))
        function = functools.partial(kernel.call, target)
    return mlir.lower_fun(function)(ctx, *operands)


def _device_count(ctx: mlir.LoweringRuleContext) -> int:
    context = ctx.module_context.axis_context
    if not isinstance(context, mlir.SPMDAxisContext):
        return context.num_devices
    return math.prod(n for axis, n in context.mesh.shape.items() if axis not in context.manual_axes)


@functools.cache
def _warn_of_fallback(platform: str) -> None:
    warnings.warn(
        f"jax_miops has no {platform} kernels, so it is using its slower jnp reference: "
        f"{native.failures[platform]}. {native.build_advice(platform)}",
        RuntimeWarning,
        stacklevel=1,
    )


def _without_unused_results(used: list[bool], *others: Any) -> tuple[list[bool], JaxprEqn | None]:
    equation: JaxprEqn = others[-1]  # Newer versions of JAX pass more before it.
    count = len(equation.invars)
    if all(used) or not any(used):
        return [any(used)] * count, equation if any(used) else None
    both, result = equation.params["kernel"], used.index(True)
    kernel = both.alone(result)
    is_read = [name in kernel.operands for name in both.operands.names(count)]
    return is_read, equation.replace(
        primitive=kernel._primitive,
        params={"kernel": kernel},
        invars=list(itertools.compress(equation.invars, is_read)),
        outvars=[equation.outvars[result]],
    )


class MappedAxis(Protocol):
    """What JAX tells a batching rule."""

    size: int
    explicit_mesh_axis: object


def _batch(
    axis: MappedAxis, operands: Sequence[jax.Array], dims: Sequence[int | None], *, kernel: Kernel
) -> tuple[Sequence[jax.Array], Sequence[int | None]]:
    roles = kernel.operands.roles(len(operands))
    mapped_roles = {role for role, dim in zip(roles, dims, strict=True) if dim is not None}
    if not mapped_roles:
        results = kernel(*operands)
        return results, [None] * len(results)
    if Role.SHARED in mapped_roles:
        results = _one_example_at_a_time(kernel, operands, dims)
    else:
        operands = [
            operand
            if role is Role.SHARED
            else batching.bdim_at_front(operand, dim, axis.size if role is Role.BATCHED else 1)
            for operand, dim, role in zip(operands, dims, roles, strict=True)
        ]
        results = dataclasses.replace(kernel, batch_rank=kernel.batch_rank + 1)(*operands)
    return results, [0] * len(results)


def _one_example_at_a_time(
    kernel: Kernel, operands: Sequence[jax.Array], dims: Sequence[int | None]
) -> list[jax.Array]:
    """A call has one of each shared table, so mapping over a table takes a call for each."""
    mapped = {i: jnp.moveaxis(operands[i], dim, 0) for i, dim in enumerate(dims) if dim is not None}
    return jax.lax.map(lambda example: kernel(*replaced(operands, example)), mapped)


def replaced(operands: Sequence[jax.Array], changes: Mapping[int, jax.Array]) -> list[jax.Array]:
    return [changes.get(i, operand) for i, operand in enumerate(operands)]


def _jvp(
    operands: Sequence[jax.Array], tangents: Sequence[jax.Array | ad.Zero], *, kernel: Kernel
) -> tuple[list[jax.Array], list[jax.Array | ad.Zero]]:
    directions = {i: each for i, each in enumerate(tangents) if not isinstance(each, ad.Zero)}
    results = kernel(*operands)
    derivatives = kernel.tangents(operands, results, directions)
    zeros = [ad.Zero(jax.typeof(x).to_tangent_aval()) for x in results[len(derivatives) :]]
    return results, [*derivatives, *zeros]


def _transpose(
    cotangents: Sequence[jax.Array], *operands: jax.Array | ad.UndefinedPrimal, kernel: Kernel
) -> list[jax.Array | None]:
    known = [x.aval if isinstance(x, ad.UndefinedPrimal) else x for x in operands]
    pulled = kernel.transpose([ad.instantiate_zeros(each) for each in cotangents], *known)
    linear = kernel.operands.positions(kernel.linear_in, len(operands))
    gradients: list[jax.Array | None] = [None] * len(operands)
    for i, gradient in zip(linear, pulled, strict=True):
        if ad.is_undefined_primal(operands[i]):
            gradients[i] = sum_to_shape(gradient, known[i].shape)
    return gradients
