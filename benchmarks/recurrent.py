"""The LSTM and the GRU, through the drop-in layers, beside cuDNN, Flax and a tuned scan."""

import functools
import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import recurrent_peers as peers
from measure import DTYPES, ON_GPU, Table
from recurrent_peers import CELLS, Layer, Shape
from report import TimeOfXla

import jax_miops.linen

SHAPES = [
    Shape(64, 1000, 32, 32, 1),
    Shape(64, 1000, 64, 64, 1),
    Shape(64, 1000, 128, 128, 1),
    Shape(256, 32, 512, 256, 2),
    Shape(64, 256, 512, 256, 2),
    Shape(32, 750, 640, 320, 2),
    Shape(32, 500, 512, 512, 2),
    Shape(32, 100, 640, 640, 1),
    Shape(32, 200, 1024, 1024, 2),
]
# Rows and widths, for layers of 100 steps.
_SIZES = [(32, 1), (32, 100), (32, 300), (32, 800), (32, 2048), (1, 256), (1, 1024)]
_SIZES += [(4096, 64), (1024, 256), (512, 512), (256, 1024)]
_SIZES_ON_CPU = [(32, 1), (32, 32), (32, 64), (32, 100), (32, 300), (1, 256), (1, 1024)]
SWEEP = [Shape(rows, 100, width, width, 1) for rows, width in (_SIZES if ON_GPU else _SIZES_ON_CPU)]
ACCURACY_SHAPES = [Shape(8, 200, 64, 64, 1), Shape(8, 200, 300, 300, 1)]

SHAPE_COLUMN = "Batch, steps, inputs, units, directions"
_NOISE = np.random.default_rng(0).standard_normal(1_000_003, np.float32)


class Program(NamedTuple):
    function: Callable[..., Any]
    specs: tuple[Any, ...]


def ours(cell: str, dtype: str, shape: Shape) -> Layer:
    return peers.flax_layer(cell, dtype, shape, jax_miops.linen)


def program_of(layer: Layer | None, dtype: str, shape: Shape, train: bool = True) -> Program | None:
    """The outputs, and to train, the gradients of the weights and of x."""
    if layer is None:
        return None

    def with_gradients(weights: Any, x: jax.Array, dy: jax.Array) -> Any:
        y, pull_back = jax.vjp(layer.apply, weights, x)
        return y, pull_back(dy)

    x, dy = (
        jax.ShapeDtypeStruct((shape.rows, shape.steps, size), dtype)
        for size in (shape.inputs, shape.directions * shape.width)
    )
    if train:
        return Program(with_gradients, (layer.weights, x, dy))
    return Program(layer.apply, (layer.weights, x))


def noise(shape: tuple[int, ...], dtype: np.dtype, start: int = 0) -> np.ndarray:
    """Scaled so that a product with a matrix of it keeps its size."""
    scale = shape[-2] ** -0.5 if len(shape) > 1 else 0.1
    return np.resize((_NOISE[start:] * scale).astype(dtype), shape)


def compile_all(programs: Mapping[Any, Program | None]) -> dict[Any, jax.stages.Compiled]:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        jobs = {
            key: pool.submit(jax.jit(program.function).lower(*program.specs).compile)
            for key, program in programs.items()
            if program
        }
    return {key: job.result() for key, job in jobs.items()}


def time_all(programs: Mapping[Any, Program | None]) -> dict[Any, float]:
    """A key ends with its column's name. A program that is None gets NaN."""
    on_device = functools.lru_cache(32)(lambda *spec: jax.device_put(noise(*spec)))
    times = dict.fromkeys(programs, np.nan)
    for key, compiled in compile_all(programs).items():
        arguments = jax.tree.map(lambda s: on_device(s.shape, s.dtype), programs[key].specs)
        time = peers.milliseconds(functools.partial(compiled, *arguments), jax.block_until_ready)
        by_xla = key[-1] == "Ours" and '"miops_recurrent"' not in compiled.as_text()
        times[key] = TimeOfXla(time) if by_xla else time
    return times


