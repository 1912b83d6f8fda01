"""How an op's operands relate to the examples of a batch, or of a `vmap`."""

import enum
import math
from collections.abc import Callable, Collection, Iterable
from typing import ParamSpec, TypeVar

import jax
import jax.numpy as jnp

from jax_miops._core.types import Shape, Shaped

Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")

MANY_EXAMPLES = 1024


class Role(enum.Enum):
    # It has a value for each example. If `vmap` does not map it, it is copied for each.
    BATCHED = enum.auto()
    # It has the example axes, but may have size 1 on any of them. It is never copied to full size.
    BROADCAST = enum.auto()
    # Weights or a table that all examples read. It has no example axes, and reaches the handler
    # flat and whole on each device.
    SHARED = enum.auto()


class Operands(dict[str, Role]):
    """Names and roles, in order. If a call has more operands, the last name covers the rest."""

    def names(self, count: int) -> list[str]:
        declared = list(self)
        return [declared[min(i, len(declared) - 1)] for i in range(count)]

    def roles(self, count: int) -> list[Role]:
        return [self[name] for name in self.names(count)]

    def positions(self, names: Collection[str], count: int) -> list[int]:
        return [i for i, name in enumerate(self.names(count)) if name in names]


def full_shape(arrays: Iterable[Shaped], rank: int) -> Shape:
    """The first `rank` axes of arrays that broadcast together on those."""
    axes = zip(*(array.shape[:rank] for array in arrays), strict=True)
    return tuple(next((size for size in sizes if size != 1), 1) for sizes in axes)


def are_many_and_short(shape: Shape, rank: int, most_elements: int) -> bool:
    """Of the examples that the first `rank` axes count.

    A kernel's work for each example then outweighs the example's own, and XLA's code is quicker.
    """
    if any(map(jax.export.is_symbolic_dim, shape)):
        return False
    return math.prod(shape[:rank]) >= MANY_EXAMPLES and math.prod(shape[rank:]) <= most_elements


def with_leading_axes(array: jax.Array, leading: Shape) -> jax.Array:
    """Broadcasts an operand to all the examples. For jnp code, in which XLA makes no copy."""
    return jnp.broadcast_to(array, (*leading, *array.shape[len(leading) :]))


def with_trailing_axes(array: jax.Array, rank: int) -> jax.Array:
    """Lets a value for each example broadcast over that example's elements."""
    return array.reshape(array.shape + (1,) * (rank - array.ndim))


def sum_to_shape(array: jax.Array, shape: Shape) -> jax.Array:
    """The transpose of broadcasting from `shape`."""
    axes = [axis for axis, size in enumerate(shape) if size != array.shape[axis]]
    return array.sum(axes, keepdims=True) if axes else array


def whole_axes(shape: Shape) -> tuple[int, ...]:
    """The axes along which a broadcast operand of this shape has values of its own."""
    return tuple(axis for axis, size in enumerate(shape) if size != 1)


def over_leading_axes(
    function: Callable[Parameters, Returned], rank: int
) -> Callable[Parameters, Returned]:
    """Maps a function of one example over the first `rank` axes of its arguments."""
    for _ in range(rank):
        function = jax.vmap(function)
    return function
