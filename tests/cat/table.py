import jax.numpy as jnp
from harness import normal
from table_parts import FRAMES, ROWS, SMALL, Op

OPS = {
    "cat": Op(
        lambda ops, x, y: ops.cat([x, y, x], -1),
        {"miops_cat", "miops_cat_bwd"},
        {"miops_cat"},
        (normal(1, (ROWS, FRAMES, 8)),),
    ),
}

SIGNATURES = {"cat": "arrays, axis=0, *, implementation='auto'"}

ERRORS = [
    (ValueError, "arrays must hold at least one", lambda ops: ops.cat([])),
    (TypeError, "arrays must be a sequence", lambda ops: ops.cat(3)),
    (TypeError, "arrays must be a sequence", lambda ops: ops.cat(jnp.float32(3))),
    (ValueError, r"arrays\[0\] is a scalar", lambda ops: ops.cat([1, 2])),
    (ValueError, r"arrays\[1\] has shape \(3, 2\)", lambda ops: ops.cat([SMALL, SMALL.T])),
    (ValueError, r"axis must be in \[-2, 2\).*got 2", lambda ops: ops.cat([SMALL], 2)),
    (TypeError, "axis must be a static integer", lambda ops: ops.cat([SMALL], 1.0)),
]
