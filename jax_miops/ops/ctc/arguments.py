"""The options of the CTC loss. `_sequence` checks its arrays."""

import math
from typing import NamedTuple

from jax_miops._core import arguments as common


class LossOptions(NamedTuple):
    blank: int
    apply_softmax: bool
    infeasible_loss: float

    @classmethod
    def of(cls, blank: int, apply_softmax: object, zero_infinity: object) -> "LossOptions":
        infeasible_loss = 0.0 if common.as_flag("zero_infinity", zero_infinity) else math.inf
        return cls(blank, common.as_flag("apply_softmax", apply_softmax), infeasible_loss)
