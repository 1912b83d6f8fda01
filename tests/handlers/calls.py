"""Calls of the FFI targets, and the valid ones that the op tables make."""

import functools
import math
from typing import NamedTuple
from unittest import mock

import jax
import numpy as np
from jax.interpreters import mlir
from op_table import OPS
from table_parts import LABELS, X

import jax_miops
from jax_miops._core import native


class Buffer(NamedTuple):
    """An operand or a result. It is not a NumPy array, since an empty one may have any sizes."""

    dtype: np.dtype
    shape: tuple
    values: np.ndarray = np.zeros(1)  # Flat, and repeated as often as the shape needs.

    @classmethod
    def of(cls, array):
        array = np.asarray(array)
        return cls(array.dtype, array.shape, array.ravel())

    @property
    def size(self):
        return math.prod(self.shape)

    def flat(self):
        with np.errstate(all="ignore"):
            return np.resize(self.values, self.size).astype(self.dtype)

    def __repr__(self):
        return f"{np.dtype(self.dtype)}{list(self.shape)}"


class Call(NamedTuple):
    target: str
    operands: tuple
    results: tuple
    attributes: dict  # Of NumPy scalars and vectors.

    def compile(self):
        """Returns a function of the operands, which XLA runs on its default device."""
        native.require_built(self.target)
        results = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in self.results]
        call = jax.jit(functools.partial(jax.ffi.ffi_call(self.target, results), **self.attributes))
        return lambda operands: jax.device_get(
            call(*(each.flat().reshape(each.shape) for each in operands))
        )


def record(function, *arguments):
    """Runs a function, and returns the calls that it makes, with the values of their operands."""
    calls, ffi_lowering = [], jax.ffi.ffi_lowering

    def recording_lowering(target, **options):
        def lower(ctx, *operands, **attributes):
            results = tuple(Buffer(each.dtype, each.shape) for each in ctx.avals_out)

            def note(*arrays):
                calls.append(Call(target, tuple(map(Buffer.of, arrays)), results, attributes))

            def before(*arrays):
                jax.debug.callback(note, *arrays)
                return []

            mlir.lower_fun(before)(ctx.replace(avals_out=[]), *operands)
            return ffi_lowering(target, **options)(ctx, *operands, **attributes)

        return lower

    with mock.patch.object(jax.ffi, "ffi_lowering", recording_lowering):
        jax.block_until_ready(jax.jit(function)(*arguments))
    return calls


def _in_both_modes(op, x, *rest):
    tangent = jax.jvp(lambda x: op.call(jax_miops, x, *rest), (x,), (x,))
    return op.with_gradient(jax_miops, x, *rest), tangent


def _every_op(inputs):
    return [_in_both_modes(op, *each) for op, each in zip(OPS.values(), inputs, strict=True)]


def _ctc_in_both_modes(logits, labels, time_major=False):
    def loss(logits):
        return jax_miops.ctc_loss(logits, labels, time_major=time_major).sum()

    return jax.grad(loss)(logits), jax.jvp(loss, (logits,), (logits,))


def _tdt_with_and_without_gradient(logits):
    def loss(logits):
        return jax_miops.transducer_loss(logits, [1, 2], durations=(0, 1, 2))

    return loss(logits), jax.grad(loss)(logits)


def _masked_one_pass(x):
    return jax.value_and_grad(jax_miops.soft_margin_loss)(x, 1, where=x > 0)


def _other_forms():
    """For each, the op in the tables that it belongs to, a function and its arguments."""
    # The tables' rows fit in shared memory, and these take the kernels for all others.
    rng = np.random.default_rng(0)
    long_rows = rng.standard_normal((1, 150, 5), np.float32), rng.integers(1, 5, (1, 70), np.int32)
    time_major = functools.partial(_ctc_in_both_modes, time_major=True)
    return [
        ("ctc", _ctc_in_both_modes, long_rows),
        ("ctc", time_major, (X, LABELS[: X.shape[1]])),
        ("ctc_align", jax_miops.ctc_align, long_rows),
        ("soft_margin", jax_miops.soft_margin_loss, (X, X)),
        ("soft_margin", jax.grad(jax_miops.soft_margin_loss), (X, X)),
        ("soft_margin", _masked_one_pass, (X,)),
        ("transducer", _tdt_with_and_without_gradient, (X[:, :3],)),
    ]


@functools.cache
def valid_calls(platform):
    """By target, with that platform's scratch sizes. Sharded calls have more operands."""
    inputs = [op.arguments for op in OPS.values()]
    with jax.default_device(jax.devices(platform)[0]):
        calls = record(_every_op, inputs)
        for name, function, arguments in _other_forms():
            calls += record(function, *arguments) if name in OPS else []
    on_both = jax.NamedSharding(jax.sharding.Mesh(jax.devices("cpu")[:2], "rows"), jax.P())
    calls += record(_every_op, jax.device_put(inputs, on_both))

    # XLA runs the calls in any order, and the seeded tests need a fixed one.
    calls.sort(key=lambda call: (repr(call), [each.values.tobytes() for each in call.operands]))
    by_target = {}
    for call in {repr(call): call for call in calls}.values():
        by_target.setdefault(call.target, []).append(call)
    return by_target
