import hashlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_same_bits, normal, on_kernels, targets_in, vectors, with_gradient

import jax_miops
from jax_miops import reference
from jax_miops.ops.dropout.generators import philox4x32

pytestmark = pytest.mark.parity

GENERATORS = ["philox", "threefry", "xorwow"]
KEY = np.uint32([0x12345678, 0x9ABCDEF0])
every_generator = pytest.mark.parametrize("generator", GENERATORS)


def expected_dropout(x, mask, rate):
    real = np.float64 if x.dtype == np.float64 else np.float32
    return np.where(mask, x.astype(real) * (real(1) / (real(1) - real(rate))), 0).astype(x.dtype)


def run(fuse, function, *arguments):
    """With `fuse` a kernel draws the mask, and XLA applies it."""
    return on_kernels(function, *arguments, implementation="auto" if fuse else "kernel")


def check(shape, dtype=np.float32, rate=0.3, generator="philox", broadcast_dims=(), fuse=False):
    def dropout(ops, x, key):
        return ops.dropout(
            key, x, rate, broadcast_dims=broadcast_dims, generator=generator, fuse=fuse
        )

    x, cotangent = normal(0, shape, dtype), normal(1, shape, dtype)
    function = with_gradient(dropout)
    function.has_gradient = not fuse
    value, gradient = run(fuse, function, cotangent, x, KEY)
    mask_shape = [1 if {i, i - len(shape)} & {*broadcast_dims} else n for i, n in enumerate(shape)]
    mask = reference.dropout_mask(KEY, mask_shape, rate, generator=generator)
    assert_same_bits(value, expected_dropout(x, mask, rate))
    assert_same_bits(gradient, expected_dropout(cotangent, mask, rate))


def kernel_mask(key, shape, rate, generator="philox"):
    return on_kernels(lambda ops, key: ops.dropout_mask(key, shape, rate, generator=generator), key)


@every_generator
@pytest.mark.parametrize("fuse", [False, True])
def test_every_dtype(dtype, generator, fuse):
    check((3, 6016), dtype, generator=generator, fuse=fuse)


@pytest.mark.parametrize("size", [1, 3, 63, 65, 4095, 4096, 4097, 8193, 32769])
@pytest.mark.boundary
def test_sizes_around_waves_and_tiles(size):
    check((size,))


@every_generator
@pytest.mark.parametrize("shape", [(), (5,), (7, 11), (16, 3), (70001, 1)])
@pytest.mark.boundary
def test_bits_of_odd_shapes_on_one_device(one_device, generator, shape):
    check(shape, generator=generator, fuse=True)


