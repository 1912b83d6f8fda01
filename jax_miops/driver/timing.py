"""Times a call, on the host's clock and on the GPU's. The benchmarks use this too."""

import collections
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax


class Timing(NamedTuple):
    """Microseconds for one call."""

    wall: float  # The median, waiting for the result each time.
    kernels: dict[str, float]  # The mean of each GPU kernel and copy. Empty on the CPU.

    @property
    def device(self) -> float:
        """Time on the GPU, or wall time if there is none."""
        return sum(self.kernels.values()) or self.wall


def time_calls(call: Callable[[], object], repeats: int) -> Timing:
    """`call` must wait for its result. A first, untimed call compiles it."""
    call()
    walls = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        walls.append(time.perf_counter() - start)
    kernels = {} if jax.default_backend() == "cpu" else _profile(call, repeats)
    return Timing(1e6 * statistics.median(walls), kernels)


def _profile(call: Callable[[], object], repeats: int) -> dict[str, float]:
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = options.host_tracer_level = 0
    options.enable_hlo_proto = False
    totals: dict[str, float] = collections.defaultdict(float)
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            for _ in range(repeats):
                call()
        (trace,) = Path(folder).rglob("*.xplane.pb")
        for plane in jax.profiler.ProfileData.from_file(str(trace)).planes:
            for line in plane.lines if plane.name.startswith("/device:") else ():
                for event in line.events:
                    totals[event.name] += event.duration_ns / 1000 / repeats
    if not totals:
        raise RuntimeError("the profiler saw no work on the GPU, so there is no device time")
    return dict(totals)
