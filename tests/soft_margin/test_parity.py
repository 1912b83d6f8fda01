import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_close, in_float64, normal, on_kernels, with_gradient

import jax_miops

pytestmark = [pytest.mark.parity, pytest.mark.waves]

REDUCTIONS = ["none", "sum", "mean"]


def loss(reduction):
    """The loss and the gradient from a kernel each. test_one_pass.py has them together."""

    def value(ops, x, y):
        return ops.soft_margin_loss(x, y, reduction=reduction)

    def apart(ops, cotangent, x, y):
        return value(ops, x, y), with_gradient(value)(ops, cotangent, x, y)[1]

    apart.has_gradient = True
    return apart


def signs(seed, shape, dtype):
    return np.random.default_rng(seed).choice([-1, 1], shape).astype(dtype)


def check(x, y, reduction, ulps=4):
    cotangent = normal(9, x.shape if reduction == "none" else (), x.dtype)
    value, gradient = on_kernels(loss(reduction), cotangent, x, y)
    is_half = x.dtype.itemsize == 2
    assert value.dtype == (np.float32 if is_half and reduction != "none" else x.dtype)
    assert gradient.dtype == x.dtype
    expected = in_float64(loss(reduction), cotangent, x, y)
    jax.tree.map(lambda a, b: assert_close(a, b, ulps), (value, gradient), expected)


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_every_dtype(dtype, reduction):
    shape = (3, 7001)
    check(normal(0, shape, dtype, scale=8), signs(1, shape, dtype), reduction)


@pytest.mark.parametrize("reduction", ["none", "sum"])
@pytest.mark.parametrize("size", [1, 3, 63, 65, 1023, 4095, 4096, 4097, 32769])
@pytest.mark.boundary
def test_sizes_around_waves_and_tiles(size, reduction):
    check(normal(0, size, scale=5), signs(1, size, np.float32), reduction)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("half", [jnp.bfloat16, jnp.float16])
def test_labels_are_not_rounded_to_a_half_type(half, reduction):
    check(normal(0, 9000, half, scale=3), normal(1, 9000), reduction, ulps=16)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.boundary
def test_random_broadcasts(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.choice([1, 2, 3, 8, 13], rng.integers(0, 7)))
    y_shape = tuple(n if rng.random() < 0.5 else 1 for n in shape)[rng.integers(0, 2) :]
    dtype = [np.float32, jnp.bfloat16][seed % 2]
    check(normal(0, shape, dtype), signs(1, y_shape, np.int32), REDUCTIONS[seed % 3])


@pytest.mark.parametrize("y_shape", [(), (3, 1), (8200,)])
def test_broadcasts_over_rows_longer_than_a_tile(y_shape):
    check(normal(0, (3, 8200)), signs(1, y_shape, np.float32), "mean")


@pytest.mark.parametrize("reduction", ["none", "mean"])
@pytest.mark.parametrize("width", [8, 12, 1001, 1024])
def test_a_label_for_each_row(dtype, width, reduction):
    rows = 20000 // width
    check(normal(0, (rows, width), dtype), signs(1, (rows, 1), dtype), reduction)


@pytest.mark.parametrize("shape", [(70, 1), (5, 33), (3, 9001)])
@pytest.mark.parametrize("y_axis", [0, None])
def test_each_example_of_a_vmap_has_its_own_sum(shape, y_axis):
    def per_example(ops, x, y):
        return jax.vmap(ops.soft_margin_loss, (0, y_axis))(x, y)

    y = signs(1, shape if y_axis == 0 else shape[1:], np.float32)
    arguments = (with_gradient(per_example), normal(2, shape[0]), normal(0, shape), y)
    jax.tree.map(assert_close, on_kernels(*arguments), in_float64(*arguments))


def test_extreme_margins():
    x = np.float32([100, 20, 3, np.inf, np.inf, np.nan, 3e38])
    value, gradient = on_kernels(loss("none"), 1, x, np.float32([-1, 1, 0, 1, -1, 1, -1]))
    assert_close(value, [100, 2.0611536e-9, np.nan, 0, np.inf, np.nan, 3e38], ulps=2)
    assert_close(gradient, [1, -2.0611536e-9, np.nan, 0, 1, np.nan, 1], ulps=2)


def test_a_float16_sum_does_not_overflow():
    total = on_kernels(
        lambda ops, x: ops.soft_margin_loss(x, 1, reduction="sum"), np.zeros(10**6, np.float16)
    )
    assert_close(total, 693147.2, ulps=2)


def test_loss_scaling_applies_before_rounding():
    x, y = np.full(2**16, 8, np.float16), np.float16(1)
    _, gradient = on_kernels(loss("mean"), np.float32(2**24), x, y)
    assert_close(gradient, np.full(x.shape, -256 / (1 + np.exp(8))))


def test_the_gradient_of_broadcast_labels(dtype):
    def gradients(ops, x, y):
        return jax.grad(lambda *xy: ops.soft_margin_loss(*xy, reduction="sum"), (0, 1))(x, y)

    x, y = normal(0, (5, 9), dtype), normal(1, (5, 1), dtype)
    for actual, expected in zip(
        on_kernels(gradients, x, y, implementation="auto"), in_float64(gradients, x, y), strict=True
    ):
        assert actual.dtype == dtype
        assert_close(actual, expected, ulps=64)


def test_the_gradient_of_the_labels_is_not_traced_unless_asked_for():
    jaxpr = jax.make_jaxpr(jax.grad(jax_miops.soft_margin_loss))(jnp.ones(3), jnp.ones(3))
    assert "miops_soft_margin_bwd" in str(jaxpr)
    assert " mul " not in str(jaxpr)


@pytest.mark.parametrize(
    ("reduction", "expected"), [("none", np.zeros((0, 3))), ("sum", 0.0), ("mean", np.nan)]
)
def test_empty(reduction, expected):
    value, gradient = loss(reduction)(jax_miops, 1, np.zeros((0, 3), np.float32), np.ones(3))
    assert_close(value, expected)
    assert gradient.shape == (0, 3)
