"""`soft_margin_loss`, and its gradients."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax.custom_derivatives import CustomVJPPrimal, SymbolicZero
from jax.typing import ArrayLike

from jax_miops._core.arguments import weak_like
from jax_miops._core.forward_mode import with_forward_mode
from jax_miops._core.implementation import (
    Implementation,
    allow_xla,
    wants_reference,
)
from jax_miops._core.mesh import run_on_mesh, spec_of
from jax_miops.ops.soft_margin import arguments, reference
from jax_miops.ops.soft_margin.arguments import Reduction
from jax_miops.ops.soft_margin.one_pass import LossAndGradient, ScaledGradient
from jax_miops.ops.soft_margin.primitives import Gradient, Loss


def soft_margin_loss(
    x: ArrayLike,
    y: ArrayLike,
    *,
    reduction: Reduction = "mean",
    where: ArrayLike | None = None,
    implementation: Implementation = "auto",
) -> jax.Array:
    """The logistic loss `log(1 + exp(-x * y))`.

    Labels are -1 and 1. If yours are 0 and 1, pass `y == 1`. A label of 0 that `where` does not
    mask is a `ValueError`, or under `jit` gives NaN.

    Args:
      x: Scores.
      y: Labels, which broadcast to `x`'s shape: numbers, or booleans that mean 1 and -1.
      reduction: `"mean"`, `"sum"` or `"none"`.
      where: Booleans that broadcast to `x`'s shape, and are false on padding. There the loss and
        gradient are 0, even for NaN. A mean is over the other elements, and is 0 if there are none.
      implementation: `"kernel"`, `"xla"` for the reference, or `"auto"` for the quicker.

    Returns:
      An array like `x` for `"none"`. Otherwise a scalar, in float32 for a half type.

    >>> print(f"{jax_miops.soft_margin_loss(jnp.array([2.0, -1.0]), jnp.array([1, 1])):.4f}")
    0.7201
    """
    if wants_reference(implementation):
        return reference.soft_margin_loss(x, y, reduction=reduction, where=where)
    operands = arguments.parse(x, y, reduction, where)
    return _run(Loss(reduction=reduction, implementation=implementation), *operands)


# Inlining while tracing lets `ScaledGradient` see a literal cotangent. In older JAX it is `True`.
_INLINE = jax.Inline.JAX_EARLY if hasattr(jax, "Inline") else True


@functools.partial(jax.jit, static_argnums=0, inline=_INLINE)
def _run(kernel: Loss, x: jax.Array, y: jax.Array, *where: jax.Array) -> jax.Array:
    """Here and below, `where` is the mask if there is one."""
    body = with_forward_mode(functools.partial(_loss, kernel))
    spec = spec_of(x) if kernel.reduction == "none" else ()
    value = run_on_mesh(body, spec, x, arguments.as_numbers(y, x), *where)
    return weak_like(value, x) if kernel.reduction == "none" else value


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _loss(kernel: Loss, *operands: jax.Array) -> jax.Array:
    return kernel(*operands)[0]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Saved:
    operands: list[jax.Array]
    unit_gradient: jax.Array | None
    # Static, so that the backward pass traces only the gradients that were asked for.
    wants_x: bool = dataclasses.field(metadata={"static": True})
    wants_y: bool = dataclasses.field(metadata={"static": True})


def _forward(kernel: Loss, *primals: CustomVJPPrimal) -> tuple[jax.Array, _Saved]:
    operands = [each.value for each in primals]
    wants_x, wants_y = primals[0].perturbed, primals[1].perturbed
    if wants_x and kernel.reduction != "none":
        value, unit_gradient = kernel.sibling(LossAndGradient)(*operands)
    else:
        (value,), unit_gradient = kernel(*operands), None
    return value, _Saved(operands, unit_gradient, wants_x=wants_x, wants_y=wants_y)


def _backward(
    kernel: Loss, saved: _Saved, cotangent: jax.Array | SymbolicZero
) -> tuple[jax.Array | None, ...]:
    x, y, *where = saved.operands
    if isinstance(cotangent, SymbolicZero):
        return (None,) * len(saved.operands)
    x_gradient = y_gradient = None
    if saved.unit_gradient is not None:
        scale = kernel.sibling(ScaledGradient, may_underflow=x.dtype == jnp.float16)
        (x_gradient,) = scale(x, y, cotangent, saved.unit_gradient, *where)
    elif saved.wants_x:
        (x_gradient,) = kernel.sibling(Gradient)(x, y, cotangent, *where)
    if saved.wants_y:
        # This is rare, and XLA fuses the sum over y's broadcast axes.
        allow_xla(kernel.implementation, "the gradient of soft margin's labels has no kernel")
        _, pull_back = jax.vjp(lambda y: kernel.reference_loss(x, y, *where), y)
        (y_gradient,) = pull_back(cotangent)
    return x_gradient, y_gradient, *[None] * len(where)


_loss.defvjp(_forward, _backward, symbolic_zeros=True)
