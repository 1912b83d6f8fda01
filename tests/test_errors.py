import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_miops
import jax_miops.optax

KEY, X = np.uint32([0, 1]), np.zeros((2, 3), np.float32)
LOGITS, LABELS = np.zeros((2, 5, 4), np.float32), np.ones((2, 2), np.int32)


def traced(function, *shapes):
    return jax.eval_shape(
        function, *(jax.ShapeDtypeStruct(shape, dtype) for shape, dtype in shapes)
    )


CASES = [
    (
        ValueError,
        "reduction must be one of.*'max'",
        lambda o: o.soft_margin_loss(X, X, reduction="max"),
    ),
    (TypeError, "x must be float16.*int", lambda o: o.soft_margin_loss(LABELS, 1)),
    (TypeError, "x must be an array.*NoneType", lambda o: o.soft_margin_loss(None, 1)),
    (TypeError, "y must hold.*bool", lambda o: o.soft_margin_loss(X, X > 0)),
    (
        ValueError,
        r"y must broadcast.*\(3, 1\).*\(3,\)",
        lambda o: o.soft_margin_loss(X[:1].T, X[0]),
    ),
    (
        ValueError,
        r"y must broadcast.*\(3,\).*\(3, 1\)",
        lambda o: o.soft_margin_loss(X[0], X[:1].T),
    ),
    (ValueError, "arrays must hold at least one", lambda o: o.cat([])),
    (TypeError, "arrays must be a sequence", lambda o: o.cat(3)),
    (TypeError, "arrays must be a sequence", lambda o: o.cat(jnp.float32(3))),
    (ValueError, r"arrays\[0\] is a scalar", lambda o: o.cat([1, 2])),
    (ValueError, r"arrays\[1\] has shape \(3, 2\)", lambda o: o.cat([X, X.T])),
    (ValueError, r"axis must be in \[-2, 2\).*got 2", lambda o: o.cat([X], 2)),
    (TypeError, "axis must be a static integer", lambda o: o.cat([X], 1.0)),
    (ValueError, r"rate must be in \[0, 1\], got 1.5", lambda o: o.dropout(KEY, X, 1.5)),
    (ValueError, "rate must be in.*nan", lambda o: o.dropout(KEY, X, jnp.float32(np.nan))),
    (ValueError, "rate must be in.*-1", lambda o: o.masked_dropout(X, True, -1)),
    (ValueError, "rate must be a scalar", lambda o: o.dropout(KEY, X, [0.5])),
    (TypeError, "rate must be", lambda o: o.dropout(KEY, X, "0.5")),
    (TypeError, "key must come from.*int", lambda o: o.dropout(0, X, 0.5)),
    (
        ValueError,
        "key must be one key",
        lambda o: o.dropout(jax.random.split(jax.random.key(0)), X, 0.5),
    ),
    (ValueError, "key must be one raw key", lambda o: o.dropout(np.uint32([1, 2, 3]), X, 0.5)),
    (ValueError, "generator must be one of", lambda o: o.dropout(KEY, X, 0.5, generator="mt")),
    (ValueError, "broadcast_dims must be in", lambda o: o.dropout(KEY, X, 0.5, broadcast_dims=[2])),
    (TypeError, "broadcast_dims must be a seq", lambda o: o.dropout(KEY, X, 0.5, broadcast_dims=1)),
    (TypeError, "fuse must be True or False", lambda o: o.dropout(KEY, X, 0.5, fuse="yes")),
    (ValueError, "shape must have no negative", lambda o: o.dropout_mask(KEY, (-1,), 0.5)),
    (TypeError, "out_sharding must be", lambda o: o.dropout_mask(KEY, (2,), 0.5, out_sharding="x")),
    (ValueError, "needs a mesh", lambda o: o.dropout_mask(KEY, (2,), 0.5, out_sharding=jax.P("x"))),
    (ValueError, "mask must broadcast", lambda o: o.masked_dropout(X, X.T > 0, 0.5)),
    (TypeError, "mask must hold booleans", lambda o: o.masked_dropout(X, X, 0.5)),
    (ValueError, "logits must have shape", lambda o: o.ctc_loss(X[0], [1])),
    (ValueError, "time-major logits", lambda o: o.ctc_loss(X, [1], time_major=True)),
    (ValueError, r"labels must have shape.*\(2,\)", lambda o: o.ctc_loss(LOGITS, [1])),
    (ValueError, "labels must be a rectangular", lambda o: o.ctc_loss(LOGITS, [[1], [1, 2]])),
    (TypeError, "labels must hold integers", lambda o: o.ctc_loss(LOGITS, X)),
    (ValueError, r"blank must be in \[-4, 4\)", lambda o: o.ctc_loss(LOGITS, LABELS, blank=4)),
    (ValueError, "input_lengths must have", lambda o: o.ctc_loss(LOGITS, LABELS, [5])),
    (ValueError, "input_lengths.*row 1 has 6", lambda o: o.ctc_loss(LOGITS, LABELS, [5, 6])),
    (
        ValueError,
        "label_lengths.*row 0 has -1",
        lambda o: o.ctc_loss(LOGITS, LABELS, None, [-1, 2]),
    ),
    (ValueError, "row 1 has 4 at position 0", lambda o: o.ctc_loss(LOGITS, jnp.array([[1], [4]]))),
    (ValueError, "row 0 has -1", lambda o: o.ctc_align(LOGITS, [[-1], [1]])),
    (ValueError, r"blank \(0\).*row \(0, 1\)", lambda o: o.ctc_loss(LOGITS[None], [[[1], [0]]])),
    (ValueError, "row 0 has 4294967297", lambda o: o.ctc_loss(X, np.int64([2**32 + 1]))),
    (
        ValueError,
        "at most 1048576 frames",
        lambda o: traced(o.ctc_loss, ((2**20 + 1, 3), "f4"), ((1,), "i4")),
    ),
    (
        ValueError,
        "at most 65536 labels",
        lambda o: traced(o.ctc_align, ((9, 3), "f4"), ((2**16 + 1,), "i4")),
    ),
    (ValueError, "input_lengths.*row 0 has 9", lambda o: o.ctc_greedy_decode(LOGITS, [9, 1])),
    (ValueError, r"must both have shape \[T\]", lambda o: o.ctc_spans(LABELS, LABELS)),
    (ValueError, "blank must be the class", lambda o: o.ctc_spans([1], [0.0], blank=-1)),
    (TypeError, "must be concrete", lambda o: traced(o.ctc_spans, ((2,), "i4"), ((2,), "f4"))),
]


