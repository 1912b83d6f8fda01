"""Emits a custom call that XLA can split along its leading axes."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from types import ModuleType
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.interpreters import mlir
from jax.sharding import PartitionSpec

from jax_miops._core import native
from jax_miops._core.batches import Role, full_shape
from jax_miops._core.types import Result, Shape, Shaped

Attributes = Mapping[str, int | float | Shape]


class Layouts(NamedTuple):
    """The arrays that are not row major, by position. Each lists its axes from the outermost in."""

    operands: tuple[tuple[int, Shape], ...] = ()
    results: tuple[tuple[int, Shape], ...] = ()


ROW_MAJOR = Layouts()


class Target(NamedTuple):
    """An FFI target, in the program that is being lowered."""

    name: str
    roles: Sequence[Role]  # Of its first operands. Any others are batched.
    module: ModuleType  # The platform's kernels, which know their own scratch sizes.
    devices: int  # How many the program is split over.
    # A call may leave a hint here for the program's later calls. No result may depend on one.
    notes: set[object]

    @property
    def is_gpu(self) -> bool:
        return self.module is not native.modules["cpu"]

    def can_split(self, shapes: Iterable[Shape]) -> bool:
        """Whether a call is sharded at all. A sharding rule cannot hold a symbolic size."""
        sizes = itertools.chain(*shapes)
        return self.devices > 1 and not any(map(jax.export.is_symbolic_dim, sizes))

    def most_shards(self, shape: Shape) -> Shape:
        """How many ways each axis might be split. Only the compiler knows how many it is."""
        return tuple(min(size, self.devices) for size in shape)

    def call(
        self,
        operands: Sequence[jax.Array],
        results: Sequence[Result],
        attributes: Attributes,
        split_rank: int,
        layouts: Layouts = ROW_MAJOR,
    ) -> list[jax.Array]:
        """Calls the handler, which then sees one shard of the first `split_rank` axes.

        Every operand and result needs at least one more axis, or JAX before 0.12 replicates it.
        """
        roles = [*self.roles, *[Role.BATCHED] * len(operands)][: len(operands)]
        operands = [
            operand.reshape(-1) if role is Role.SHARED else operand
            for operand, role in zip(operands, roles, strict=True)
        ]
        if not self.can_split([x.shape for x in operands] + [x.shape for x in results]):
            split_rank = 0
        if split_rank == 1 and Role.SHARED in roles:
            return self._call_with_second_batch_axis(operands, roles, results, attributes)
        batch_shape = full_shape((x for x in operands if x.ndim > split_rank), split_rank)
        operands = [
            self._stretch(operand, batch_shape) if role is Role.BROADCAST else operand
            for operand, role in zip(operands, roles, strict=True)
        ]
        return _call_p.bind(
            *operands,
            target=self.name,
            results=tuple(results),
            attributes=tuple(attributes.items()),
            split_rank=split_rank,
            layouts=layouts,
        )

    def _stretch(self, operand: jax.Array, batch_shape: Shape) -> jax.Array:
        """XLA splits an axis of size 1 like any other, so each shard needs a copy of its own."""
        sizes = list(operand.shape)
        for axis, shards in enumerate(self.most_shards(batch_shape)):
            if sizes[axis] == 1:
                sizes[axis] = shards
        return jnp.broadcast_to(operand, sizes)

    def _call_with_second_batch_axis(
        self,
        operands: Sequence[jax.Array],
        roles: Sequence[Role],
        results: Sequence[Result],
        attributes: Attributes,
    ) -> list[jax.Array]:
        """XLA splits every operand that has `split_rank` axes, so a flat table needs two."""
        operands = [
            operand if role is Role.SHARED else operand[:, None]
            for operand, role in zip(operands, roles, strict=True)
        ]
        results = [Result((shape[0], 1, *shape[1:]), dtype) for shape, dtype in results]
        return [result[:, 0] for result in self.call(operands, results, attributes, 2)]


def result_avals(like: ShapedArray, results: Iterable[Result]) -> list[ShapedArray]:
    """Types for the results that vary over the same manual mesh axes as `like`."""
    sharding = like.sharding.update(spec=PartitionSpec())
    return [
        like.update(shape=shape, dtype=np.dtype(dtype), weak_type=False, sharding=sharding)
        for shape, dtype in results
    ]


def _sharding_rule(
    operands: Sequence[Shaped], results: Sequence[Shaped], split_rank: int
) -> ir.Attribute:
    """Ties the leading axes of the arrays together, and leaves every other axis alone."""
    names = itertools.chain("ijklmnopqrstuvwxyz", (f"z_{n}" for n in itertools.count(1)))
    sizes: dict[str, int] = {}

    def new_factors(shape: Shape) -> list[str]:
        factors = {next(names): size for size in shape}
        sizes.update(factors)
        return list(factors)

    batch_shapes = [x.shape[:split_rank] for x in (*operands, *results) if len(x.shape) > 1]
    batch_factors = new_factors(tuple(map(max, zip(*batch_shapes, strict=True))))

    def factors_of(shape: Shape) -> list[str]:
        if len(shape) == 1:  # A shared table.
            return new_factors(shape)
        return batch_factors + new_factors(shape[split_rank:])

    def describe(arrays: Sequence[Shaped]) -> str:
        return ", ".join(f"[{', '.join(factors_of(array.shape))}]" for array in arrays)

    mapping = f"({describe(operands)})->({describe(results)})"
    listed = ", ".join(f"{name}={size}" for name, size in sizes.items())
    return ir.Attribute.parse(f"#sdy.op_sharding_rule<{mapping} {{{listed}}}, custom>")


def _lower(
    ctx: mlir.LoweringRuleContext,
    *operands: ir.Value,
    target: str,
    results: Sequence[Result],
    attributes: Sequence[tuple[str, int | float | Shape]],
    split_rank: int,
    layouts: Layouts,
) -> Sequence[ir.Value | Sequence[ir.Value]]:
    frontend: dict[str, ir.Attribute] = {"num_batch_dims": ir.StringAttr.get(str(split_rank))}
    extra: dict[str, ir.Attribute] = {"mhlo.frontend_attributes": ir.DictAttr.get(frontend)}
    if split_rank:
        inputs, outputs = cast(tuple[Sequence[Shaped], ...], (ctx.avals_in, ctx.avals_out))
        extra["sdy.sharding_rule"] = _sharding_rule(inputs, outputs, split_rank)
    typed = {
        name: np.float64(value) if isinstance(value, float) else np.array(value, np.int64)[()]
        for name, value in attributes
    }
    lower = jax.ffi.ffi_lowering(
        target,
        operand_layouts=_innermost_first(layouts.operands, len(operands)),
        result_layouts=_innermost_first(layouts.results, len(results)),
        extra_attributes=extra,
    )
    return lower(ctx, *operands, **typed)


def _innermost_first(layouts: Iterable[tuple[int, Shape]], count: int) -> list[Shape | None]:
    by_position = {position: axes[::-1] for position, axes in layouts}
    return [by_position.get(position) for position in range(count)]


# Only ever traced while another primitive is being lowered, so it needs no other rules.
_call_p = Primitive("miops_custom_call")
_call_p.multiple_results = True
_call_p.def_abstract_eval(lambda first, *_, results, **__: result_avals(first, results))
mlir.register_lowering(_call_p, _lower)
