"""Blocks that wait for each other must never hang, and never give a wrong number."""

import functools
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import CPU_MODULE, Forced, assert_same_bits, in_float64, targets_in

from recurrent.layers import assert_within, draw, ragged, step_of

STEP = step_of("lstm")
in_emulator = pytest.mark.skipif(not CPU_MODULE.architectures, reason="needs the emulator")
on_gpu = pytest.mark.skipif(jax.default_backend() == "cpu", reason="needs a GPU")


def compiled_for(function, *arguments):
    compiled = jax.jit(functools.partial(function, Forced("kernel"))).lower(*arguments).compile()
    assert len(set(targets_in(compiled.as_text()))) == 2
    return compiled


@pytest.fixture
def emulate():
    """Runs two teams of three blocks on a chip of a given size, in an order that a seed picks."""
    arguments = draw("lstm", 70, steps=6, directions=2), ragged(3, 6)
    compiled = compiled_for(STEP, *arguments)

    def run(multiprocessors, busy=0, seed=0):
        CPU_MODULE.schedule(multiprocessors, busy, seed)
        return jax.device_get(compiled(*arguments))

    yield run, in_float64(STEP, *arguments)
    CPU_MODULE.schedule(6, 0, 0)


@in_emulator
@pytest.mark.parity
@pytest.mark.waves
def test_every_order_and_size_of_chip_gives_the_same_bits(emulate):
    run, expected = emulate
    first = run(6)
    assert_within(first, expected, "float32")
    # Too small for a team, big enough for one, and then half filled by other work.
    for chip in [(2,), (3, 0, 1), (6, 0, 2), (6, 0, 3), (6, 2, 4), (12, 9, 5)]:
        jax.tree.map(assert_same_bits, run(*chip), first)


@in_emulator
@pytest.mark.parity
def test_a_wait_that_runs_out_gives_nan(emulate):
    run, _ = emulate
    right, starved = run(6), run(6, busy=4)
    assert np.isnan(starved[0][1][0]).any()
    assert np.isnan(starved[1][0][0]).any()
    for actual, expected in zip(*map(jax.tree.leaves, (starved, right)), strict=True):
        assert (np.isnan(actual) | (actual == expected)).all()


@on_gpu
@pytest.mark.parametrize("width", [200, 1024])
def test_several_threads_and_layers_at_once(width):
    """In a CUDA graph, calls that do not depend on each other may run side by side."""
    arguments = jax.device_put((draw("lstm", width, 20, 50, 2, "bfloat16"), ragged(20, 50)))
    expected = jax.device_get(compiled_for(STEP, *arguments)(*arguments))
    three = compiled_for(lambda ops, *sets: [STEP(ops, *each) for each in sets], *[arguments] * 3)
    with ThreadPoolExecutor(4) as pool:
        for results in pool.map(lambda _: jax.device_get(three(*[arguments] * 3)), range(8)):
            for (carry, y), (_, _, d_carry) in results:
                jax.tree.map(assert_same_bits, ((carry, y), d_carry), (expected[0], expected[1][2]))


@on_gpu
@pytest.mark.parametrize("width", [200, 1024])
def test_beside_other_work_on_a_second_stream(width):
    torch = pytest.importorskip("torch")
    arguments = jax.device_put((draw("lstm", width, 20, 50, 2, jnp.bfloat16), ragged(20, 50)))
    compiled = compiled_for(STEP, *arguments)
    expected = jax.device_get(compiled(*arguments))
    stream, matrix = torch.cuda.Stream(), torch.randn(8192, 8192, device="cuda")
    overlaps = 0
    for size in [512, 2048, 8192] * 3:
        with torch.cuda.stream(stream):
            for _ in range(20):
                torch.sin(matrix[:size] @ matrix)
        overlaps += not stream.query()
        jax.tree.map(assert_same_bits, jax.device_get(compiled(*arguments)), expected)
    assert overlaps > 0
