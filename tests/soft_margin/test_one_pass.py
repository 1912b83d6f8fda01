"""Under `jit` and `value_and_grad`, one kernel computes both results."""

import functools
import re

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


def passes_of(function, *arguments):
    """What each kernel in the compiled program computes."""
    lines = jax.jit(function).lower(*arguments).compile().as_text().splitlines()
    return [
        "loss" if target == "miops_soft_margin" else "both" if " = (" in line else "gradient"
        for line in lines
        for target in targets_in(line)
    ]


def check(function, *arguments):
    assert passes_of(functools.partial(function, jax_miops), *arguments) == ["both"]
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
    ("transform", "passes"),
    [
        pytest.param(jax.grad, ["gradient"], id="grad"),
        pytest.param(lambda f: lambda x: jax.value_and_grad(f)(x)[0], ["loss"], id="value"),
        pytest.param(lambda f: jax.value_and_grad(lambda x: 3 * f(x)), ["both"], id="scaled"),
        pytest.param(lambda f: lambda x: jax.vjp(f, x)[1](np.float32(2)), ["gradient"], id="two"),
    ],
)
def test_a_result_that_is_not_used_is_not_computed(transform, passes):
    ours = transform(lambda x: soft_margin_loss(x, Y))
    expected = transform(lambda x: jax_miops.reference.soft_margin_loss(x, Y))(X)
    jax.tree.map(functools.partial(assert_close, ulps=16), jax.jit(ours)(X), expected)
    assert passes_of(ours, X) == passes


def scanned(x, y):
    return jax.lax.scan(lambda total, row: (total + soft_margin_loss(*row), None), 0.0, (x, y))[0]


WRAPPED = {
    "plain": soft_margin_loss,
    "jit": jax.jit(soft_margin_loss),
    "scan": scanned,
    "vmap": lambda x, y: jax.vmap(soft_margin_loss)(x, y).sum(),
}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", WRAPPED)
def test_one_pass_whatever_lies_around_the_loss(name, dtype):
    def scaled(x, y, scale):
        return scale * WRAPPED[name](x, y)

    x, y = X.astype(dtype), Y.astype(dtype)
    for loss, arguments in [(WRAPPED[name], (x, y)), (scaled, (x, y, 3.0))]:
        assert passes_of(jax.value_and_grad(loss), *arguments) == ["both"]
        assert passes_of(jax.grad(loss), *arguments) == ["gradient"]
        gradient = jax.jit(jax.value_and_grad(loss))(*arguments)[1]
        assert_close(gradient, jax.jit(jax.grad(loss))(*arguments))


@pytest.mark.parametrize("kind", [jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit])
@pytest.mark.parametrize("by_hand", [False, True])
def test_one_pass_on_a_mesh(kind, by_hand):
    def of_shard(x, y):
        return jax.lax.pmean(soft_margin_loss(x, y), "a")

    with jax.set_mesh(jax.make_mesh((8,), ("a",), (kind,), devices=jax.devices("cpu"))):
        mapped = jax.shard_map(of_shard, in_specs=jax.P("a"), out_specs=jax.P())
        loss, arrays = mapped if by_hand else soft_margin_loss, jax.device_put((X, Y), jax.P("a"))
        assert passes_of(jax.value_and_grad(loss), *arrays) == ["both"]
        assert passes_of(jax.grad(loss), *arrays) == ["gradient"]


@pytest.mark.parametrize(
    "step",
    [
        jax.value_and_grad(WRAPPED["jit"]),
        jax.grad(lambda x, y: y[0, 0] * WRAPPED["jit"](x, y)),
    ],
    ids=["a cotangent of 1", "an unused loss"],
)
def test_xla_adds_no_pass_of_its_own(step):
    text = jax.jit(step).lower(X, Y).compile().as_text()
    assert not re.search(r"f32\[8,33(,1)?\]\S* (multiply|select|copy)\(", text)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_loss_scaling_rescues_a_gradient_that_float16_cannot_hold(dtype):
    step = jax.jit(jax.value_and_grad(lambda x: 2.0**24 * WRAPPED["jit"](x, 1.0)))
    x = np.full(2**16, 8, dtype)
    assert_close(step(x)[1], np.full(x.shape, -256 / (1 + np.exp(8))))


def test_a_masked_gradient_is_zero_for_any_cotangent():
    def scaled(x, scale):
        return scale * soft_margin_loss(x, 1.0, where=np.array([True, False]))

    gradient = jax.jit(jax.value_and_grad(scaled))(np.zeros(2, np.float32), np.inf)[1]
    assert gradient.tolist() == [-np.inf, 0]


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
