"""Emits a custom call that XLA can split along its leading axes."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.interpreters import mlir
from jax.sharding import PartitionSpec

Shape = tuple[int, ...]
Attribute = int | float | Shape


class Result(NamedTuple):
    shape: Shape
    dtype: Any


def result_avals(like: Any, results: Iterable[Result]) -> list[Any]:
    """Types for the results that vary over the same manual mesh axes as `like`."""
    sharding = like.sharding.update(spec=PartitionSpec())
    return [
        like.update(shape=shape, dtype=np.dtype(dtype), weak_type=False, sharding=sharding)
        for shape, dtype in results
    ]


def can_split(devices: int, shapes: Iterable[Shape]) -> bool:
    """Whether a call is sharded at all. A sharding rule cannot hold a symbolic size."""
    return devices > 1 and not any(map(jax.export.is_symbolic_dim, itertools.chain(*shapes)))


def custom_call(
    target: str,
    operands: Sequence[jax.Array],
    results: Sequence[Result],
    attributes: Mapping[str, Attribute],
    *,
    split_rank: int,
    devices: int,
) -> Sequence[jax.Array]:
    """Calls an FFI target, which then sees one shard of the first `split_rank` axes.

    Every operand and result needs at least one more axis, or JAX before 0.12 replicates it.
    """
    splits = can_split(devices, [x.shape for x in operands] + [x.shape for x in results])
    return _call_p.bind(
        *operands,
        target=target,
        results=tuple(results),
        attributes=tuple(attributes.items()),
        split_rank=split_rank if splits else 0,
    )


class ShardGrid:
    """Lets an elementwise kernel be split along every axis and still know where its shard lies.

    src/elementwise/shard.h describes the scheme. On one device the grid is a single cell.
    """

    def __init__(self, shape: Shape, batch_rank: int, devices: int) -> None:
        self._shape, self._batch_rank, self._devices = shape, batch_rank, devices
        self._splits = can_split(devices, [shape]) and len(shape) > 0
        self._cells = tuple(min(size, devices) if self._splits else 1 for size in shape)
        # What an array with one value for each example needs, to give every shard a copy.
        self.example_shape = shape[:batch_rank] + self._cells[batch_rank:]

    def stretch(self, operand: jax.Array) -> jax.Array:
        """Prepares an operand that has the array's rank, and may have size 1 on any axis."""
        sizes = zip(operand.shape, self._cells, strict=True)
        return jnp.broadcast_to(operand, [cells if n == 1 else n for n, cells in sizes])[..., None]

    def per_example(self, operand: jax.Array) -> jax.Array:
        """Prepares an operand that has a scalar or a vector for each example."""
        length = operand.shape[-1] if operand.ndim > self._batch_rank else 1
        ones = (1,) * (len(self._shape) - self._batch_rank)
        spaced = operand.reshape(*self._shape[: self._batch_rank], *ones, length)
        return jnp.broadcast_to(spaced, (*self.example_shape, length))

    def call(
        self,
        target: str,
        operands: Sequence[jax.Array],
        results: Sequence[Result],
        attributes: Mapping[str, Attribute],
    ) -> Sequence[jax.Array]:
        """Every operand and result has the array's axes and one more."""
        attributes = {**attributes, "batch_rank": self._batch_rank}
        if self._splits:
            cells = (*self._cells, 1)
            axes = [jax.lax.broadcasted_iota(jnp.uint32, cells, i) for i in range(len(cells))]
            operands = [*operands, jnp.stack(axes, axis=-1)]
            attributes["whole_shape"] = (*self._shape, 1)
        rank = len(self._shape)
        return custom_call(
            target, operands, results, attributes, split_rank=rank, devices=self._devices
        )


def _sharding_rule(operands: Sequence[Any], results: Sequence[Any], split_rank: int) -> str:
    """Ties the leading axes of all the arrays together, and leaves every other axis alone."""
    names = itertools.chain("ijklmnopqrstuvwxyz", (f"z_{n}" for n in itertools.count(1)))
    sizes: dict[str, int] = {}

    def new_factors(shape: Shape) -> list[str]:
        factors = {next(names): size for size in shape}
        sizes.update(factors)
        return list(factors)

    leading = zip(*(aval.shape[:split_rank] for aval in (*operands, *results)), strict=True)
    shared = new_factors(tuple(map(max, leading)))

    def describe(avals: Sequence[Any]) -> str:
        axes = (shared + new_factors(aval.shape[split_rank:]) for aval in avals)
        return ", ".join(f"[{', '.join(factors)}]" for factors in axes)

    mapping = f"({describe(operands)})->({describe(results)})"
    listed = ", ".join(f"{name}={size}" for name, size in sizes.items())
    return f"#sdy.op_sharding_rule<{mapping} {{{listed}}}, custom>"


def _lower(
    ctx: mlir.LoweringRuleContext,
    *operands: Any,
    target: str,
    results: Sequence[Result],
    attributes: Sequence[tuple[str, Attribute]],
    split_rank: int,
) -> Any:
    frontend: dict[str, ir.Attribute] = {"num_batch_dims": ir.StringAttr.get(str(split_rank))}
    extra: dict[str, Any] = {"mhlo.frontend_attributes": ir.DictAttr.get(frontend)}
    if split_rank:
        rule = _sharding_rule(ctx.avals_in, ctx.avals_out, split_rank)
        extra["sdy.sharding_rule"] = ir.Attribute.parse(rule)
    typed = {
        name: np.float64(value) if isinstance(value, float) else np.array(value, np.int64)[()]
        for name, value in attributes
    }
    return jax.ffi.ffi_lowering(target, extra_attributes=extra)(ctx, *operands, **typed)


# Only ever traced while another primitive is being lowered, so it needs no other rules.
_call_p = Primitive("miops_custom_call")
_call_p.multiple_results = True
_call_p.def_abstract_eval(lambda first, *_, results, **__: result_avals(first, results))
mlir.register_lowering(_call_p, _lower)