@pytest.mark.parametrize("ops", [jax_miops, jax_miops.reference], ids=["op", "reference"])
@pytest.mark.parametrize(("error", "message", "call"), CASES, ids=[case[1] for case in CASES])
def test_bad_input_is_named(ops, error, message, call):
    with pytest.raises(error, match=message):
        call(ops)


def test_the_optax_drop_in_reports_bad_input():
    with pytest.raises(ValueError, match=r"logit_paddings must have shape \(2, 5\)"):
        jax_miops.optax.ctc_loss(LOGITS, X, LABELS, 0 * LABELS)
    with pytest.raises(ValueError, match="row 0 has 0"):
        jax_miops.optax.ctc_loss(LOGITS, LOGITS[..., 0], 0 * LABELS, 0 * LABELS)


def test_wide_integers_do_not_wrap_into_range_under_jit(x64):
    loss = jax.jit(jax_miops.ctc_loss)(
        LOGITS, np.int64([[1], [2**32 + 1]]), np.uint64([2**32 + 5, 5])
    )
    assert np.isnan(loss).all()


def test_a_handler_refuses_operands_that_do_not_match():
    call = jax.ffi.ffi_call("miops_cat", jax.ShapeDtypeStruct((99,), np.float32))
    with pytest.raises(Exception, match="the parts do not fill the result"):
        call(X[0], axis=np.int64(0)).block_until_ready()
