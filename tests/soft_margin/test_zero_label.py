"""A label of 0 is neither class."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import in_float64, normal, on_kernels

import jax_miops

each_side = pytest.mark.parametrize(
    "ops", [jax_miops, jax_miops.reference], ids=["op", "reference"]
)
X = np.float32([[2, -1, 3]])


@each_side
@pytest.mark.parametrize("y", [0, -0.0, [1, 0, 1], np.uint8([1, 0, 1]), jnp.bfloat16([1, 0, 1])])
def test_a_zero_that_can_be_read_is_refused(ops, y):
    with pytest.raises(ValueError, match="y == 1"):
        ops.soft_margin_loss(X, y)
    with pytest.raises(ValueError, match="y == 1"):
        jax.jit(jax.grad(lambda x: ops.soft_margin_loss(x, y, where=np.True_)))(X)


@each_side
def test_both_cures_work(ops):
    y = np.int32([1, 0, 1])
    assert ops.soft_margin_loss(X, y == 1) == ops.soft_margin_loss(X, [1, -1, 1])
    expected = ops.soft_margin_loss(X[0, ::2], 1)
    np.testing.assert_allclose(ops.soft_margin_loss(X, y, where=y != 0), expected, rtol=1e-6)
    traced_mask = jax.jit(lambda where: ops.soft_margin_loss(X, y, where=where))
    np.testing.assert_allclose(traced_mask(y != 0), expected, rtol=1e-6)


@pytest.mark.parity
@pytest.mark.parametrize("run", [on_kernels, in_float64])
def test_under_jit_it_gives_nan_unless_it_is_masked(dtype, run):
    def results(ops, x, y, where):
        def loss(x, reduction):
            return ops.soft_margin_loss(x, y, reduction=reduction, where=where)

        gradient = jax.grad(lambda x: loss(x, "none").sum())(x)
        mean, in_one_pass = jax.value_and_grad(loss)(x, "mean")
        return (loss(x, "none"), gradient, in_one_pass), (loss(x, "sum"), mean)

    # A whole tile, and the rest.
    x, y, where = normal(0, 9001, dtype), np.ones(9001, dtype), np.arange(9001) != 7
    y[[5, 7, 9000]] = 0
    for_each_element, reduced = run(results, x, y, where)
    for values in for_each_element:
        assert np.flatnonzero(np.isnan(values)).tolist() == [5, 9000]
    assert np.isnan(reduced).all()
