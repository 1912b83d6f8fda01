"""Weights that all rows share. The common tests have the rest, through table.py."""

import functools
import re

import jax
import numpy as np
import pytest
from op_table import OPS, X, assert_trees_close

import jax_miops
from core import gated
from jax_miops._core.types import Result

GATED = OPS["gated"]
every_kind = pytest.mark.parametrize(
    "kind", [jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit]
)


@every_kind
@pytest.mark.parametrize("weights_spec", [jax.P(), jax.P("a")], ids=str)
def test_the_gradient_is_summed_over_rows_and_devices(kind, weights_spec):
    x, start, weights = GATED.arguments
    rows = [GATED.with_gradient(jax_miops.reference, x[[i]], start[[i]], weights) for i in range(8)]
    expected = np.sum([row[-1] for row in rows], 0)
    with jax.set_mesh(jax.make_mesh((8,), ("a",), (kind,), devices=jax.devices("cpu"))):
        arguments = jax.device_put(GATED.arguments, (jax.P("a"), jax.P("a"), weights_spec))
        actual = jax.jit(functools.partial(GATED.with_gradient, jax_miops))(*arguments)[-1]
    assert_trees_close(actual, expected)


class Reading(gated.Forward):
    """Hands its weights to the handler, which would refuse them if it ran."""

    target = "miops_cat"

    def call(self, target, x, start, weights):
        results = [Result(*each) for each in self.results(x, start, weights)]
        return target.call([x, start, weights], results, {}, split_rank=1)


def test_a_matrix_reaches_each_device_flat_and_whole():
    mesh = jax.sharding.Mesh(jax.devices("cpu"), "a")
    shardings = [jax.NamedSharding(mesh, spec) for spec in (jax.P("a"), jax.P("a"), jax.P())]
    call = jax.jit(lambda *operands: Reading()(*operands), in_shardings=shardings)
    text = call.lower(*GATED.arguments).compile().as_text()
    (operands,) = re.findall(r'"miops_cat", operand_layout_constraints=(.*?), api_version', text)
    assert re.findall(r"f32\[([\d,]+)\]", operands) == ["1,1,6,16", "1,1,4", str(X.shape[-1] * 4)]
    assert "all-gather" not in text
