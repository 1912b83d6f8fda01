"""An export cannot know that a symbolic size will be 0, so its kernels get empty arrays."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_close, normal, targets_in, with_gradient
from table_parts import KEY

import jax_miops

pytestmark = [pytest.mark.parity, pytest.mark.boundary]


def soft_margin(reduction):
    return lambda ops, x: ops.soft_margin_loss(x, jnp.sign(x[:, :1]), reduction=reduction)


def each_column(ops, x):
    return jax.vmap(lambda column: ops.soft_margin_loss(column, 1.0), in_axes=1)(x)


def each_row(ops, x):
    return jax.vmap(lambda row: ops.soft_margin_loss(row, 1.0))(x)


def dropout(**options):
    return lambda ops, x: ops.dropout(KEY, x, 0.5, **options)


FUNCTIONS = {
    "losses": soft_margin("none"),
    "sum": soft_margin("sum"),
    "mean": soft_margin("mean"),
    "empty examples": each_column,
    "no examples": each_row,
    "no rows to join": lambda ops, x: ops.cat([x, 2 * x], 1),
    "an empty part": lambda ops, x: ops.cat([x, jnp.ones((2, 3)), 2 * x]),
    "philox": dropout(),
    "xorwow": dropout(generator="xorwow"),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_export_gives_the_references_result_for_no_rows(name):
    def step(ops, x):
        # A symbol is at least 1, but one less than it may be 0.
        return with_gradient(FUNCTIONS[name])(ops, 1.0, x[1:])

    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 3"), np.float32)
    ours = jax.jit(lambda x: step(jax_miops, x))
    exported = jax.export.export(ours, disabled_checks=jax_miops.export_checks())(spec)
    assert targets_in(exported.mlir_module())
    x = normal(0, (1, 3))
    expected = jax.jit(lambda x: step(jax_miops.reference, x))(x)
    jax.tree.map(assert_close, exported.call(x), expected)
