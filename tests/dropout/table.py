import jax
import jax.numpy as jnp
import numpy as np
from table_parts import KEY, SMALL, Op

_APPLY = {"miops_dropout", "miops_dropout_bwd"}, {"miops_dropout"}
_MASK = {"miops_dropout_mask", "miops_dropout_mask_bwd"}, {"miops_dropout_mask_bwd"}


def _dropout(targets, **options):
    def call(ops, x, key, rate):
        return ops.dropout(key, x, rate, **options)

    return Op(call, *targets, shared=(KEY, np.float32(0.25)), constants=(2,))


OPS = {
    "dropout": _dropout(_APPLY),
    "dropout_threefry": _dropout(_APPLY, generator="threefry"),
    "dropout_xorwow": _dropout(_MASK, generator="xorwow"),
    "dropout_fused": _dropout(({"miops_dropout_mask"}, set()), fuse=True),
    "dropout_broadcast": _dropout(_MASK, broadcast_dims=(0,)),
}

SIGNATURES = {
    "dropout": "key, x, rate, *, broadcast_dims=(), generator='philox', fuse=False, "
    "implementation='auto'",
    "dropout_mask": "key, shape, rate, *, generator='philox', out_sharding=None",
    "masked_dropout": "x, mask, rate",
}

ERRORS = [
    (ValueError, r"rate must be in \[0, 1\], got 1.5", lambda ops: ops.dropout(KEY, SMALL, 1.5)),
    (ValueError, "rate must be in.*nan", lambda ops: ops.dropout(KEY, SMALL, jnp.float32(np.nan))),
    (ValueError, "rate must be in.*-1", lambda ops: ops.masked_dropout(SMALL, True, -1)),
    (ValueError, "rate must be a scalar", lambda ops: ops.dropout(KEY, SMALL, [0.5])),
    (TypeError, "rate must be", lambda ops: ops.dropout(KEY, SMALL, "0.5")),
    (TypeError, "key must come from.*int", lambda ops: ops.dropout(0, SMALL, 0.5)),
    (
        ValueError,
        "key must be one key",
        lambda ops: ops.dropout(jax.random.split(jax.random.key(0)), SMALL, 0.5),
    ),
    (
        ValueError,
        "key must be one raw key",
        lambda ops: ops.dropout(np.uint32([1, 2, 3]), SMALL, 0.5),
    ),
    (
        ValueError,
        "generator must be one of",
        lambda ops: ops.dropout(KEY, SMALL, 0.5, generator="mt"),
    ),
    (
        ValueError,
        "broadcast_dims must be in",
        lambda ops: ops.dropout(KEY, SMALL, 0.5, broadcast_dims=[2]),
    ),
    (
        TypeError,
        "broadcast_dims must be a seq",
        lambda ops: ops.dropout(KEY, SMALL, 0.5, broadcast_dims=1),
    ),
    (TypeError, "fuse must be True or False", lambda ops: ops.dropout(KEY, SMALL, 0.5, fuse="yes")),
    (ValueError, "shape must have no negative", lambda ops: ops.dropout_mask(KEY, (-1,), 0.5)),
    (
        TypeError,
        "out_sharding must be",
        lambda ops: ops.dropout_mask(KEY, (2,), 0.5, out_sharding="x"),
    ),
    (
        ValueError,
        "needs a mesh",
        lambda ops: ops.dropout_mask(KEY, (2,), 0.5, out_sharding=jax.P("x")),
    ),
    (ValueError, "mask must broadcast", lambda ops: ops.masked_dropout(SMALL, SMALL.T > 0, 0.5)),
    (TypeError, "mask must hold booleans", lambda ops: ops.masked_dropout(SMALL, SMALL, 0.5)),
]
