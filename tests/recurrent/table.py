import numpy as np
from harness import normal
from table_parts import CLASSES, INPUT_LENGTHS, ROWS, ZEROS, Op

_WIDTH = 8
_WEIGHTS = normal(1, (CLASSES, 4 * _WIDTH), scale=0.2), normal(2, (_WIDTH, 4 * _WIDTH), scale=0.2)


def _lstm(ops, x, lengths, h, *weights):
    options = {"lengths": lengths, "reverse": True, "precision": "highest"}
    return ops.lstm(x, *weights, initial_carry=(h, h), **options)


_BATCHED = INPUT_LENGTHS, normal(3, (ROWS, _WIDTH))
# The GRU and the second direction differ only inside the kernels and scans, which have their tests.
OPS = {"lstm": Op(_lstm, {"miops_recurrent", "miops_recurrent_bwd"}, set(), _BATCHED, _WEIGHTS)}

_OPTIONS = (
    "*, initial_carry=None, lengths=None, reverse=False, precision=None, implementation='auto'"
)
SIGNATURES = {
    "lstm": f"x, input_kernel, recurrent_kernel, bias=None, {_OPTIONS}",
    "gru": f"x, input_kernel, recurrent_kernel, bias=None, recurrent_bias=None, {_OPTIONS}",
}

_LSTM, _GRU, _BOTH = np.zeros((4, 16)), np.zeros((4, 12)), np.zeros((2, 4, 12))
_H = np.zeros((2, 4))


def _of_gru(*weights, **options):
    return lambda ops: ops.gru(ZEROS, *weights, **options)


ERRORS = [
    (ValueError, r"x must have shape \[\*batch, T, I\]", lambda ops: ops.gru(_H[0], _GRU, _GRU)),
    (TypeError, "x must be float", lambda ops: ops.gru(ZEROS.astype(int), _GRU, _GRU)),
    (ValueError, r"recurrent_kernel must have shape \[H, 3 \* H\]", _of_gru(_GRU, _LSTM)),
    (ValueError, "H is at least 1", _of_gru(_GRU[:, :0], _GRU[:0, :0])),
    (ValueError, r"input_kernel must have shape \(2, 4, 12\)", _of_gru(_GRU, _BOTH)),
    (ValueError, r"recurrent_bias must have shape \(4,\)", _of_gru(_GRU, _GRU, None, _GRU[0])),
    (ValueError, r"initial_carry must .* \(2, 2, 4\)", _of_gru(_BOTH, _BOTH, initial_carry=_H)),
    (TypeError, "must be a pair", lambda ops: ops.lstm(ZEROS, _LSTM, _LSTM, initial_carry=_H)),
    (ValueError, "lengths.*row 1 has 6", _of_gru(_GRU, _GRU, lengths=[5, 6])),
    (ValueError, "lengths must have x's batch shape", _of_gru(_GRU, _GRU, lengths=[5])),
    (ValueError, "reverse is for one direction", _of_gru(_BOTH, _BOTH, reverse=True)),
    (ValueError, "precision must be", _of_gru(_GRU, _GRU, precision="best")),
]
