"""`jvp` and its relatives, through every op."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from ctc.cases import random_batch
from harness import assert_close, in_float64, normal, on_kernels, targets_in
from op_table import KEY, OPS, X, assert_trees_close
from table_parts import total

import jax_miops

DIRECTION = normal(7, X.shape)
every_op = pytest.mark.parametrize("op", OPS.values(), ids=OPS)


def of_x(op, ops):
    return lambda x: op.call(ops, x, *op.arguments[1:])


def directions_of(inputs):
    return [normal(7 + i, each.shape) for i, each in enumerate(inputs)]


def in_every_mode(op, ops, inputs, directions):
    call, _ = op.of_moving(ops, op.arguments)

    def along(function):
        return lambda inputs: jax.jvp(function, (inputs,), (directions,))

    def consistency_loss(inputs):
        value, tangent = along(lambda inputs: call([*map(jnp.tanh, inputs)]))(inputs)
        return total(jax.tree.map(jnp.add, value, tangent))

    def in_a_plane(point):
        return call(jax.tree.map(lambda x, d: x + point[0] * d + point[1] * x, inputs, directions))

    return {
        "jvp": along(call)(inputs),
        "linearize": jax.linearize(call, inputs)[1](directions),
        "jacfwd": jax.jacfwd(in_a_plane)(jnp.zeros(2)),
        "grad of jvp": jax.grad(consistency_loss)(inputs),
        "jvp of jvp": along(along(call))(inputs),
    }


@every_op
@pytest.mark.slow
@pytest.mark.every_jax
def test_every_mode_agrees_with_the_reference(op):
    _, inputs = op.of_moving(jax_miops, op.arguments)
    actual, expected = (
        jax.jit(functools.partial(in_every_mode, op, ops))(inputs, directions_of(inputs))
        for ops in (jax_miops, jax_miops.reference)
    )
    assert np.abs(flat(expected["linearize"])).max() > 0.01
    assert_trees_close(actual, expected, 1e-4)


def flat(tree):
    return np.concatenate([np.ravel(each) for each in jax.tree.leaves(tree)])


@pytest.mark.parity
@every_op
def test_a_tangent_runs_on_a_kernel_and_is_the_gradient_times_the_direction(op):
    call, inputs = op.of_moving(jax_miops, op.arguments)
    (value, push), directions = jax.linearize(call, inputs), directions_of(inputs)
    compiled = jax.jit(lambda push, directions: push(directions)).lower(push, directions).compile()
    assert set(targets_in(compiled.as_text())) == op.tangent_targets
    tangent, gradients = compiled(push, directions), op.with_gradient(jax_miops, *op.arguments)[1:]
    expected = flat(gradients) @ flat(directions)
    assert_trees_close(np.cos(flat(value)) @ flat(tangent), expected, 1e-4)


@pytest.mark.parametrize("name", ["soft_margin_mean", "cat", "dropout", "ctc", "lstm"])
def test_tangents_under_scan_checkpoint_vmap_and_a_mesh(name):
    op = OPS[name]

    def tangent(ops, xs):
        def scanned(xs):
            return jax.lax.map(jax.checkpoint(jax.vmap(of_x(op, ops))), xs[None])

        return jax.jvp(scanned, (xs,), (jnp.cos(xs),))[1]

    xs = np.stack([X, DIRECTION])
    expected = jax.jit(functools.partial(tangent, jax_miops.reference))(xs)
    mesh = jax.make_mesh(
        (2,), ("a",), (jax.sharding.AxisType.Explicit,), devices=jax.devices("cpu")
    )
    with jax.set_mesh(mesh):
        actual = jax.jit(functools.partial(tangent, jax_miops))(jax.device_put(xs, jax.P("a")))
    assert_trees_close(actual, expected)


@pytest.mark.parametrize("name", ["soft_margin_mean", "ctc"])
def test_the_value_under_grad_of_jvp_still_gets_the_gradient_kernel(name):
    def value(x):
        return jax.jvp(of_x(OPS[name], jax_miops), (x,), (DIRECTION,))[0].sum()

    text = jax.jit(jax.value_and_grad(value)).lower(X).as_text()
    assert set(targets_in(text)) >= OPS[name].targets
    assert "stablehlo.while" not in text


@pytest.mark.slow
def test_ctcs_tangent_at_six_thousand_frames():
    def tangent(ops, direction, logits, *targets):
        return jax.jvp(lambda x: ops.ctc_loss(x, *targets), (logits,), (direction,))[1]

    batch = random_batch(1, 6000, 32, 500)
    arguments = (tangent, normal(1, batch[0].shape), *batch)
    # A gradient with independent errors of 2e-5 on each frame would be out by this much.
    assert_close(on_kernels(*arguments), in_float64(*arguments), atol=2e-5 * 6000**0.5)


def test_the_tangent_of_soft_margins_labels():
    def tangents(ops):
        inputs, directions = (X, X[0]), (DIRECTION, DIRECTION[0])
        return jax.jvp(ops.soft_margin_loss, inputs, directions)

    assert_trees_close(tangents(jax_miops), tangents(jax_miops.reference))


def test_cat_with_parts_that_do_not_move():
    _, tangent = jax.jvp(lambda x: jax_miops.cat([X, x], 1), (X,), (DIRECTION,))
    np.testing.assert_array_equal(tangent, np.concatenate([0 * X, DIRECTION], 1))


def test_grad_saves_only_what_the_backward_kernel_reads():
    def saved_bytes(function):
        return sum(array.nbytes for array in jax.tree.leaves(jax.vjp(function, X)[1]))

    assert saved_bytes(lambda x: jax_miops.cat([x, x])) == 0
    assert saved_bytes(lambda x: jax_miops.dropout(KEY, x, 0.5)) <= 16
    losses = functools.partial(jax_miops.soft_margin_loss, y=1.0, reduction="none")
    assert saved_bytes(losses) <= X.nbytes + 4
