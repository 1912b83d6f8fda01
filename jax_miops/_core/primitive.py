"""Turns a kernel and its jnp twin into a JAX primitive."""

import dataclasses
import functools
import itertools
import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Protocol, TypeVar, cast, dataclass_transform

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn, Literal, Primitive
from jax.extend.mlir import ir
from jax.interpreters import ad, batching, mlir, partial_eval

from jax_miops._core import native
from jax_miops._core.batches import Operands, Role, sum_to_shape
from jax_miops._core.custom_call import Target, result_avals
from jax_miops._core.implementation import Implementation, runs_kernel
from jax_miops._core.types import AnyArray, Result

Sibling = TypeVar("Sibling", bound="Kernel")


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
    # The operands in which it is linear, taken together. For a gradient, those are the cotangents.
    linear_in: ClassVar[tuple[str, ...]] = ()
    _primitive: ClassVar[Primitive]

    # How many leading axes of the operands and results are examples. `vmap` adds one in front.
    batch_rank: int = 0
    implementation: Implementation = "auto"

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "target" in vars(cls):
            cls._primitive = _new_primitive(cls.target)
        if "simplified" in vars(cls):
            partial_eval.dce_rules[cls._primitive] = _simplify

    def __call__(self, *operands: AnyArray) -> list[jax.Array]:
        native.require_built(self.target)
        return self._primitive.bind(*operands, kernel=self)

    def sibling(self, kind: type[Sibling], **changes: Any) -> Sibling:
        """A kernel of another kind, with the options that it has in common with this one."""
        names = {field.name for field in dataclasses.fields(kind)}
        common = {name: value for name, value in vars(self).items() if name in names}
        return kind(**common | changes)

    def results(self, *operands: Any, **_: Any) -> Sequence[Result]:
        """The shape and dtype of each result."""
        raise NotImplementedError

    def call(self, target: Target, *operands: Any, **_: Any) -> Sequence[jax.Array]:
        """Makes the custom call."""
        raise NotImplementedError

    def has_work(self, first_operand: ShapedArray, first_result: ShapedArray) -> bool:
        """If not, the twin runs, so that no kernel meets an empty problem."""
        return first_operand.size != 0 and first_result.size != 0

    def suits_xla(self, target: Target, *operands: Any, **_: Any) -> bool:
        """Whether the twin is quicker on operands of these shapes and dtypes."""
        return False

    def twin(self, *operands: Any, **_: Any) -> Sequence[jax.Array]:
        """The same in jnp, for second derivatives and for platforms with no kernel.

        It leaves out any trailing results that only another kernel reads.
        """
        raise NotImplementedError

    def transpose(self, *cotangents_and_operands: Any, **_: Any) -> Sequence[jax.Array]:
        """From a list of the results' cotangents, and the operands, to the linear ones' cotangents.

        Of a linear operand it may read only the shape and dtype. Forward mode calls this, and by
        default runs on the twin.
        """
        cotangents, *operands = cotangents_and_operands
        linear = self.operands.positions(self.linear_in, len(operands))

        def of_linear(*values: jax.Array) -> list[jax.Array]:
            return list(self.twin(*replaced(operands, dict(zip(linear, values, strict=True)))))

        results, pull_back = jax.vjp(of_linear, *(ad.zeros_like_aval(operands[i]) for i in linear))
        return pull_back(cotangents[: len(results)])

    def simplified(self, used: Sequence[bool], literals: Mapping[str, float]) -> "Kernel":
        """A kernel to run in its place, given the results that a program uses and any literals.

        That one gets the operands that it names, and returns only the results that are used.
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
    mlir.register_lowering(primitive, functools.partial(_lower, None))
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


# For each program that is being lowered: see `Target.notes`.
_notes: weakref.WeakKeyDictionary[ir.Module, set[object]] = weakref.WeakKeyDictionary()


def _lower(
    platform: str | None, ctx: mlir.LoweringRuleContext, *operands: ir.Value, kernel: Kernel
) -> Sequence[ir.Value]:
    def target() -> Target:
        roles = kernel.operands.roles(len(operands))
        notes = _notes.setdefault(ctx.module_context.module, set())
        module = native.modules[cast(str, platform)]
        return Target(kernel.target, roles, module, _device_count(ctx), notes)

    def suits_xla() -> bool:
        return kernel.suits_xla(target(), *ctx.avals_in)

    has_work = kernel.has_work(*cast(list[ShapedArray], [ctx.avals_in[0], ctx.avals_out[0]]))
    if runs_kernel(kernel.implementation, platform, suits_xla) and has_work:
        return mlir.lower_fun(functools.partial(kernel.call, target()))(ctx, *operands)
    return mlir.lower_fun(functools.partial(_fallback, kernel=kernel))(ctx, *operands)


def _device_count(ctx: mlir.LoweringRuleContext) -> int:
    context = ctx.module_context.axis_context
    if not isinstance(context, mlir.SPMDAxisContext):
        return context.num_devices
    return math.prod(n for axis, n in context.mesh.shape.items() if axis not in context.manual_axes)


def _simplify(used: list[bool], *others: Any) -> tuple[list[bool], JaxprEqn | None]:
    """JAX's rule for removing dead code."""
    equation: JaxprEqn = others[-1]  # Newer versions of JAX pass more before it.
    if not any(used):
        return [False] * len(equation.invars), None
    original = equation.params["kernel"]
    names = original.operands.names(len(equation.invars))
    literals = {
        name: float(operand.val)
        for name, operand in zip(names, equation.invars, strict=True)
        if isinstance(operand, Literal) and jax.typeof(operand.val).ndim == 0
    }
    kernel = original.simplified(used, literals)
    is_read = [name in kernel.operands for name in names]
    return is_read, equation.replace(
        primitive=kernel._primitive,
        params={"kernel": kernel},
        invars=list(itertools.compress(equation.invars, is_read)),
        outvars=list(itertools.compress(equation.outvars, used)),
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
