"""`soft_margin_loss`, and its gradients."""

import dataclasses
import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import CustomVJPPrimal, SymbolicZero
from jax.extend.core import Literal
from jax.interpreters import ad
from jax.typing import ArrayLike

from jax_miops._core.arguments import compute_dtype, is_traced, weak_like
from jax_miops._core.forward_mode import with_forward_mode
from jax_miops._core.mesh import run_on_mesh, spec_of
from jax_miops.ops.soft_margin import arguments, reference
from jax_miops.ops.soft_margin.arguments import Reduction
from jax_miops.ops.soft_margin.primitives import Gradient, Loss, LossAndGradient


def soft_margin_loss(
    x: ArrayLike, y: ArrayLike, *, reduction: Reduction = "mean", where: ArrayLike | None = None
) -> jax.Array:
    """The logistic loss `log(1 + exp(-x * y))`.

    Labels are -1 and 1, not 0 and 1. A label of 0 is accepted, but its loss is log 2 whatever the
    score, so the model silently learns nothing from it. If yours are 0 and 1, pass `y == 1`.

    Args:
      x: Scores.
      y: Labels, which broadcast to `x`'s shape: numbers, or booleans that mean 1 and -1.
      reduction: `"mean"`, `"sum"` or `"none"`.
      where: Booleans that broadcast to `x`'s shape, and are false on padding. There the loss and
        gradient are 0, even for NaN. A mean is over the other elements, and is 0 if there are none.

    Returns:
      An array like `x` for `"none"`. Otherwise a scalar, in float32 for a half type.

    >>> print(f"{jax_miops.soft_margin_loss(jnp.array([2.0, -1.0]), jnp.array([1, 1])):.4f}")
    0.7201
    """
    operands = arguments.parse(x, y, reduction, where)
    if reduction != "none" and _is_directly_under_grad(operands[0]):
        # With no `jit` in between, the backward pass can see whether its cotangent is a plain 1.
        return _run(_Options(reduction, expects_one=True), *map(jnp.asarray, operands))
    return _run_compiled(_Options(reduction, expects_one=False), *operands)


class _Options(NamedTuple):
    reduction: Reduction
    # `value_and_grad` passes back a cotangent of 1. If that is expected, the forward pass has the
    # gradient kernel compute both results. Whichever goes unused is dropped again before lowering.
    expects_one: bool


def _is_directly_under_grad(x: object) -> bool:
    """Whether `grad` or one of its relatives is tracing x, and a `jit` is tracing that."""
    return is_traced(getattr(x, "primal", None)) and not isinstance(x, ad.JVPTracer)


def _is_plain_one(cotangent: jax.Array) -> bool:
    """Under `jit` even a constant is a tracer, which holds it as a literal."""
    held = getattr(cotangent, "val", None)
    return isinstance(held, Literal) and float(held.val) == 1


def _run(options: _Options, x: jax.Array, y: jax.Array, *where: jax.Array) -> jax.Array:
    """Here and below, `where` is the mask if there is one."""
    body = with_forward_mode(functools.partial(_loss, options))
    spec = spec_of(x) if options.reduction == "none" else ()
    value = run_on_mesh(body, spec, x, arguments.as_numbers(y, x), *where)
    return weak_like(value, x) if options.reduction == "none" else value


_run_compiled = jax.jit(_run, static_argnums=0)


class _Division(NamedTuple):
    """With a mask the kernels take no mean, so their sum is divided by the count."""

    reduction: Reduction  # For the kernels.
    divisor: jax.Array | None

    @classmethod
    def of(cls, reduction: Reduction, x: jax.Array, *where: jax.Array) -> "_Division":
        if reduction != "mean" or not where:
            return cls(reduction, None)
        (mask,), real = where, compute_dtype(x.dtype)
        repeats = math.prod(size for size, own in zip(x.shape, mask.shape, strict=True) if own == 1)
        return cls("sum", jnp.maximum(mask.sum(dtype=real) * jnp.asarray(1.0 * repeats, real), 1))

    def __call__(self, value: jax.Array) -> jax.Array:
        return value if self.divisor is None else value / self.divisor


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _loss(options: _Options, x: jax.Array, y: jax.Array, *where: jax.Array) -> jax.Array:
    divide = _Division.of(options.reduction, x, *where)
    return divide(Loss(reduction=divide.reduction)(x, y, *where)[0])


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Saved:
    operands: list[jax.Array]
    gradient_for_one: jax.Array | None
    # Static, so that the backward pass traces only the gradients that were asked for.
    wants_x: bool = dataclasses.field(metadata={"static": True})
    wants_y: bool = dataclasses.field(metadata={"static": True})


def _forward(options: _Options, *primals: CustomVJPPrimal) -> tuple[jax.Array, _Saved]:
    x, y, *where = operands = [each.value for each in primals]
    divide = _Division.of(options.reduction, x, *where)
    gradient = None
    if options.expects_one:
        one = divide(jnp.ones_like(x, compute_dtype(x.dtype), shape=()))
        value, gradient = LossAndGradient(reduction=divide.reduction)(x, y, one, *where)
    else:
        (value,) = Loss(reduction=divide.reduction)(*operands)
    wants_x, wants_y = primals[0].perturbed, primals[1].perturbed
    return divide(value), _Saved(operands, gradient, wants_x=wants_x, wants_y=wants_y)


def _backward(
    options: _Options, saved: _Saved, cotangent: jax.Array | SymbolicZero
) -> tuple[jax.Array | None, ...]:
    x, y, *where = saved.operands
    if isinstance(cotangent, SymbolicZero):
        return (None,) * len(saved.operands)
    x_gradient = y_gradient = None
    if options.expects_one and _is_plain_one(cotangent):
        x_gradient = saved.gradient_for_one
    elif saved.wants_x:
        divide = _Division.of(options.reduction, x, *where)
        (x_gradient,) = Gradient(reduction=divide.reduction)(x, y, divide(cotangent), *where)
    if saved.wants_y:
        # This is rare, and XLA fuses the sum over y's broadcast axes.
        _, pull_back = jax.vjp(lambda y: reference.loss(options.reduction, 0, x, y, *where), y)
        (y_gradient,) = pull_back(cotangent)
    return x_gradient, y_gradient, *[None] * len(where)


_loss.defvjp(_forward, _backward, symbolic_zeros=True)