def speed() -> Iterator[Table]:
    makers = {
        "Ours": ours,
        "Flax": peers.flax_layer,
        "Tuned scan": peers.tuned_scan,
        "jax.experimental.rnn": peers.jax_cudnn,
    }
    cases = list(itertools.product(CELLS, DTYPES, SHAPES))
    # The scans are far behind and slow to compile, so they run only the LSTM.
    times = time_all(
        {
            (*case, name): program_of(make(*case), *case[1:])
            for case, (name, make) in itertools.product(cases, makers.items())
            if case[0] == "lstm" or name == "Ours"
        }
    )
    rows = []
    for case in cases:
        cell, dtype, shape = case
        cudnn = peers.cudnn_milliseconds(*case)
        row = {SHAPE_COLUMN: shape, "Cell": cell.upper(), "Dtype": dtype}
        row |= {name: times.get((*case, name), np.nan) for name in makers}
        rows.append(row | {"cuDNN": cudnn, "cuDNN / ours": cudnn / row["Ours"]})
    yield Table("LSTM and GRU", "Wall milliseconds for a layer and all its gradients.", rows)


def sweep() -> Iterator[Table]:
    makers = {"Ours": ours, "Flax": peers.flax_layer}
    dtype = "bfloat16" if ON_GPU else "float32"
    passes = {"forward": False, "with gradients": True}
    times = time_all(
        {
            (shape, title, name): program_of(make("lstm", dtype, shape), dtype, shape, train)
            for shape, (title, train) in itertools.product(SWEEP, passes.items())
            for name, make in makers.items()
        }
    )
    rows = [
        {SHAPE_COLUMN: shape}
        | {f"{name}, {title}": times[shape, title, name] for title in passes for name in makers}
        for shape in SWEEP
    ]
    yield Table("LSTM widths and batches", f"Wall milliseconds, in {dtype}.", rows)


def accuracy() -> Iterator[Table]:
    makers = {"Ours": ours, "Flax": peers.flax_layer}
    kinds = [("bfloat16", "default"), ("float32", "default"), ("float32", "highest")]
    cases = [(c, shape, *kind) for c in CELLS for shape in ACCURACY_SHAPES for kind in kinds]
    programs = {}
    for (cell, shape, dtype, precision), name in itertools.product(cases, makers):
        function, specs = program_of(makers[name](cell, dtype, shape), dtype, shape)
        function = jax.default_matmul_precision(precision)(function)
        programs[cell, shape, dtype, precision, name] = Program(function, specs)
    compiled, rows = compile_all(programs), []
    for case in cases:
        cell, shape, dtype, precision = case
        arguments = _different_noises(programs[*case, "Flax"].specs)
        with jax.enable_x64(True):
            widened = jax.tree.map(lambda each: each.astype(np.float64), arguments)
            expected = jax.device_get(_in_float64(cell, shape)(*widened))
        results = {name: compiled[*case, name](*arguments) for name in makers}
        row = {SHAPE_COLUMN: shape, "Cell": cell.upper(), "Dtype": dtype, "Precision": precision}
        for part, title in enumerate(["y", "gradients"]):
            row |= {f"{n}, {title}": _error(r[part], expected[part]) for n, r in results.items()}
        for name, make in makers.items():
            row[f"{name}, MB"] = _saved_mb(make(cell, dtype, shape), *arguments[:2])
        rows.append(row)
    note = (
        "The error against Flax in float64, as a ratio of norms, for the worst array. MB is what "
        "the forward pass saves."
    )
    yield Table("LSTM and GRU accuracy and memory", note, rows)


def _different_noises(specs: Any) -> Any:
    """Exact in bfloat16. x and the cotangent have a variance of 1."""
    starts = itertools.count(step=1009)

    def draw(spec: jax.ShapeDtypeStruct) -> np.ndarray:
        values = noise(spec.shape, np.float32, next(starts))
        values = values / values.std() if spec.ndim == 3 else values
        return values.astype(jnp.bfloat16).astype(spec.dtype)

    return jax.tree.map(draw, specs)


@functools.cache
def _in_float64(cell: str, shape: Shape) -> Callable[..., Any]:
    module = peers.flax_module(nn, cell, "float64", shape.width, shape.directions)
    return jax.jit(program_of(Layer(module.apply, None), "float64", shape).function)


def _error(actual: Any, expected: Any) -> float:
    pairs = zip(*map(jax.tree.leaves, (actual, expected)), strict=True)
    return max(np.linalg.norm(np.asarray(a, float) - b) / np.linalg.norm(b) for a, b in pairs)


def _saved_mb(layer: Layer, weights: Any, x: np.ndarray) -> float:
    pull_back = jax.eval_shape(lambda *inputs: jax.vjp(layer.apply, *inputs)[1], weights, x)
    return sum(each.size * each.dtype.itemsize for each in jax.tree.leaves(pull_back)) / 1e6
