import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_same_bits, normal, on_kernels, targets_in, with_gradient

import jax_miops

pytestmark = pytest.mark.parity


def check(shapes, axis, dtype):
    parts = [normal(i, shape, dtype) for i, shape in enumerate(shapes)]
    expected = np.concatenate(parts, axis)
    # The gradient for this cotangent is the parts again.
    joined, split = on_kernels(with_gradient(lambda ops, xs: ops.cat(xs, axis)), expected, parts)
    assert_same_bits(joined, expected)
    jax.tree.map(assert_same_bits, split, parts)


def test_every_float_dtype(dtype):
    check([(300, 3), (300, 1), (300, 0), (300, 45)], -1, dtype)


@pytest.mark.parametrize(
    "dtype",
    ["bool", "int8", "uint16", "int32", "int64", "complex64", "complex128", "float8_e4m3fn"],
)
def test_other_dtypes(x64, dtype):
    parts = [
        normal(i, (70, width), scale=9).round().clip(0).astype(dtype)
        for i, width in enumerate([3, 250, 1])
    ]
    assert_same_bits(on_kernels(lambda ops, xs: ops.cat(xs, 1), parts), np.concatenate(parts, 1))


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16, jnp.float8_e5m2])
@pytest.mark.parametrize(
    ("rows", "widths"),
    [
        (1, [1]),
        (1, [20000, 20000]),
        (1, [7935, 7937, 1, 16001]),
        (3, [16384, 16]),
        (2, [9001, 3, 8999]),
        (5000, [3, 1, 4]),
        (20001, [1, 1]),
        (20001, [1, 2]),
        (1001, [4, 2]),
        (1001, [1, 3]),
        (1001, [3, 1]),
        (1001, [2, 2, 2]),
        (1001, [1] * 4),
        (1001, [1] * 8),
        (67, [16, 351]),
        (33, [32] * 20),
        (35, [16, 48, 32] * 11),
    ],
)
@pytest.mark.boundary
def test_widths_around_packs_and_tiles(rows, widths, dtype):
    check([(rows, width) for width in widths], 1, dtype)


@pytest.mark.parametrize(("rows", "unit"), [(1, 37), (40, 1), (9, 8)])
@pytest.mark.boundary
def test_more_parts_than_one_launch_takes(rows, unit):
    check([(rows, unit * (1 + i % 3)) for i in range(460)], 1, jnp.bfloat16)


@pytest.mark.parametrize("seed", range(12))
def test_random_shapes(seed):
    rng = np.random.default_rng(seed)
    shape = list(rng.choice([1, 2, 5, 12], rng.integers(1, 6)))
    axis = int(rng.integers(-len(shape), len(shape)))
    sizes = [1, *rng.integers(0, 30, rng.integers(0, 9))]
    shapes = [[n if i == axis % len(shape) else m for i, m in enumerate(shape)] for n in sizes]
    check(shapes, axis, [np.float32, np.float16][seed % 2])


@pytest.mark.parametrize(
    ("arrays", "axis"),
    [
        ([np.ones(2, np.int8), np.ones(3, np.float16), np.ones(1, bool)], 0),
        ([np.ones(0, np.float32), np.ones(2, np.int32)], 0),
        ([np.ones((0, 2)), np.ones((0, 3))], 1),
        ([np.ones((2, 0)), np.ones((2, 0))], 1),
        ([np.ones((2, 2)), np.zeros(3)], None),
        (np.arange(12).reshape(2, 3, 2), 1),
    ],
)
def test_value_and_dtype_are_those_of_jnp(arrays, axis):
    assert_same_bits(jax_miops.cat(arrays, axis), jnp.concatenate(arrays, axis))


def test_dtypes_smaller_than_a_byte_go_to_jnp():
    parts = [jnp.array([1, -2], jnp.int4), jnp.array([3], jnp.int4)]
    assert not targets_in(jax.jit(jax_miops.cat).lower(parts).as_text())
    assert jax_miops.cat(parts).tolist() == [1, -2, 3]
