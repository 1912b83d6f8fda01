"""What every benchmark shares: inputs, peers, timing and the check that results agree."""

import contextlib
import contextvars
import functools
import importlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from report import TimeOfXla

from jax_miops.driver.timing import Timing, time_calls

ON_GPU = jax.default_backend() != "cpu"
DTYPES = ("float32", "bfloat16")
SECONDS = 0.1 if ON_GPU else 1  # How long to repeat each call for.

Row = dict[str, Any]

_is_timing = contextvars.ContextVar("is_timing", default=True)


class Table(NamedTuple):
    title: str
    note: str
    rows: list[Row]


class Run(NamedTuple):
    """One implementation's result and cost. A peer that is not installed has NaN for its costs."""

    result: Any = None
    device: float = np.nan
    wall: float = np.nan
    temp_mb: float = np.nan
    has_kernel: bool = False  # Whether it calls one of ours.

    @property
    def marked(self) -> float:
        """The device time of one of our ops, which a table marks if it was all XLA's."""
        return self.device if self.has_kernel else TimeOfXla(self.device)


@functools.cache
def peer(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        print(f"{name} is not installed, so it is skipped", file=sys.stderr)
        return None


@functools.partial(jax.jit, static_argnames=("shape", "dtype"))
def normal(shape: tuple[int, ...], dtype: str = "float32", seed: int = 0) -> jax.Array:
    return jax.random.normal(jax.random.key(seed), shape, jnp.float32).astype(dtype)


def run_jax(function: Callable[..., Any], *arguments: Any) -> Run:
    arguments = jax.device_put(arguments)
    jitted = jax.jit(function)
    compiled = jitted.lower(*arguments).compile()
    temp_mb = compiled.memory_analysis().temp_size_in_bytes / 1e6
    has_kernel = 'custom_call_target="miops_' in compiled.as_text()
    timing = _time(lambda: jax.block_until_ready(jitted(*arguments)))
    return Run(jitted(*arguments), timing.device, timing.wall, temp_mb, has_kernel)


def run_torch(function: Callable[..., Any], *arguments: Any) -> Run:
    """Calls `function(torch, *tensors)`."""
    torch = peer("torch")
    if not torch:
        return Run()
    tensors = jax.tree.map(lambda x: torch.from_dlpack(jnp.asarray(x)), arguments)

    def call() -> Any:
        result = function(torch, *tensors)
        if ON_GPU:
            torch.cuda.synchronize()
        return result

    timing = _time(call)
    result = jax.tree.map(lambda x: jnp.from_dlpack(x.detach().contiguous()), call())
    return Run(jax.block_until_ready(result), timing.device, timing.wall)


@contextlib.contextmanager
def untimed() -> Iterator[None]:
    """For when only results matter. Profiling a peer's million small kernels takes minutes."""
    token = _is_timing.set(False)
    try:
        yield
    finally:
        _is_timing.reset(token)


def _time(call: Callable[[], Any]) -> Timing:
    if not _is_timing.get():
        return Timing(np.nan, {})
    call()
    start = time.perf_counter()
    call()
    timing = time_calls(call, int(np.clip(SECONDS / (time.perf_counter() - start), 2, 50)))
    if os.environ.get("MIOPS_SHOW_KERNELS") and any("miops" in name for name in timing.kernels):
        for name, microseconds in timing.kernels.items():
            print(f"{microseconds:10.1f} {name}", file=sys.stderr)
    return timing


def model_paths() -> list[Path]:
    """The language models that MIOPS_MODELS lists, parted as in PATH."""
    return [Path(each) for each in os.environ.get("MIOPS_MODELS", "").split(os.pathsep) if each]


def memory_mb(field: str) -> float:
    """This process's resident memory: "VmRSS" now, or "VmHWM" at its peak."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


@functools.cache
def copy_rate() -> float:
    """Bytes read and written in a microsecond, by a plain copy of 2^27 floats (2^24 on a CPU)."""
    x = normal((2**27 if ON_GPU else 2**24,))
    return 2 * x.nbytes / run_jax(jnp.copy, x).device


@jax.jit
def largest_error(actual: jax.Array, expected: jax.Array) -> jax.Array:
    wide = jnp.promote_types(expected.dtype, jnp.float32)
    return jnp.abs(actual.astype(wide) - expected.astype(wide)).max()


def check_agreement(ours: Run, other: Run, tolerance: float) -> None:
    """The tolerance is relative to the largest element of each result."""
    if other.result is None:
        return
    for a, b in zip(*map(jax.tree.leaves, (ours.result, other.result)), strict=True):
        error = float(largest_error(a, b))
        if not error <= (tolerance and tolerance * float(jnp.abs(b).max())):
            raise AssertionError(f"the results differ by {error}")
