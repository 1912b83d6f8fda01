"""The soft margin loss."""

import functools
import math
from typing import Any

import jax
from jax.typing import ArrayLike

from jax_miops._arguments import soft_margin as arguments
from jax_miops._arguments.common import compute_dtype
from jax_miops._custom_call import Attribute, Result, ShardGrid
from jax_miops._mesh import run_on_mesh, spec_of
from jax_miops._primitive import define_primitive
from jax_miops.reference._soft_margin import loss as reference_loss

# The most partial sums that one device's kernel can use.
_PARTIAL_SUMS = 8192


def soft_margin_loss(x: ArrayLike, y: ArrayLike, *, reduction: str = "mean") -> jax.Array:
    """The logistic loss `log(1 + exp(-x * y))`.

    Args:
      x: Scores.
      y: Labels, usually -1 or 1, as integers or floats. They broadcast to `x`'s shape.
      reduction: `"mean"`, `"sum"` or `"none"`.

    Returns:
      An array like `x` for `"none"`. Otherwise a scalar, in float32 for a half type.

    >>> print(f"{jax_miops.soft_margin_loss(jnp.array([2.0, -1.0]), jnp.array([1, 1])):.4f}")
    0.7201
    """
    return _soft_margin_loss(*arguments.parse(x, y, reduction), reduction)


@functools.partial(jax.jit, static_argnums=2)
def _soft_margin_loss(x: jax.Array, y: jax.Array, reduction: str) -> jax.Array:
    if y.dtype != x.dtype:
        y = y.astype(compute_dtype(x.dtype))
    spec = spec_of(x) if reduction == "none" else ()
    return run_on_mesh(functools.partial(_loss, reduction), spec, x, y)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _loss(reduction: str, x: jax.Array, y: jax.Array) -> jax.Array:
    return _loss_p(x, y, reduction=reduction)[0]


def _forward(reduction: str, x: Any, y: Any) -> tuple[jax.Array, Any]:
    # An empty tuple and None differ in structure, so the backward pass sees them while tracing.
    wanted = tuple(() if argument.perturbed else None for argument in (x, y))
    return _loss_p(x.value, y.value, reduction=reduction)[0], (x.value, y.value, wanted)


def _backward(reduction: str, saved: Any, cotangent: Any) -> tuple[Any, Any]:
    x, y, (for_x, for_y) = saved
    if isinstance(cotangent, jax.custom_derivatives.SymbolicZero):
        return None, None
    if for_x is not None:
        (for_x,) = _gradient_p(x, y, cotangent, reduction=reduction)
    if for_y is not None:  # Rarely wanted, and XLA fuses the sum over its broadcast axes.
        (for_y,) = jax.vjp(lambda y: reference_loss(x, y, reduction, 0), y)[1](cotangent)
    return for_x, for_y


_loss.defvjp(_forward, _backward, symbolic_zeros=True)


def _attributes(x: jax.Array, y: jax.Array, reduction: str) -> dict[str, Attribute]:
    # The unit axis that the grid appends counts too, so the list is never empty.
    y_axes = (*(axis for axis, size in enumerate(y.shape) if size != 1), x.ndim)
    return {"reduction": arguments.REDUCTIONS.index(reduction), "y_axes": y_axes}


def _loss_results(x: Any, y: Any, *, reduction: str, batch_rank: int) -> list[Result]:
    if reduction == "none":
        return [Result(x.shape, x.dtype)]
    return [Result(x.shape[:batch_rank], compute_dtype(x.dtype))]


def _loss_kernel(
    x: jax.Array, y: jax.Array, *, reduction: str, batch_rank: int, devices: int
) -> list[jax.Array]:
    grid = ShardGrid(x.shape, batch_rank, devices)
    cells, real = grid.example_shape, compute_dtype(x.dtype)
    if reduction == "none":
        results = [Result((*x.shape, 1), x.dtype)]
    else:
        slots = jax.core.max_dim(1, _PARTIAL_SUMS * devices // math.prod(cells))
        results = [Result((*cells, 1), real), Result((*cells, slots), real)]
    operands = [x[..., None], grid.stretch(y)]
    value = grid.call("miops_soft_margin", operands, results, _attributes(x, y, reduction))[0]
    return [value.sum(range(batch_rank, value.ndim)) if reduction != "none" else value[..., 0]]


def _gradient_kernel(
    x: jax.Array,
    y: jax.Array,
    cotangent: jax.Array,
    *,
    reduction: str,
    batch_rank: int,
    devices: int,
) -> list[jax.Array]:
    grid = ShardGrid(x.shape, batch_rank, devices)
    cotangent = cotangent[..., None] if reduction == "none" else grid.per_example(cotangent)
    (gradient,) = grid.call(
        "miops_soft_margin_bwd",
        [x[..., None], grid.stretch(y), cotangent],
        [Result((*x.shape, 1), x.dtype)],
        _attributes(x, y, reduction),
    )
    return [gradient[..., 0]]


def _gradient_twin(x: jax.Array, y: jax.Array, cotangent: jax.Array, **params: Any) -> Any:
    return jax.vjp(lambda x: reference_loss(x, y, **params), x)[1](cotangent)


_loss_p = define_primitive(
    "miops_soft_margin",
    results=_loss_results,
    kernel=_loss_kernel,
    twin=lambda x, y, **params: [reference_loss(x, y, **params)],
    broadcasts=[1],
)
_gradient_p = define_primitive(
    "miops_soft_margin_bwd",
    results=lambda x, *_, **__: [Result(x.shape, x.dtype)],
    kernel=_gradient_kernel,
    twin=_gradient_twin,
    broadcasts=[1],
)
