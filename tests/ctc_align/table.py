from table_parts import INPUT_LENGTHS, LABEL_LENGTHS, LABELS, ONES, ZEROS, Op, traced


def _align(ops, x, *rest):
    # Alignment has no gradient of its own, so x carries one past it.
    return ops.ctc_align(x, *rest).log_probs * x[..., 0].astype(x.dtype.name)


OPS = {"ctc_align": Op(_align, {"miops_ctc_align"}, set(), (LABELS, INPUT_LENGTHS, LABEL_LENGTHS))}

SIGNATURES = {
    "ctc_align": "logits, labels, input_lengths=None, label_lengths=None, *, blank=0, "
    "apply_softmax=True, implementation='auto'",
    "ctc_spans": "path, log_probs, *, blank=0",
}

ERRORS = [
    (ValueError, "row 0 has -1", lambda ops: ops.ctc_align(ZEROS, [[-1, 1], [1, 1]])),
    (
        ValueError,
        "at most 65536 labels",
        lambda ops: traced(ops.ctc_align, ((9, 3), "f4"), ((2**16 + 1,), "i4")),
    ),
    (ValueError, r"must both have shape \[T\]", lambda ops: ops.ctc_spans(ONES, ONES)),
    (ValueError, "blank must be the class", lambda ops: ops.ctc_spans([1], [0.0], blank=-1)),
    (TypeError, "must be concrete", lambda ops: traced(ops.ctc_spans, ((2,), "i4"), ((2,), "f4"))),
]
