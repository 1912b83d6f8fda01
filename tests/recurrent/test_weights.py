"""The weights, which all rows share, with a sharded batch. The common tests have the rest."""

import functools
import re

import jax
import numpy as np
import pytest
from op_table import OPS, assert_trees_close

import jax_miops

LSTM = OPS["lstm"]


@pytest.mark.parametrize("kind", [jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit])
@pytest.mark.parametrize("weights_spec", [jax.P(), jax.P("a")], ids=str)
def test_the_gradient_is_summed_over_rows_and_devices(kind, weights_spec):
    *batched, input_kernel, recurrent_kernel = LSTM.arguments
    of_row = jax.jit(functools.partial(LSTM.with_gradient, jax_miops.reference))
    rows = [
        of_row(*(each[[row]] for each in batched), input_kernel, recurrent_kernel)[-2:]
        for row in range(8)
    ]
    expected = tuple(np.sum(gradients, 0) for gradients in zip(*rows, strict=True))
    with jax.set_mesh(jax.make_mesh((8,), ("a",), (kind,), devices=jax.devices("cpu"))):
        arguments = jax.device_put(LSTM.arguments, (jax.P("a"),) * 3 + (weights_spec,) * 2)
        actual = jax.jit(functools.partial(LSTM.with_gradient, jax_miops))(*arguments)[-2:]
    assert_trees_close(actual, expected)


def test_the_recurrent_kernel_reaches_each_device_flat_and_whole():
    mesh = jax.sharding.Mesh(jax.devices("cpu"), "a")
    shardings = [jax.NamedSharding(mesh, spec) for spec in (jax.P("a"),) * 3 + (jax.P(),) * 2]
    call = jax.jit(functools.partial(LSTM.call, jax_miops), in_shardings=shardings)
    text = call.lower(*LSTM.arguments).compile().as_text()
    (operands,) = re.findall(r'"miops_recurrent", operand_layout_constraints=(.*?), api_v', text)
    # One row each of the projected inputs and the carry, and then the weights and the bias.
    expected = ["1,1,6,1,32", "1,1,1,2,8", str(LSTM.shared[-1].size), "32"]
    assert re.findall(r"f32\[([\d,]+)\]", operands) == expected
    assert "all-gather" not in text