@pytest.mark.parametrize("seed", range(12))
def test_random_shapes_and_broadcasts(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(map(int, rng.choice([1, 2, 3, 8, 13], rng.integers(0, 6))))
    dims = tuple(i - len(shape) * (seed % 2) for i in range(len(shape)) if rng.random() < 0.4)
    check(shape, np.float32, rng.random(), GENERATORS[seed % 3], dims, fuse=seed % 4 > 1)


@every_generator
@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize("shape", [(9,), (5, 7), (3, 4099)])
def test_each_example_of_a_vmap_has_its_own_key_and_rate(generator, fuse, shape):
    def per_example(ops, keys, x, rates):
        return jax.vmap(lambda *a: ops.dropout(*a, generator=generator, fuse=fuse))(keys, x, rates)

    keys, x = jax.random.split(jax.random.key(0), shape[0]), normal(0, shape)
    rates = np.linspace(0.1, 0.9, shape[0], dtype=np.float32)
    for key, row, rate, actual in zip(
        keys, x, rates, run(fuse, per_example, keys, x, rates), strict=True
    ):
        assert_same_bits(actual, reference.dropout(key, row, rate, generator=generator))


@pytest.mark.parametrize(
    ("generator", "shape", "dtype"),
    [
        ("xorwow", (37, 50), np.float32),  # The CPU draws for 16 examples at once.
        ("philox", (4, 20001), jnp.bfloat16),  # Whole tiles start at each word of a counter.
        ("philox", (4, 20001), np.float32),
    ],
)
@pytest.mark.boundary
def test_a_vmap_over_many_rows_or_long_odd_ones(generator, shape, dtype):
    def per_example(ops, keys, x):
        return jax.vmap(lambda key, row: ops.dropout(key, row, 0.3, generator=generator))(keys, x)

    keys, x = jax.random.split(jax.random.key(0), shape[0]), normal(0, shape, dtype)
    expected = jax.jit(per_example, static_argnums=0)(reference, keys, x)
    assert_same_bits(on_kernels(per_example, keys, x), expected)


@pytest.mark.boundary
@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize(
    ("generator", "width"), [("philox", 3), ("philox", 48), ("philox", 49), ("threefry", 5)]
)
def test_a_vmap_over_short_rows_that_fill_several_tasks(generator, width, fuse):
    def per_example(ops, *arrays):
        return jax.vmap(lambda *a: ops.dropout(*a, generator=generator, fuse=fuse))(*arrays)

    rows = 35000 // width
    keys, rates = jax.random.split(jax.random.key(0), rows), np.linspace(0, 0.9, rows, dtype="f")
    arrays = keys, normal(0, (rows, width)), rates
    expected = jax.jit(per_example, static_argnums=0)(reference, *arrays)
    assert_same_bits(run(fuse, per_example, *arrays), expected)


@pytest.mark.parametrize(
    ("generator", "start", "digest"),
    [
        ("philox", "01101111011011110100111110101001", "bbb24d2e16f998a9"),
        ("xorwow", "01101011111111011100000011111111", "b7aaf7d4970ec98c"),
    ],
)
def test_masks_never_change(generator, start, digest):
    mask = kernel_mask(KEY, (100, 1000), 0.3, generator)
    assert "".join(str(int(keep)) for keep in mask[0, :32]) == start
    assert hashlib.sha256(mask.tobytes()).hexdigest()[:16] == digest


def test_the_philox_threshold_is_exact():
    # The first word for a zero key and counter is 0x6627e8d5, in Random123's known answers.
    edge, key = np.float32(0x6627E8 / 2**24), np.uint32([0, 0])
    assert kernel_mask(key, (), edge)
    assert not kernel_mask(key, (), np.nextafter(edge, np.float32(1)))


def test_the_philox_counter_carries_into_its_high_word():
    # No test can hold 2^34 elements, so the kernel is told that it has one shard of them.
    size = 24
    shard = 2**34 // size
    call = jax.ffi.ffi_call("miops_dropout", jax.ShapeDtypeStruct((size, 1), np.float32))
    operands = (np.ones((size, 1), np.float32), KEY[None], np.float32([[0.5]]), np.float32([[2]]))
    attributes = {"generator": 0, "uniform_bits": 24, "batch_rank": 0, "whole_shape": (2**35, 1)}
    grid = np.uint32([[[shard, 0]]])
    result = call(*operands, grid, **{name: np.int64(n) for name, n in attributes.items()})
    high, low = np.uint32(divmod(shard * size // 4 + np.arange(size // 4), 2**32))
    assert set(high) == {0, 1}
    words = np.stack(philox4x32((low, high, 0 * low, 0 * low), KEY), axis=-1)
    np.testing.assert_array_equal(result.ravel(), 2 * (words.ravel() >= 2**31))


def test_xorwow_gives_the_masks_of_miopen():
    for case in vectors("xorwow")["masks"]:
        key = np.uint32([case["seed"] >> 32, case["seed"] & 0xFFFFFFFF])
        mask = kernel_mask(key, case["shape"], case["rate"], "xorwow")
        assert hashlib.sha256(mask.tobytes()).hexdigest() == case["sha256"]


@pytest.mark.parametrize("use_x64", [False, True])
@pytest.mark.parametrize("legacy", [True, False])
@pytest.mark.parametrize("rate", [0.1, np.float32(0.7)])
def test_threefry_is_bernoulli(use_x64, legacy, rate, request):
    flag = "jax_legacy_random_uniform"
    if flag in jax.config.values:
        request.addfinalizer(lambda old=jax.config.values[flag]: jax.config.update(flag, old))
        jax.config.update(flag, legacy)
    elif not legacy:
        pytest.skip("this JAX has one uniform")
    with jax.enable_x64(use_x64):
        key = jax.random.key(5)
        # A probability just above a draw tells the widths of the uniform apart.
        edges = jax.random.uniform(key, (30000,), jnp.result_type(rate))
        for rate_here in [rate, *(type(rate)(1 - edge) for edge in edges[:2].tolist())]:
            expected = jax.random.bernoulli(key, 1 - rate_here, (30000,))
            assert_same_bits(kernel_mask(key, (30000,), rate_here, "threefry"), expected)


@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize(("impl", "partitionable"), [("rbg", True), ("threefry2x32", False)])
def test_threefry_follows_other_keys_and_settings(impl, partitionable, fuse):
    with jax.threefry_partitionable(partitionable):
        key = jax.random.key(3, impl=impl)
        kept = jax_miops.dropout(key, jnp.ones((9, 11)), 0.4, generator="threefry", fuse=fuse) > 0
        assert_same_bits(kept, jax.random.bernoulli(key, 0.6, (9, 11)))


def test_kinds_of_key():
    expected = kernel_mask(np.uint32([0, 7]), (99,), 0.5)
    assert_same_bits(kernel_mask(jax.random.key(7), (99,), 0.5), expected)
    assert_same_bits(kernel_mask(jax.random.PRNGKey(7), (99,), 0.5), expected)
    wide = jax.random.key(7, impl="rbg")
    words = jax.random.bits(wide, (2,), "uint32")
    assert_same_bits(kernel_mask(wide, (99,), 0.5), kernel_mask(words, (99,), 0.5))


@every_generator
def test_masks_look_independent(generator):
    size, rate = 2**17, 0.3
    a, b, c = (
        (kernel_mask(np.uint32(key), (size,), rate, generator) - 0.7) / np.sqrt(0.7 * rate)
        for key in ([0, 1], [0, 2], [1, 1])
    )
    neighbours = [a * np.roll(a, distance) for distance in (1, 2, 4, 32, 16384)]
    for standardised in [a, a * b, a * c, *neighbours]:
        assert abs(standardised.mean()) < 4 / np.sqrt(size)


@every_generator
@pytest.mark.parametrize("fuse", [False, True])
def test_edge_rates(generator, fuse):
    function = with_gradient(
        lambda ops, x, rate: ops.dropout(KEY, x, rate, generator=generator, fuse=fuse)
    )
    traced = jax.jit(lambda x, rate: function(jax_miops, 1, x, rate))
    x = np.float32([np.nan, np.inf, -2, 3] * 8)
    for rate, expected in [(0, (x, np.ones_like(x))), (1, (np.zeros_like(x),) * 2)]:
        jax.tree.map(np.testing.assert_array_equal, function(jax_miops, 1, x, rate), expected)
        jax.tree.map(np.testing.assert_array_equal, traced(x, float(rate)), expected)
    for rate in (-0.1, 1.1, np.nan):
        assert np.isnan(traced(np.ones_like(x), rate)).all()


def test_a_dropped_nan_is_zero():
    result = on_kernels(lambda ops, x: ops.dropout(KEY, x, 0.5), np.full(9000, np.nan, np.float32))
    assert_same_bits(result != 0, reference.dropout_mask(KEY, (9000,), 0.5))


def test_a_traced_rate_gives_the_scale_of_a_concrete_one():
    rates = np.float32([0, 0.5, 2**-24, 1 - 2**-24, *np.random.default_rng(0).random(9999)])
    scales = jax.jit(jax.vmap(lambda rate: jax_miops.masked_dropout(1.0, True, rate)))(rates)
    assert_same_bits(scales, 1 / (1 - rates))


def test_no_gradient_flows_to_the_rate():
    assert jax.grad(lambda rate: jax_miops.dropout(KEY, jnp.ones(9), rate).sum())(0.5) == 0


def test_masked_dropout_is_dropout_with_that_mask(dtype):
    x, mask = normal(0, (6, 50), dtype), jax_miops.dropout_mask(KEY, (50,), 0.3)
    expected = jax_miops.dropout(KEY, x, 0.3, broadcast_dims=[0])
    assert_same_bits(jax_miops.masked_dropout(x, mask, 0.3), expected)
    assert_same_bits(jax_miops.masked_dropout(x, mask.astype(np.uint8) * 2, 0.3), expected)


@every_generator
@pytest.mark.parametrize(("fuse", "mask_bytes"), [(False, 0), (True, 8 * 1024 // 8)])
def test_what_is_saved_for_the_backward_pass(generator, fuse, mask_bytes):
    def dropout(x):
        return jax_miops.dropout(KEY, x, 0.5, generator=generator, fuse=fuse)

    x = jnp.ones((8, 1024))
    saved = jax.tree.leaves(jax.vjp(dropout, x)[1])
    assert 0 <= sum(np.asarray(array).nbytes for array in saved) - mask_bytes <= 16
    assert targets_in(jax.jit(dropout).lower(x).as_text())


@every_generator
@pytest.mark.parametrize("fuse", [False, True])
def test_empty(generator, fuse):
    x = np.ones((3, 0))
    assert jax_miops.dropout(KEY, x, 0.5, generator=generator, fuse=fuse).shape == x.shape
    assert jax_miops.masked_dropout(x, x > 0, 0.5).shape == x.shape
    assert jax_miops.dropout_mask(KEY, (0, 8), 0.5, generator=generator).shape == (0, 8)
