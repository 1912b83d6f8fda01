"""Turns a kernel and its jnp twin into a JAX primitive."""

import functools
import math
import warnings
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jax_miops import _native
from jax_miops._custom_call import Result, result_avals


def define_primitive(
    name: str,
    *,
    results: Callable[..., Sequence[Result]],
    kernel: Callable[..., Sequence[jax.Array]],
    twin: Callable[..., Sequence[jax.Array]],
    broadcasts: Collection[int] = (),
) -> Callable[..., Sequence[jax.Array]]:
    """Returns a function that binds the new primitive.

    The first `batch_rank` axes of every operand and result are independent examples, and `vmap`
    adds one in front. The three functions all take the operands, `batch_rank` and the parameters.

    Args:
      results: The shape and dtype of each result.
      kernel: Makes the custom call. It also takes `devices`, how many the program is split over.
      twin: The same in jnp, for derivatives and for platforms with no kernel. It leaves out any
        trailing results that only another kernel reads.
      broadcasts: The operands that may have size 1 on an example axis.
    """
    primitive = Primitive(name)
    primitive.multiple_results = True

    @functools.cache
    def compiled(**params: Any) -> Callable[..., Any]:
        return jax.jit(functools.partial(primitive.bind, **params))

    @primitive.def_impl
    def evaluate(*operands: jax.Array, **params: Any) -> Any:
        with jax.disable_jit(False):
            return compiled(**params)(*operands)

    @primitive.def_abstract_eval
    def abstract_eval(*avals: Any, **params: Any) -> list[Any]:
        return result_avals(avals[0], results(*avals, **params))

    def fallback(*operands: jax.Array, **params: Any) -> list[jax.Array]:
        values = twin(*operands, **params)
        unused = results(*operands, **params)[len(values) :]
        return [*values, *(jnp.zeros(*result) for result in unused)]

    def lower(platform: str, ctx: mlir.LoweringRuleContext, *operands: Any, **params: Any) -> Any:
        function: Callable[..., Any] = fallback
        avals: list[Any] = [ctx.avals_in[0], ctx.avals_out[0]]
        if platform not in _native.modules:
            _warn_of_fallback(platform)
        elif all(aval.size != 0 for aval in avals):
            function = functools.partial(kernel, devices=_device_count(ctx))
        return mlir.lower_fun(function)(ctx, *operands, **params)

    def batch(axis: Any, operands: Sequence[Any], dims: Sequence[Any], /, **params: Any) -> Any:
        mapped = any(dim is not None for dim in dims)
        if mapped:
            operands = [
                batching.bdim_at_front(operand, dim, 1 if i in broadcasts else axis.size)
                for i, (operand, dim) in enumerate(zip(operands, dims, strict=True))
            ]
            params["batch_rank"] += 1
        outputs = primitive.bind(*operands, **params)
        return outputs, [0 if mapped else None] * len(outputs)

    def jvp(operands: Sequence[Any], tangents: Sequence[Any], **params: Any) -> Any:
        moving = {i: tangent for i, tangent in enumerate(tangents) if type(tangent) is not ad.Zero}

        def of_moving(values: dict[int, jax.Array]) -> list[jax.Array]:
            return list(twin(*(values.get(i, x) for i, x in enumerate(operands)), **params))

        outputs = primitive.bind(*operands, **params)
        _, derivatives = jax.jvp(of_moving, ({i: operands[i] for i in moving},), (moving,))
        zeros = [ad.Zero(jax.typeof(x).to_tangent_aval()) for x in outputs[len(derivatives) :]]
        return outputs, derivatives + zeros

    mlir.register_lowering(primitive, mlir.lower_fun(fallback))
    for platform in (*_native.modules, *_native.failures):
        mlir.register_lowering(primitive, functools.partial(lower, platform), platform=platform)
    batching.fancy_primitive_batchers[primitive] = batch
    ad.primitive_jvps[primitive] = jvp
    return functools.partial(primitive.bind, batch_rank=0)


def _device_count(ctx: mlir.LoweringRuleContext) -> int:
    context: Any = ctx.module_context.axis_context
    if not isinstance(context, mlir.SPMDAxisContext):
        return context.num_devices
    return math.prod(n for axis, n in context.mesh.shape.items() if axis not in context.manual_axes)


@functools.cache
def _warn_of_fallback(platform: str) -> None:
    warnings.warn(
        f"jax_miops has no {platform} kernels, so it is using its slower jnp reference: "
        f"{_native.failures[platform]}. {_native.build_advice(platform)}",
        RuntimeWarning,
        stacklevel=1,
    )
