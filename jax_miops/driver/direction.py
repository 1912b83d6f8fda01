"""What a command asks the runner to do."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np


class Output(NamedTuple):
    """A result to verify. Its lines are templates, which may use `error` and `tolerance`."""

    name: str
    tolerance: float
    passed_line: str
    failed_line: str
    dump_file: str | None = None  # For the reference's values.


class Direction(NamedTuple):
    """One call to time and verify. Its lines are templates of the time in milliseconds."""

    name: str
    # Takes `jax_miops` or `jax_miops.reference` and the inputs. Returns a value for each output.
    function: Callable[..., Sequence[object]]
    inputs: Sequence[np.ndarray | np.generic]
    outputs: Sequence[Output]
    wall_line: str
    kernel_line: str
    reference_line: str | None = None


def chosen_directions(forw: int) -> list[str]:
    return {1: ["Forward"], 2: ["Backward"]}.get(forw, ["Forward", "Backward"])
