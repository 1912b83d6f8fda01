"""What the recurrent layers for linen and NNX share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jax_miops._core.arguments import FLOATS
from jax_miops.ops.recurrent import op
from jax_miops.ops.recurrent.arguments import Cell


class Weights(NamedTuple):
    """Those of one of Flax's cells. Each of the op's arguments is a list of its gates' arrays."""

    cell: Cell
    dtype: DTypeLike | None
    arguments: Sequence[Sequence[jax.Array]]

    def joined(self) -> list[jax.Array]:
        return [jnp.concatenate(gates, -1) for gates in self.arguments]


def has_default_activations(cell: Any) -> bool:
    return cell.gate_fn is jax.nn.sigmoid and cell.activation_fn is jnp.tanh


def can_run(inputs: jax.Array, directions: Sequence[Weights | None]) -> bool:
    """Whether one call of an op does what Flax would do with these cells."""
    known = [each for each in directions if each is not None]
    if len(known) < len(directions) or inputs.ndim < 2:
        return False
    forms = [(each.cell, each.dtype, jax.tree.map(_form, each.arguments)) for each in known]
    dtype = known[0].dtype or jnp.result_type(*jax.tree.leaves((inputs, known[0].arguments)))
    return forms[0] == forms[-1] and jnp.dtype(dtype) in FLOATS


def _form(array: jax.Array) -> object:
    return array.shape, array.dtype


def shape_of_one_step(inputs: jax.Array, time_major: bool) -> tuple[int, ...]:
    return inputs.shape[1:] if time_major else (*inputs.shape[:-2], inputs.shape[-1])


def given_or_own(layer: object, **options: bool | None) -> list[bool]:
    """A call's options override the layer's."""
    return [getattr(layer, name) if value is None else value for name, value in options.items()]


def one_way(
    weights: Weights,
    inputs: jax.Array,
    carry: Any,
    lengths: jax.Array | None,
    time_major: bool,
    reverse: bool,
    keep_order: bool,
) -> tuple[Any, jax.Array]:
    carry, y = _run(weights, weights.joined(), inputs, carry, lengths, time_major, reverse)
    if reverse and not keep_order:
        y = _in_running_order(y, lengths)
    return carry, jnp.moveaxis(y, -2, 0) if time_major else y


def both_ways(
    weights: Sequence[Weights],
    inputs: jax.Array,
    carries: Sequence[Any],
    lengths: jax.Array | None,
    time_major: bool,
    merge: Callable[[jax.Array, jax.Array], jax.Array],
) -> tuple[tuple[Any, Any], jax.Array]:
    def stacked(forward: Any, backward: Any) -> Any:
        return jax.tree.map(lambda *pair: jnp.stack(pair), forward, backward)

    arrays = stacked(*(each.joined() for each in weights))
    carry, y = _run(weights[0], arrays, inputs, stacked(*carries), lengths, time_major, False)
    last = jax.tree.map(lambda both: both[0], carry), jax.tree.map(lambda both: both[1], carry)
    return last, merge(*jnp.split(jnp.moveaxis(y, -2, 0) if time_major else y, 2, -1))


def _run(
    weights: Weights,
    arrays: Sequence[jax.Array],
    inputs: jax.Array,
    carry: Any,
    lengths: jax.Array | None,
    time_major: bool,
    reverse: bool,
) -> tuple[Any, jax.Array]:
    """As in Flax, products are in the cell's dtype, and results are as wide as the carry too."""
    dtype = weights.dtype or jnp.result_type(inputs, *arrays, *jax.tree.leaves(carry))
    x = jnp.moveaxis(inputs, 0, -2) if time_major else inputs
    layer: Callable[..., tuple[Any, jax.Array]] = getattr(op, weights.cell)
    narrowed = (jnp.asarray(each, dtype) for each in (x, *arrays))
    carry, y = layer(*narrowed, initial_carry=carry, lengths=lengths, reverse=reverse)
    return carry, y.astype(jnp.result_type(*jax.tree.leaves(carry)))


def _in_running_order(y: jax.Array, lengths: jax.Array | None) -> jax.Array:
    """Reverses each row's real steps."""
    if lengths is None:
        return jnp.flip(y, -2)
    steps = y.shape[-2]
    times = jax.lax.broadcasted_iota(jnp.int32, y.shape[:-1], y.ndim - 2)
    sources = (jnp.asarray(lengths, jnp.int32)[..., None] - 1 - times) % steps
    return jnp.take_along_axis(y, sources[..., None], -2)
