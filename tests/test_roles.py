"""Operands that `vmap` does not map, and tables that all rows share."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_close, normal, on_kernels, with_gradient
from op_table import KEY, assert_trees_close

import jax_miops

COPIES = 16
LABELS = np.random.default_rng(0).integers(1, 9, (COPIES, 3, 4), np.int32)

# Each takes a large unmapped array, and one row of LABELS.
UNMAPPED = {
    "ctc_loss": lambda ops, x, labels: ops.ctc_loss(x, labels),
    "ctc_align": lambda ops, x, labels: ops.ctc_align(x, labels).log_probs,
    "ctc_greedy_decode": lambda ops, x, labels: ops.ctc_greedy_decode(x, labels[:, 0]).labels,
    "soft_margin_loss": lambda ops, x, labels: ops.soft_margin_loss(
        x, labels[:, :1, None] - 4.5, reduction="none"
    ),
    "cat": lambda ops, x, labels: ops.cat(
        [x, jnp.broadcast_to(labels[:, :1, None], x[:, :1].shape)], 1
    ),
    "dropout": lambda ops, x, labels: ops.dropout(KEY + labels[0, 0].astype("uint32"), x, 0.5),
}


@pytest.mark.parametrize("name", UNMAPPED)
def test_an_unmapped_array_is_not_copied(name, one_device):
    def mapped(ops):
        return jax.jit(jax.vmap(lambda *arrays: UNMAPPED[name](ops, *arrays), (None, 0)))

    x = normal(0, (3, 20, 1000))
    compiled = mapped(jax_miops).lower(x, LABELS).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < COPIES * x.nbytes / 2
    assert_trees_close(compiled(x, LABELS), mapped(jax_miops.reference)(x, LABELS))


@pytest.mark.parity
@pytest.mark.boundary
@pytest.mark.parametrize("frames", [12, 140])
def test_rescoring_has_the_derivatives_of_separate_calls(frames):
    def derivatives(loss):
        def function(ops, x):
            value, gradient = with_gradient(loss)(ops, normal(1, (COPIES, 3)), x)
            return value, gradient, jax.jvp(lambda x: loss(ops, x), (x,), (jnp.cos(x),))[1]

        return on_kernels(function, normal(0, (3, frames, 9)))

    shared = derivatives(lambda ops, x: jax.vmap(ops.ctc_loss, (None, 0))(x, LABELS))
    copied = derivatives(lambda ops, x: ops.ctc_loss(jnp.stack([x] * COPIES), LABELS))
    jax.tree.map(lambda a, b: assert_close(a, b, atol=1e-5), shared, copied)


@pytest.mark.parametrize("name", UNMAPPED)
@pytest.mark.parametrize("kind", [jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit])
def test_an_unmapped_array_beside_a_sharded_one(name, kind):
    x = normal(0, (3, 10, 9))
    mapped = jax.jit(jax.vmap(lambda *arrays: UNMAPPED[name](jax_miops, *arrays), (None, 0)))
    with jax.set_mesh(jax.make_mesh((8,), ("a",), (kind,), devices=jax.devices("cpu"))):
        actual = mapped(x, jax.device_put(LABELS, jax.P("a")))
    assert_trees_close(actual, mapped(x, LABELS))
