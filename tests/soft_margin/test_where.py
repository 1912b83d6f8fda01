"""Masks, and boolean labels."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_close, in_float64, normal, on_kernels, with_gradient

import jax_miops

pytestmark = pytest.mark.parity

REDUCTIONS = ["none", "sum", "mean"]


def loss(reduction):
    def function(ops, x, y, where):
        return ops.soft_margin_loss(x, y, reduction=reduction, where=where)

    def apart(ops, cotangent, *arrays):
        return function(ops, *arrays), with_gradient(function)(ops, cotangent, *arrays)[1]

    return apart


def expected_of(reduction, x, y, where):
    """The value and gradient, from NumPy."""
    x, y, where = np.broadcast_arrays(x.astype(float), np.asarray(y, float), where)
    margins = np.where(where, x, 0) * np.where(where, y, 0)
    weight = 1 / max(1, where.sum()) if reduction == "mean" else 1
    losses = weight * np.where(where, np.logaddexp(0, -margins), 0)
    gradient = weight * np.where(where, -y / (1 + np.exp(margins)), 0)
    return losses if reduction == "none" else losses.sum(), gradient


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_masked_elements_count_for_nothing_whatever_they_hold(dtype, reduction):
    x, y, where = (
        normal(0, (3, 1501), dtype),
        np.sign(normal(1, (3, 1501), dtype)),
        normal(2, 1501) > 0,
    )
    x[0, ~where], x[1, ~where], y[2, ~where] = np.nan, -np.inf, np.nan
    expected = expected_of(reduction, x, y, where)
    for run in (on_kernels, in_float64):
        actual = run(loss(reduction), 1, x, y, where)
        jax.tree.map(lambda a, b: assert_close(a, b, ulps=16), actual, expected)


@pytest.mark.waves
@pytest.mark.boundary
@pytest.mark.parametrize("seed", range(9))
def test_random_broadcasts_of_masks_and_boolean_labels(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.choice([1, 3, 8, 33], rng.integers(1, 4)))
    y, where = (rng.random([n if rng.random() < 0.6 else 1 for n in shape]) < 0.7 for _ in range(2))
    x, reduction = normal(0, shape), REDUCTIONS[seed % 3]
    actual = on_kernels(loss(reduction), 1, x, y, where)
    expected = expected_of(reduction, x, 2 * y - 1, where)
    jax.tree.map(lambda a, b: assert_close(a, b, ulps=8), actual, expected)


@pytest.mark.parametrize("ops", [jax_miops, jax_miops.reference], ids=["op", "reference"])
def test_the_mean_of_nothing_is_zero(ops):
    for x, where in [(np.float32([np.nan, 1]), False), (np.zeros(0, np.float32), True)]:
        value, gradient = loss("mean")(ops, 1, x, 1, where)
        assert value == 0
        assert (gradient == 0).all()


def test_the_other_derivatives_ignore_masked_elements():
    def masked(x, y):
        return jax_miops.soft_margin_loss(x, y, where=np.array([True, False]))

    x, y, ones = np.float32([0, np.nan]), np.float32([1, np.inf]), np.float32([1, np.nan])
    assert jax.grad(masked, 1)(x, y).tolist() == [0, 0]
    assert jax.jvp(lambda x: masked(x, y), (x,), (ones,))[1] == -0.5
    assert jax.hessian(masked)(x, y).tolist() == [[0.25, 0], [0, 0]]


def test_each_example_and_shard_has_the_right_count():
    x, where = normal(0, (8, 6, 16)), normal(1, (8, 1, 16)) > 0
    mean = jax.jit(lambda x, where: jax_miops.soft_margin_loss(x, 1, where=where))
    each = [
        expected_of("mean", *example[:1], 1, example[1])[0]
        for example in zip(x, where, strict=True)
    ]
    assert_close(jax.vmap(mean)(x, where), each)
    with jax.set_mesh(jax.make_mesh((4, 2), ("a", "b"), devices=jax.devices("cpu"))):
        sharded = mean(jax.device_put(jnp.asarray(x), jax.P("a", "b")), where)
    assert_close(sharded, expected_of("mean", x, 1, where)[0])
