from table_parts import INPUT_LENGTHS, ZEROS, Op


def _decode(ops, x, lengths):
    # Decoding has no gradient of its own, so x carries one past it.
    labels = ops.ctc_greedy_decode(x, lengths).labels
    return labels.astype(x.dtype.name) / 8 * x[..., 0].astype(x.dtype.name)


OPS = {"ctc_greedy": Op(_decode, {"miops_ctc_greedy"}, set(), (INPUT_LENGTHS,))}

SIGNATURES = {"ctc_greedy_decode": "logits, input_lengths=None, *, blank=0, implementation='auto'"}

ERRORS = [
    (ValueError, "input_lengths.*row 0 has 9", lambda ops: ops.ctc_greedy_decode(ZEROS, [9, 1])),
]
