"""What a command asks the runner to do."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax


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
    function: Callable[..., Sequence[Any]]
    inputs: Sequence[Any]
    outputs: Sequence[Output]
    wall_line: str
    kernel_line: str
    reference_line: str | None = None


def chosen_directions(forw: int) -> list[str]:
    return [["Forward", "Backward"], ["Forward"], ["Backward"]][forw]


def value_and_gradient(function: Callable[[Any], jax.Array], x: Any, cotangent: Any) -> list[Any]:
    value, pull_back = jax.vjp(function, x)
    return [value, *pull_back(cotangent.astype(value.dtype))]
