"""The kinds of array that people pass."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_same_bits
from op_table import KEY, OPS, X, assert_trees_close

import jax_miops

both = pytest.mark.parametrize("ops", [jax_miops, jax_miops.reference], ids=["op", "reference"])


@pytest.mark.parametrize("op", OPS.values(), ids=OPS)
def test_the_other_byte_order_after_the_native_one(op):
    expected = op.call(jax_miops, *op.arguments)
    arrays = [np.asarray(each) for each in op.arguments]
    swapped = [array.astype(array.dtype.newbyteorder()) for array in arrays]
    jax.tree.map(assert_same_bits, op.call(jax_miops, *swapped), expected)


@both
@pytest.mark.parametrize(
    "call",
    [
        lambda ops, x: ops.cat([x, x]),
        lambda ops, x: ops.dropout(KEY, x, 0.5),
        lambda ops, x: ops.dropout(KEY, x, 0.5, fuse=True),
        lambda ops, x: ops.masked_dropout(x, True, 0.5),
        lambda ops, x: ops.soft_margin_loss(x, 1, reduction="none"),
    ],
)
def test_a_weak_type_stays_weak(ops, call):
    weak, strong = jnp.full(4, 1.5), jnp.full(4, 1.5, jnp.float32)
    assert call(ops, weak).weak_type
    assert not call(ops, strong).weak_type
    assert_same_bits(call(ops, weak), call(ops, strong))


class NeedsGradient:
    """Refuses NumPy as a PyTorch tensor that requires grad does."""

    def __array__(self, *arguments, **options):
        raise RuntimeError("Use tensor.detach().numpy() instead.")


@both
def test_a_tensor_that_numpy_cannot_read_is_named(ops):
    with pytest.raises(TypeError, match=r"logits is a NeedsGradient.*detach"):
        ops.ctc_loss(NeedsGradient(), [1])
    with pytest.raises(TypeError, match=r"arrays\[1\] is a NeedsGradient.*detach"):
        ops.cat([X, NeedsGradient()])


def test_flax_streams_as_the_key_say_how_to_draw_one(nnx):
    with pytest.raises(TypeError, match=r"key must.*Rngs.*rngs\.dropout\(\)"):
        jax_miops.dropout(nnx.Rngs(0), X, 0.5)


def test_dropout_outlives_jaxs_upgrade_flags(monkeypatch):
    expected = jax.random.bernoulli(jax.random.key(0), 0.5, (64,))
    values = {name: value for name, value in jax.config.values.items() if "threefry" not in name}
    monkeypatch.setattr(type(jax.config), "values", values)
    mask = jax_miops.dropout_mask(jax.random.key(0), (64,), 0.5, generator="threefry")
    assert_same_bits(mask, expected)


@pytest.mark.boundary
@pytest.mark.parametrize("op", OPS.values(), ids=OPS)
def test_a_symbolic_size_may_be_zero_when_the_program_runs(op):
    def step(ops, *arguments):
        # A symbol is at least 1, so this drops a row.
        rows = len(op.batched) + 1
        return op.with_gradient(ops, *(x[1:] for x in arguments[:rows]), *arguments[rows:])

    (rows,) = jax.export.symbolic_shape("rows")
    specs = [jax.ShapeDtypeStruct((rows, *x.shape[1:]), x.dtype) for x in (X, *op.batched)]
    export = jax.export.export(
        jax.jit(lambda *arguments: step(jax_miops, *arguments)),
        disabled_checks=jax_miops.export_checks(),
    )
    arguments = (*(x[:1] for x in (X, *op.batched)), *op.shared)
    expected = jax.jit(step, static_argnums=0)(jax_miops.reference, *arguments)
    assert_trees_close(export(*specs, *op.shared).call(*arguments), expected)


@both
@pytest.mark.parametrize("generator", ["philox", "threefry"])
@pytest.mark.parametrize("kind", [jnp.bfloat16, jnp.float16, jnp.float32, jnp.float8_e4m3fn])
def test_a_rate_of_any_float_type(ops, generator, kind):
    def drop(rate):
        mask = ops.dropout_mask(KEY, (64,), rate, generator=generator)
        x = np.ones(64, np.float32)
        return ops.dropout(KEY, x, rate, generator=generator), ops.masked_dropout(x, mask, rate)

    rate = kind(0.3)
    expected = jax.jit(drop)(rate)[0]
    assert np.unique(expected).tolist() == pytest.approx([0, 1 / (1 - float(rate))])
    for given in (rate, np.asarray(rate), np.asarray(rate)[()]):
        for actual in drop(given):
            assert_same_bits(actual, expected)
