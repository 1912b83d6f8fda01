import jax.numpy as jnp
import numpy as np
from table_parts import (
    FRAMES,
    INPUT_LENGTHS,
    LABEL_LENGTHS,
    LABELS,
    ONES,
    ROWS,
    SMALL,
    ZEROS,
    Op,
    traced,
)

import jax_miops.optax

_TARGETS = {"miops_ctc", "miops_ctc_bwd"}, {"miops_ctc_jvp"}


def _optax(ops, x, paddings, labels):
    if ops is jax_miops.reference:
        return ops.ctc_loss(x[:, 1:], labels)
    return ops.optax.ctc_loss(x, paddings, labels, 0 * labels)


OPS = {
    "ctc": Op(
        lambda ops, *batch: ops.ctc_loss(*batch), *_TARGETS, (LABELS, INPUT_LENGTHS, LABEL_LENGTHS)
    ),
    "ctc_optax": Op(
        _optax, *_TARGETS, (np.float32([np.arange(FRAMES) == 0] * ROWS), LABELS), constants=(1,)
    ),
}

SIGNATURES = {
    "ctc_loss": "logits, labels, input_lengths=None, label_lengths=None, *, blank=0, "
    "apply_softmax=True, zero_infinity=False, time_major=False, implementation='auto'"
}

ERRORS = [
    (ValueError, "logits must have shape", lambda ops: ops.ctc_loss(SMALL[0], [1])),
    (ValueError, "time-major logits", lambda ops: ops.ctc_loss(SMALL, [1], time_major=True)),
    (ValueError, r"labels must have shape.*\(2,\)", lambda ops: ops.ctc_loss(ZEROS, [1])),
    (
        ValueError,
        "labels must be a rectangular.*Pad its rows",
        lambda ops: ops.ctc_loss(ZEROS, [[1], [1, 2]]),
    ),
    (
        TypeError,
        "labels must be.*Python objects.*Pad its rows",
        lambda ops: ops.ctc_loss(ZEROS, np.array([[1], [1, 2]], object)),
    ),
    (TypeError, "logits must be float16.*int", lambda ops: ops.ctc_loss(ONES, [1])),
    (TypeError, "labels must hold integers", lambda ops: ops.ctc_loss(ZEROS, SMALL)),
    (ValueError, r"blank must be in \[-4, 4\)", lambda ops: ops.ctc_loss(ZEROS, ONES, blank=4)),
    (ValueError, "input_lengths must have", lambda ops: ops.ctc_loss(ZEROS, ONES, [5])),
    (ValueError, "input_lengths.*row 1 has 6", lambda ops: ops.ctc_loss(ZEROS, ONES, [5, 6])),
    (
        ValueError,
        "label_lengths.*row 0 has -1",
        lambda ops: ops.ctc_loss(ZEROS, ONES, None, [-1, 2]),
    ),
    (
        ValueError,
        "row 1 has 4 at position 0",
        lambda ops: ops.ctc_loss(ZEROS, jnp.array([[1], [4]])),
    ),
    (ValueError, r"blank \(0\).*row \(0, 1\)", lambda ops: ops.ctc_loss(ZEROS[None], [[[1], [0]]])),
    (ValueError, "row 0 has 4294967297", lambda ops: ops.ctc_loss(SMALL, np.int64([2**32 + 1]))),
    (
        ValueError,
        "at most 1048576 frames",
        lambda ops: traced(ops.ctc_loss, ((2**20 + 1, 3), "f4"), ((1,), "i4")),
    ),
]
