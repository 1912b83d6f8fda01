"""Times and verifies one direction of a command."""

import argparse
import functools
import math
import timeit
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TypedDict

import jax
import numpy as np

import jax_miops
from jax_miops.driver import verify
from jax_miops.driver.direction import Direction
from jax_miops.driver.timing import time_calls

Say = Callable[[str], None]


class Verdict(TypedDict):
    error: float | None
    tolerance: float
    passed: bool


class Facts(TypedDict, total=False):
    """What `--json` prints of one direction."""

    kernel_ms: float
    wall_ms: float
    jnp_kernel_ms: float
    speedup: float
    gb_per_s: float
    jnp_gb_per_s: float
    outputs: dict[str, Verdict]


def run(direction: Direction, flags: argparse.Namespace, say: Say) -> Facts:
    """Says MIOpen's lines, and returns the same facts for `--json`."""
    inputs = jax.device_put(direction.inputs)

    def call_of(ops: ModuleType) -> Callable[[], Sequence[object]]:
        function = jax.jit(functools.partial(direction.function, ops))
        return lambda: jax.block_until_ready(function(*inputs))

    call = call_of(jax_miops)
    results = call()
    facts: Facts = {}
    if flags.time or flags.compare:
        timing = time_calls(call, flags.iter)
        facts |= {"kernel_ms": timing.device / 1000, "wall_ms": timing.wall / 1000}
        if flags.wall:
            say(direction.wall_line.format(facts["wall_ms"]))
        say(direction.kernel_line.format(facts["kernel_ms"]))
    if flags.compare:
        ours, theirs = timing.device, time_calls(call_of(jax_miops.reference), flags.iter).device
        moved = sum(array.nbytes for array in jax.tree.leaves((inputs, results)))
        facts |= {
            "jnp_kernel_ms": theirs / 1000,
            "speedup": theirs / ours,
            "gb_per_s": moved / ours / 1000,
            "jnp_gb_per_s": moved / theirs / 1000,
        }
        say(
            "{} jax_miops: {kernel_ms:f} ms, {gb_per_s:.4g} GB/s; jnp: {jnp_kernel_ms:f} ms, "
            "{jnp_gb_per_s:.4g} GB/s; speedup {speedup:.2f}x".format(direction.name, **facts)
        )
    if flags.verify:
        facts["outputs"] = _verify(direction, jax.device_get(results), flags, say)
    return facts


def _verify(
    direction: Direction, results: Sequence[object], flags: argparse.Namespace, say: Say
) -> dict[str, Verdict]:
    # An exact copy gains nothing from float64.
    widen = any(output.tolerance for output in direction.outputs)
    reference = verify.reference_call(direction.function, direction.inputs, widen)
    if flags.time and direction.reference_line:
        # `time_calls` would look for this work on the GPU.
        seconds = timeit.timeit(reference, setup=reference, number=flags.iter)
        say(direction.reference_line.format(1000 * seconds / flags.iter))
    verdicts: dict[str, Verdict] = {}
    for output, actual, expected in zip(direction.outputs, results, reference(), strict=True):
        error = max(jax.tree.leaves(jax.tree.map(verify.rms_range, actual, expected)))
        passed = error <= output.tolerance
        line = output.passed_line if passed else output.failed_line
        say(line.format(error=error, tolerance=output.tolerance))
        verdicts[output.name] = {
            "error": error if math.isfinite(error) else None,
            "tolerance": output.tolerance,
            "passed": passed,
        }
        if output.dump_file and flags.dump_output:
            np.asarray(expected, np.float32).tofile(output.dump_file)
    return verdicts
