"""JAX's debugging tools treat the ops as they do its own."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import normal
from jax.experimental import checkify
from op_table import OPS, X, assert_trees_close

import jax_miops

SPOILED_CALLS = {
    "soft margin": lambda x: jax_miops.soft_margin_loss(x, -1),
    "cat": lambda x: jax_miops.cat([x, x]),
    "dropout": lambda x: jax_miops.dropout(np.uint32([1, 2]), x, 0.5),
    "ctc": lambda x: jax_miops.ctc_loss(-x, [1]),
}


@pytest.mark.parametrize("jit", [lambda f: f, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(("flag", "bad"), [(jax.debug_nans, np.nan), (jax.debug_infs, np.inf)])
@pytest.mark.parametrize("name", SPOILED_CALLS)
def test_a_nan_or_infinite_result_raises(name, flag, bad, jit):
    x = jnp.full((4, 4), bad, jnp.float32)
    with flag(True), pytest.raises(FloatingPointError, match=str(bad)):
        jit(SPOILED_CALLS[name])(x)


@pytest.mark.parametrize("name", OPS)
def test_valid_input_passes_every_check(name):
    step = functools.partial(OPS[name].with_gradient, jax_miops)
    with jax.debug_nans(True), jax.debug_infs(True):
        expected = step(*OPS[name].arguments)
    checked = checkify.checkify(step, checkify.all_checks)
    error, actual = jax.jit(checked)(*OPS[name].arguments)
    assert error.get() is None
    assert_trees_close(actual, expected)


@pytest.mark.parity
def test_what_ctc_saves_has_no_unwritten_floats():
    """The emulator fills results with NaN first. Elsewhere the gaps hold whatever was there."""
    logits, labels = normal(0, (2, 30, 5)), np.ones((2, 10), np.int32)
    with jax.debug_nans(True), jax.debug_infs(True):
        _, pull_back = jax.vjp(lambda x: jax_miops.ctc_loss(x, labels, [30, 9], [4, 4]), logits)
        assert np.isfinite(pull_back(jnp.ones(2))[0]).all()
    floats = [x for x in jax.tree.leaves(pull_back) if jnp.issubdtype(x.dtype, jnp.floating)]
    assert [x.shape for x in floats] == [logits.shape]


@pytest.mark.parametrize("ops", [jax_miops, jax_miops.reference], ids=["op", "reference"])
def test_greedy_decoding_indexes_nothing_out_of_range(ops):
    error, decoded = checkify.checkify(ops.ctc_greedy_decode, checkify.index_checks)(np.eye(3))
    assert error.get() is None
    assert decoded.labels.tolist() == [1, 2, -1]


@pytest.mark.parametrize("jit", [lambda f: f, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("generator", ["philox", "threefry", "xorwow"])
def test_one_key_in_two_dropouts_is_caught(generator, jit):
    def twice(key):
        mask = jax_miops.dropout_mask(key, (3,), 0.5, generator=generator)
        return mask, jax_miops.dropout(key, X, 0.5, generator=generator)

    with jax.debug_key_reuse(True), pytest.raises(jax.errors.KeyReuseError):
        jit(twice)(jax.random.key(0))


@pytest.mark.parametrize("jit", [lambda f: f, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
@pytest.mark.parametrize("generator", ["philox", "threefry"])
def test_the_backward_pass_is_no_reuse_of_the_key(generator, impl, jit):
    def gradient(key):
        return jax.grad(lambda x: jax_miops.dropout(key, x, 0.5, generator=generator).sum())(X)

    expected = gradient(jax.random.key(0, impl=impl))
    with jax.debug_key_reuse(True):
        np.testing.assert_array_equal(jit(gradient)(jax.random.key(0, impl=impl)), expected)
