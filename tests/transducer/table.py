import jax.numpy as jnp
import numpy as np
from table_parts import INPUT_LENGTHS, LABEL_LENGTHS, LABELS, ONES, SMALL, ZEROS, Op, traced

_BATCHED = LABELS % 2 + 1, INPUT_LENGTHS, LABEL_LENGTHS
_LOGITS = np.zeros((2, 5, 3, 6), np.float32)
_PREDICTOR = ZEROS[:, :3]


def _cells(x):
    return x[..., :15].reshape(*x.shape[:2], 3, 5)


def _align(ops, x, *rest):
    # Alignment has no gradient of its own, so x carries one past it.
    frames = ops.transducer_align(_cells(x), *rest, durations=(0, 1)).frames
    return frames.astype(x.dtype.name) * x[:, :2, 0].astype(x.dtype.name)


OPS = {
    "transducer": Op(
        lambda ops, x, *rest: ops.transducer_loss(_cells(x), *rest),
        {"miops_transducer_arcs", "miops_transducer", "miops_transducer_bwd"},
        {"miops_transducer_bwd"},
        _BATCHED,
    ),
    "transducer_align": Op(
        _align, {"miops_transducer_arcs", "miops_transducer_align"}, set(), _BATCHED
    ),
}

_LENGTHS = "labels, input_lengths=None, label_lengths=None, *"
_OPTIONS = (
    "blank=0, apply_softmax=True, zero_infinity=False, durations=None, sigma=0.0, fastemit=0.0, "
    "implementation='auto'"
)
SIGNATURES = {
    "transducer_loss": f"logits, {_LENGTHS}, {_OPTIONS}",
    "transducer_joint_loss": f"joint, encoder, predictor, {_LENGTHS}, key=None, {_OPTIONS}",
    "transducer_align": f"logits, {_LENGTHS}, blank=0, apply_softmax=True, durations=None, "
    "implementation='auto'",
}


def _loss(*arguments, **options):
    return lambda ops: ops.transducer_loss(*(arguments or (_LOGITS, ONES)), **options)


def _joint(joint=jnp.add, predictor=_PREDICTOR, **options):
    return lambda ops: ops.transducer_joint_loss(joint, ZEROS, predictor, ONES, **options)


ERRORS = [
    (ValueError, r"shape \[\*batch, T, U \+ 1, C\]", _loss(SMALL, [1])),
    (ValueError, r"logits must have U \+ 1 = 3 positions.*got 2", _loss(_LOGITS[:, :, :2], ONES)),
    (ValueError, "input_lengths.*row 1 has 6", _loss(_LOGITS, ONES, [5, 6])),
    (ValueError, r"blank \(1\).*row 0", _loss(blank=1)),
    (ValueError, r"in \[0, 4\).*row 0 has 4", _loss(_LOGITS, 4 * ONES, durations=(0, 1))),
    (ValueError, r"blank must be in \[-4, 4\).*durations", _loss(blank=4, durations=(0, 1))),
    (ValueError, "a class for the blank", _loss(durations=range(6))),
    (ValueError, "durations must increase", _loss(durations=(1, 0))),
    (ValueError, "durations must increase", _loss(durations=(-1, 1))),
    (ValueError, "one must be over 0", _loss(durations=(0,))),
    (ValueError, "at most 16", _loss(durations=range(17))),
    (TypeError, "durations must be integers", _loss(durations=4)),
    (TypeError, "durations must be a static integer", _loss(durations=(0.5, 1))),
    (ValueError, "sigma must be finite and at least 0", _loss(sigma=-1)),
    (TypeError, "fastemit must be a static number", _loss(fastemit="0.1")),
    (
        ValueError,
        "at most 65536 labels",
        lambda ops: traced(ops.transducer_align, ((1, 2**16 + 2, 3), "f4"), ((2**16 + 1,), "i4")),
    ),
    (TypeError, "joint must be a function", _joint(_LOGITS)),
    (TypeError, "joint must return one array", _joint(lambda e, p: (e, p))),
    (ValueError, r"joint must map.*to \[n, t, u, C\]", _joint(lambda e, p: e)),
    (TypeError, "joint's result must be float", _joint(lambda e, p: e > p)),
    (ValueError, "encoder and predictor must have shapes", _joint(predictor=SMALL)),
    (ValueError, r"predictor must have U \+ 1 = 3", _joint(predictor=ZEROS)),
    (TypeError, "key must be a JAX random key", _joint(key=0)),
]
