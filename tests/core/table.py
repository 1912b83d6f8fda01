from harness import normal
from table_parts import CLASSES, ROWS, Op

import jax_miops
from core import gated


def _gated(ops, *inputs):
    return (gated.reference if ops is jax_miops.reference else gated.gated)(*inputs)


_START, _WEIGHTS = normal(1, (ROWS, 4)), normal(2, (CLASSES, 4), scale=0.25)

OPS = {"gated": Op(_gated, {"miops_cat", "miops_cat_bwd"}, set(), (_START,), (_WEIGHTS,))}
SIGNATURES, ERRORS = {}, []
