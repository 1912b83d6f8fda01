"""Hand-written calls that once crashed, or that only one signature can refuse."""

import jax
import numpy as np
import pytest

from handlers import direct
from handlers.calls import Buffer, Call

pytestmark = pytest.mark.boundary


def floats(*shape):
    return Buffer(np.float32, shape)


def words(*shape):
    return Buffer(np.uint32, shape)


def call_of(target, operands, results, **attributes):
    typed = {name: np.int64(value) for name, value in attributes.items()}
    return Call(target, operands, results, typed)


def soft_margin(operands=None, results=None, **attributes):
    attributes = {"reduction": 0, "batch_rank": 0, "y_axes": [0]} | attributes
    operands, results = operands or [floats(4), floats(4)], results or [floats(4)]
    return call_of("miops_soft_margin", operands, results, **attributes)


def masked_sum(where, **attributes):
    attributes = {"reduction": 1, "where_axes": [0]} | attributes
    return soft_margin([floats(4), floats(4), where], [floats(1), floats(1)], **attributes)


def xorwow_mask(grid=None, **attributes):
    attributes = {
        "generator": 2,
        "uniform_bits": 23,
        "batch_rank": 0,
        "bits_per_byte": 1,
        "whole_shape": [4, 2],
    } | attributes
    operands = [words(1, 2), floats(1, 1), grid or words(1, 1, 2)]
    return call_of("miops_dropout_mask", operands, [Buffer(np.uint8, (4, 2))], **attributes)


def cat(parts, joined, axis=0):
    return call_of("miops_cat", parts, [joined], axis=axis)


FLAGS = Buffer(np.bool_, (4,))

REFUSALS = [
    (soft_margin([floats(4), floats(4, 0)]), r"1 \(y\) must have the rank of x.*float32\[4, 0\]"),
    (soft_margin([floats(4), floats(3)]), r"\(y\) must have size 4 on axis 0"),
    (
        soft_margin([floats(4, 2), floats(4, 0)], [floats(4, 2)]),
        r"\(y\) must have an element on each axis",
    ),
    (soft_margin(reduction=3), "reduction must be from 0 to 2, but is 3"),
    (soft_margin(reduction=-1), "reduction must be from 0 to 2, but is -1"),
    (soft_margin(reduction=2**32), "reduction must be from 0 to 2"),
    (soft_margin(batch_rank=1), "batch_rank must be from 0 to 0"),
    (soft_margin(y_axes=[1]), "y_axes must list axes of x"),
    (soft_margin(y_axes=0), "y_axes must be a list of int64"),
    (soft_margin(reduction=1, results=[floats(1), floats(0)]), r"\(scratch\) must have an element"),
    (masked_sum(FLAGS, reduction=2), "reduction cannot be the mean with a mask"),
    (masked_sum(FLAGS._replace(shape=(3,))), r"\(where\) must have size 4"),
    (xorwow_mask(whole_shape=[4, 0]), r"whole_shape must .* but is \[4, 0\]"),
    (xorwow_mask(whole_shape=[4, -2]), "whole_shape must"),
    (xorwow_mask(whole_shape=[2**40, 2**40]), r"whole_shape must .* at most 2\^60"),
    (xorwow_mask(whole_shape=[4, 2**40]), "more than 4,096 ways"),
    (xorwow_mask(words(1, 0, 2)), r"\(grid\) must have from 1"),
    (xorwow_mask(bits_per_byte=8), "bits_per_byte must be from 1 to 1"),
    (xorwow_mask(generator=3), "generator must be from 0 to 2"),
    (xorwow_mask(uniform_bits=32), "uniform_bits must be from 1 to 31"),
    (cat([floats(2), floats(3)], floats(4)), "as long on the joined axis as the parts"),
    (cat([floats(2, 2), floats(2, 3)], floats(4, 2)), r"operand 1 \(part\) must have the shape"),
    (cat([floats(2)], floats(2), axis=1), "axis must be from 0 to 0"),
]


@pytest.mark.parametrize(("call", "message"), REFUSALS, ids=[message for _, message in REFUSALS])
def test_refusal(call, message):
    with pytest.raises(direct.Refused, match=message):
        direct.run(call)


def test_the_calls_that_those_start_from_are_valid():
    np.testing.assert_allclose(direct.run(soft_margin())[0], [np.log(2)] * 4, rtol=1e-6)
    assert direct.run(masked_sum(FLAGS))[0] == [0]
    assert direct.run(xorwow_mask())[0].all()  # The rate is 0.


def test_a_refusal_reaches_the_caller_through_xla():
    call, message = REFUSALS[0]
    with pytest.raises(jax.errors.JaxRuntimeError, match=f"INVALID_ARGUMENT.*{message}"):
        call.compile()(call.operands)
