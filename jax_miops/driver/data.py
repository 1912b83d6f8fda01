"""The commands' data: made on the host, so that it is the same on every device."""

import os

import jax
import numpy as np
from jax.typing import DTypeLike


def generator() -> np.random.Generator:
    return np.random.default_rng(0)


def uniform(
    random: np.random.Generator,
    shape: int | tuple[int, ...],
    low: float,
    high: float,
    dtype: DTypeLike,
) -> np.ndarray:
    values = random.random(shape, np.float32)
    values *= high - low
    values += low
    return values.astype(dtype, copy=False)


def require_memory(device_bytes: int, host_bytes: int) -> None:
    """Refuses a size before it is allocated, since the system would kill us without a message."""
    device = jax.devices()[0]
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    # The host holds the arrays too: NumPy's copy, and on the CPU also JAX's.
    needs = [("host", host_bytes + device_bytes * (1 + (device.platform == "cpu")), installed)]
    if limit := (device.memory_stats() or {}).get("bytes_limit"):
        needs.append(("device", device_bytes, limit))
    for place, needed, available in needs:
        if needed > available:
            raise MemoryError(
                f"these sizes need about {needed / 2**30:.3g} GiB of {place} memory, "
                f"and there is {available / 2**30:.3g} GiB"
            )
