"""The scans that stand in for the kernels, and when they do."""

import functools

import jax
import numpy as np
import pytest
from harness import Forced, in_float64, targets_in
from op_table import assert_trees_close

import jax_miops
from recurrent.layers import CELLS, assert_within, draw, ragged, step_of


@pytest.mark.parametrize("cell", CELLS)
def test_float64_runs_on_scans_that_match_the_reference(cell, x64):
    arguments = draw(cell, 3, directions=2, dtype=np.float64), ragged(3, 5)
    step = step_of(cell)
    expected = in_float64(step, *arguments)
    assert_trees_close(jax.jit(functools.partial(step, jax_miops))(*arguments), expected, 1e-12)
    (x, weights, carry, _), lengths = arguments
    inferred = getattr(jax_miops, cell)(x, *weights, initial_carry=carry, lengths=lengths)
    assert_trees_close(inferred, expected[0], 1e-12)


def test_the_scans_take_bfloat16():
    arguments = draw("gru", 1025, rows=2, steps=2, dtype="bfloat16"), np.int32([2, 1])
    step = step_of("gru")
    actual = jax.jit(functools.partial(step, jax_miops))(*arguments)
    assert_within(actual, in_float64(step, *arguments), "bfloat16")


def test_no_steps_and_several_batch_axes():
    _, weights, _, _ = draw("gru", 8, directions=2)
    h = np.ones((2, 4, 3, 8), np.float32)
    last, y = jax_miops.gru(np.ones((4, 3, 0, 6), np.float32), *weights, initial_carry=h)
    assert y.shape == (4, 3, 0, 16)
    np.testing.assert_array_equal(last, h)


def lowered(ops, platform, rows, width, dtype="float32", **options):
    shapes = [(rows, 2, 1), (1, 3 * width), (width, 3 * width)]
    specs = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
    traced = jax.jit(functools.partial(ops.gru, **options)).trace(*specs)
    return traced.lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.parametrize("platform", jax_miops.kernel_platforms())
def test_auto_leaves_to_xla_what_it_does_sooner(platform):
    for_kernel, for_xla = [(4, 512), (4, 513)] if platform == "cpu" else [(16, 1024), (129, 1024)]
    assert targets_in(lowered(jax_miops, platform, *for_kernel))
    assert not targets_in(lowered(jax_miops, platform, *for_xla))
    assert targets_in(lowered(Forced("kernel"), platform, *for_xla))


@pytest.mark.parametrize(
    ("width", "dtype", "reason"),
    [(1025, "float32", "at most 1024 units"), (8, "float64", "float64")],
)
def test_a_forced_kernel_says_why_it_cannot_run(width, dtype, reason, x64):
    with pytest.raises(ValueError, match=reason):
        lowered(Forced("kernel"), "cpu", 1, width, dtype)


@pytest.mark.parametrize(
    ("default", "precision", "exact"),
    [(None, None, 0), ("highest", None, 1), ("F32_F32_F32", None, 1), ("highest", "high", 0)],
)
def test_the_kernel_follows_jaxs_default_precision(default, precision, exact):
    with jax.default_matmul_precision(default):
        assert f"exact = {exact}" in lowered(jax_miops, "cpu", 1, 8, precision=precision)
