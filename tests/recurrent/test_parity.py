"""The kernels against the float64 reference."""

import functools

import jax
import numpy as np
import pytest
from harness import (
    CPU_MODULE,
    IS_STAND_IN,
    Forced,
    assert_same_bits,
    in_float64,
    on_kernels,
    targets_in,
)

import jax_miops
from recurrent.layers import assert_within, draw, ragged, step_of

pytestmark = [pytest.mark.parity, pytest.mark.waves]
HAS_GPU = jax.default_backend() != "cpu"


def check(cell, kind, width, rows=3, steps=5, directions=1, reverse=False):
    """`kind` is a dtype, or "highest" for float32 at that precision."""
    dtype, precision = ("float32", kind) if kind == "highest" else (kind, None)
    arguments = draw(cell, width, rows, steps, directions, dtype), ragged(rows, steps)
    step = step_of(cell, reverse=reverse, precision=precision)
    actual = on_kernels(step, *arguments)
    assert {each.dtype.name for each in jax.tree.leaves(actual)} == {dtype}
    assert_within(actual, in_float64(step, *arguments), kind)


@pytest.mark.boundary
@pytest.mark.parametrize(
    ("cell", "kind", "width", "options"),
    [
        ("lstm", "highest", 1, {"steps": 19, "reverse": True}),
        ("gru", "float16", 33, {"steps": 11, "directions": 2}),
        ("lstm", "bfloat16", 65, {"directions": 2}),
        ("gru", "highest", 97, {"rows": 11, "reverse": True}),
        # On the emulator's small chip these take several tiles, and then several launches.
        ("lstm", "float32", 100, {"rows": 35, "steps": 3}),
    ],
)
def test_results_and_gradients(cell, kind, width, options):
    check(cell, kind, width, **options)


@pytest.mark.skipif(not IS_STAND_IN and not HAS_GPU, reason="the CPU has one kernel for all widths")
def test_a_tile_of_more_than_eight_rows():
    check("gru", "bfloat16", 641, rows=10, steps=2)


@pytest.mark.skipif(not CPU_MODULE.architectures, reason="needs the emulator")
@pytest.mark.parametrize("kind", ["bfloat16", "float32"])
def test_a_chip_with_room_for_weights_in_shared_memory(kind, request):
    CPU_MODULE.limit_shared_memory(163 << 10)  # An A100's.
    request.addfinalizer(lambda: CPU_MODULE.limit_shared_memory(64 << 10))
    before = CPU_MODULE.kernel_runs()
    check("lstm", kind, 700, rows=9, steps=2)
    after = CPU_MODULE.kernel_runs()
    ran = [runs > before[name] for name, runs in after.items() if "Product, 1024, 32" in name]
    # Both passes. Only the emulator of 32 lanes has matrix cores.
    assert ran == ([True, True] if "gfx1100" in CPU_MODULE.architectures else [])


@pytest.mark.skipif(not HAS_GPU, reason="too slow without a GPU")
@pytest.mark.parametrize("kind", ["highest", "float32", "bfloat16"])
@pytest.mark.parametrize(
    ("cell", "width", "rows"),
    [("gru", 64, 300), ("lstm", 256, 700), ("gru", 300, 70), ("lstm", 640, 33), ("lstm", 1024, 70)],
)
def test_layers_that_fill_a_gpu(cell, kind, width, rows):
    check(cell, kind, width, rows, steps=9, directions=2)


def test_inference_saves_nothing_and_gives_the_same_bits():
    cell = "lstm"
    arrays, lengths = draw(cell, 70), ragged(3, 5)

    def infer(ops, arrays):
        layer = getattr(ops, cell)
        return layer(arrays.x, *arrays.weights, initial_carry=arrays.carry, lengths=lengths)

    expected, _ = on_kernels(step_of(cell), arrays, lengths)
    jax.tree.map(assert_same_bits, on_kernels(infer, arrays), expected)
    saved = f"3x5x1x{70 * 6}x"
    for function, saves in [(infer, False), (step_of(cell), True)]:
        text = jax.jit(functools.partial(function, Forced("kernel"))).lower(arrays).as_text()
        assert (saved in text) == saves


@pytest.mark.parametrize(("weight", "cotangent"), [(1e-12, 1e-20), (1e12, 1e12)])
def test_float32_keeps_its_bits_at_any_scale(weight, cotangent):
    """float16 could hold neither h, nor the weights, nor the gradients."""
    arrays = draw("gru", 70, steps=2)
    input_kernel, recurrent_kernel, *biases = arrays.weights
    # A large h would stop the gates, and so would a large weight unless h is small.
    small = np.float32(1e-12)
    kernels = input_kernel * small, recurrent_kernel * np.float32(weight)
    arrays = arrays._replace(
        weights=(*kernels, *(bias * small for bias in biases)),
        carry=arrays.carry * small,
        cotangents=jax.tree.map(lambda each: each * np.float32(cotangent), arrays.cotangents),
    )
    arguments = arrays, np.int32([1, 1, 1] if weight > 1 else [2, 2, 1])
    step = step_of("gru")
    actual, expected = on_kernels(step, *arguments), in_float64(step, *arguments)
    assert_within(actual, expected, "float32")


@pytest.mark.parametrize(("cell", "width"), [("gru", 5), ("lstm", 70)])
def test_nan_and_inf_stay_in_their_rows_and_padding_has_no_effect(cell, width):
    arrays, lengths = draw(cell, width, rows=6), np.int32([5, 5, 3, 5, 0, 5])
    step = step_of(cell, reverse=True)
    clean = on_kernels(step, arrays, lengths)
    x, dy = arrays.x.copy(), arrays.cotangents[1].copy()
    x[2, 3:] = x[4] = dy[2, 3:] = dy[4] = np.nan

    def run(lengths):
        return on_kernels(
            step, arrays._replace(x=x, cotangents=(arrays.cotangents[0], dy)), lengths
        )

    jax.tree.map(np.testing.assert_array_equal, run(lengths), clean)
    assert not clean[0][1][2, 3:].any()

    x[1, 2, 0], dy[3, 0] = np.nan, np.inf
    (carry, y), (dx, _, d_carry) = run(np.int32([*lengths[:5], 6]))
    assert np.isnan(y[1, :3]).all()
    assert not np.isfinite(dx[3]).any()
    assert np.isnan(y[5]).all()  # Its length is out of range.
    of_rows = jax.tree.leaves((clean[0], clean[1][0], clean[1][2]))
    for actual, expected in zip(jax.tree.leaves((carry, y, dx, d_carry)), of_rows, strict=True):
        np.testing.assert_array_equal(actual[::2], expected[::2])


def test_an_export_takes_no_rows_or_no_steps():
    arrays = draw("gru", 70)

    def step(x, h):  # A symbol is at least 1, but one less than it may be 0.
        def layer(x):
            return jax_miops.gru(x, *arrays.weights, initial_carry=h[1:], implementation="kernel")

        results, pull_back = jax.vjp(layer, x[1:, 1:])
        return *pull_back(results), results

    specs = jax.export.symbolic_args_specs((arrays.x, arrays.carry), ("b, t, _", "b, _"))
    exported = jax.export.export(jax.jit(step), disabled_checks=jax_miops.export_checks())(*specs)
    assert len(set(targets_in(exported.mlir_module()))) == 2
    _, (h, y) = exported.call(arrays.x[:, :1], arrays.carry)
    assert y.shape == (2, 0, 70)
    assert_same_bits(h, arrays.carry[1:])
    assert exported.call(arrays.x[:1], arrays.carry[:1])[0].shape == (0, 4, 6)
