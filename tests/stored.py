"""Stored `jax.export` programs, each with the inputs and results of the release that wrote it."""

from pathlib import Path

import jax
import numpy as np

import jax_miops


def store(file, function, *inputs, specs=None, platforms=("cpu", "cuda", "rocm")):
    """Exports `function` into a new file. Every platform's kernels must be loaded."""
    assert set(platforms) <= set(jax_miops.kernel_platforms())
    # Otherwise the program would hold the paths of its source files.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    flat = jax.jit(lambda *arrays: jax.tree.leaves(function(*arrays)))
    export = jax.export.export(flat, platforms=platforms, disabled_checks=jax_miops.export_checks())
    exported = export(*(specs or inputs))
    arrays = {"program": np.frombuffer(exported.serialize(), np.uint8)}
    arrays |= {f"input_{i}": array for i, array in enumerate(inputs)}
    arrays |= {f"result_{i}": array for i, array in enumerate(exported.call(*inputs))}
    with Path(file).open("xb") as new_file:
        np.savez_compressed(new_file, **arrays)


def load(file):
    """Returns the program, its inputs and its results."""
    with np.load(file) as arrays:
        exported = jax.export.deserialize(bytearray(arrays["program"]))
        inputs = [arrays[f"input_{i}"] for i in range(len(exported.in_avals))]
        results = [arrays[f"result_{i}"] for i in range(len(exported.out_avals))]
    return exported, inputs, results
