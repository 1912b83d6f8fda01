"""Under `jit` and `value_and_grad`, one kernel computes both results."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_close, in_float64, normal, on_kernels, targets_in

import jax_miops
from jax_miops import soft_margin_loss

X, Y = normal(0, (8, 33)), np.sign(normal(1, (8, 33)))


def both(ops, x, y, where=None, reduction="mean"):
    return jax.value_and_grad(ops.soft_margin_loss)(x, y, where=where, reduction=reduction)


def kernels_of(function, *arguments):
    return targets_in(jax.jit(function).lower(*arguments).compile().as_text())


def check(function, *arguments):
    assert kernels_of(functools.partial(function, jax_miops), *arguments) == [
        "miops_soft_margin_bwd"
    ]
    actual, expected = on_kernels(function, *arguments), in_float64(function, *arguments)
    jax.tree.map(functools.partial(assert_close, ulps=8), actual, expected)


@pytest.mark.parity
@pytest.mark.waves
@pytest.mark.parametrize(("reduction", "masked"), [("mean", False), ("sum", True)])
def test_every_dtype(dtype, reduction, masked):
    x, y = normal(0, (3, 7001), dtype, scale=4), np.sign(normal(1, (3, 7001), dtype))
    where = normal(2, x.shape) > 0 if masked else None
    check(functools.partial(both, reduction=reduction), x, y, where)


@pytest.mark.parity
@pytest.mark.boundary
@pytest.mark.parametrize(
    ("shape", "y_shape", "where_shape"),
    [
        ((1,), (), (1,)),
        ((4500, 2), (4500, 1), (2,)),
        ((3001, 3), (3,), (3001, 1)),
        ((9, 1024), (1024,), (9, 1)),
        ((70, 50, 3), (70, 1, 3), (70, 50, 1)),
    ],
)
def test_broadcasts_over_narrow_and_wide_rows(shape, y_shape, where_shape):
    check(both, normal(0, shape), np.sign(normal(1, y_shape)), normal(2, where_shape) > -1)


@pytest.mark.parity
@pytest.mark.boundary
@pytest.mark.parametrize("shape", [(300, 1), (70, 5), (600, 63), (9, 101), (3, 9001)])
def test_each_example_of_a_vmap_has_its_own_count(shape):
    def of_each(ops, *arrays):
        return jax.vmap(functools.partial(both, ops))(*arrays)

    check(of_each, normal(0, shape), np.sign(normal(1, shape)), normal(2, shape) > -1)


def test_shards_add_up():
    mesh = jax.sharding.Mesh(np.reshape(jax.devices("cpu"), (4, 2)), ("a", "b"))
    shardings = jax.NamedSharding(mesh, jax.P("a", "b")), None, None

    def sharded(ops, *arrays):
        return jax.jit(functools.partial(both, ops), in_shardings=shardings)(*arrays)

    check(sharded, normal(0, (8, 6, 16)), np.sign(normal(1, (8, 1, 16))), normal(2, (6, 1)) > -1)


@pytest.mark.parametrize(
    ("transform", "kernels"),
    [
        pytest.param(jax.grad, ["_bwd"], id="grad"),
        pytest.param(lambda f: lambda x: jax.value_and_grad(f)(x)[0], [""], id="value"),
        pytest.param(lambda f: jax.value_and_grad(lambda x: 3 * f(x)), ["", "_bwd"], id="scaled"),
        pytest.param(lambda f: lambda x: jax.vjp(f, x)[1](np.float32(2)), ["_bwd"], id="two"),
    ],
)
def test_a_result_that_is_not_used_is_not_computed(transform, kernels):
    ours = transform(lambda x: soft_margin_loss(x, Y))
    expected = transform(lambda x: jax_miops.reference.soft_margin_loss(x, Y))(X)
    jax.tree.map(functools.partial(assert_close, ulps=16), jax.jit(ours)(X), expected)
    text = jax.jit(ours).lower(X).as_text()
    assert targets_in(text) == [f"miops_soft_margin{suffix}" for suffix in kernels]
    calls = [line for line in text.splitlines() if "@miops_soft_margin_bwd" in line]
    assert not any("-> (" in line for line in calls)  # It has one result, and no sums.


def test_its_results_can_be_differentiated_again():
    def gradients(ops):
        def total(x, y):
            value, gradient = both(ops, x, y)
            return value + jnp.vdot(gradient, X)

        return jax.jit(jax.grad(total, (0, 1)))(X, Y)

    expected = gradients(jax_miops.reference)
    jax.tree.map(functools.partial(assert_close, atol=1e-8), gradients(jax_miops), expected)


def test_linearize_gives_the_tangent():
    def tangent(ops):
        return jax.jit(lambda x: jax.linearize(lambda x: ops.soft_margin_loss(x, Y), x)[1](x))(X)

    assert_close(tangent(jax_miops), tangent(jax_miops.reference), ulps=16)


def test_the_mean_of_no_elements():
    value, gradient = jax.jit(functools.partial(both, jax_miops))(X[:0], 1)
    assert np.isnan(value)
    assert gradient.shape == (0, 33)
