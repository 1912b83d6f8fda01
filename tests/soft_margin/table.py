import numpy as np
from harness import normal
from table_parts import FRAMES, ONES, ROWS, SMALL, Op, X


def _soft_margin(reduction, *batched):
    def call(ops, x, y, where=None):
        return ops.soft_margin_loss(x, y, reduction=reduction, where=where)

    targets = {"miops_soft_margin", "miops_soft_margin_bwd"}
    if reduction != "none":  # One pass gives the loss, and a gradient that a tangent reuses.
        return Op(call, {"miops_soft_margin_bwd"}, set(), batched)
    return Op(call, targets, {"miops_soft_margin_bwd"}, batched)


OPS = {
    "soft_margin": _soft_margin("none", np.sign(normal(1, X.shape))),
    "soft_margin_mean": _soft_margin("mean", np.sign(normal(1, (ROWS, 1, 1))).astype(np.int32)),
    "soft_margin_where": _soft_margin(
        "none", normal(1, X.shape) > 0, normal(2, (ROWS, FRAMES, 1)) > 0
    ),
}

SIGNATURES = {"soft_margin_loss": "x, y, *, reduction='mean', where=None, implementation='auto'"}

ERRORS = [
    (
        ValueError,
        "label of 0.*`y == 1`.*`where=y != 0`",
        lambda ops: ops.soft_margin_loss(SMALL, [1, 0, 1]),
    ),
    (
        ValueError,
        "reduction must be one of.*'max'",
        lambda ops: ops.soft_margin_loss(SMALL, SMALL, reduction="max"),
    ),
    (TypeError, "x must be float16.*int", lambda ops: ops.soft_margin_loss(ONES, 1)),
    (TypeError, "x must be an array.*NoneType", lambda ops: ops.soft_margin_loss(None, 1)),
    (TypeError, "y must hold.*complex", lambda ops: ops.soft_margin_loss(SMALL, 1j)),
    (
        TypeError,
        "where must hold booleans",
        lambda ops: ops.soft_margin_loss(SMALL, 1, where=SMALL),
    ),
    (
        ValueError,
        "where must broadcast",
        lambda ops: ops.soft_margin_loss(SMALL, 1, where=ONES > 0),
    ),
    (
        ValueError,
        r"y must broadcast.*\(3, 1\).*\(3,\)",
        lambda ops: ops.soft_margin_loss(SMALL[:1].T, SMALL[0]),
    ),
    (
        ValueError,
        r"y must broadcast.*\(3,\).*\(3, 1\)",
        lambda ops: ops.soft_margin_loss(SMALL[0], SMALL[:1].T),
    ),
]
