"""Types that the ops share."""

from typing import NamedTuple, Protocol

import jax
import numpy as np
from jax.typing import DTypeLike

# Under `jax.export` a size may also be symbolic.
Shape = tuple[int, ...]

# An argument that has been checked. One that came from the host is still there.
AnyArray = jax.Array | np.ndarray


class Shaped(Protocol):
    """An array, or the type of one."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> np.dtype: ...


class Result(NamedTuple):
    """An array that a kernel writes."""

    shape: Shape
    dtype: DTypeLike
