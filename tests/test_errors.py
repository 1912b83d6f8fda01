import jax
import numpy as np
import pytest
from op_table import ERRORS
from table_parts import ONES, SMALL, ZEROS

import jax_miops
import jax_miops.optax


@pytest.mark.parametrize("ops", [jax_miops, jax_miops.reference], ids=["op", "reference"])
@pytest.mark.parametrize(("error", "message", "call"), ERRORS, ids=[case[1] for case in ERRORS])
def test_bad_input_is_named(ops, error, message, call):
    with pytest.raises(error, match=message):
        call(ops)


def test_the_optax_drop_in_reports_bad_input():
    with pytest.raises(ValueError, match=r"logit_paddings must have shape \(2, 5\)"):
        jax_miops.optax.ctc_loss(ZEROS, SMALL, ONES, 0 * ONES)
    with pytest.raises(ValueError, match="row 0 has 0"):
        jax_miops.optax.ctc_loss(ZEROS, ZEROS[..., 0], 0 * ONES, 0 * ONES)


def test_wide_integers_do_not_wrap_into_range_under_jit(x64):
    loss = jax.jit(jax_miops.ctc_loss)(
        ZEROS, np.int64([[1], [2**32 + 1]]), np.uint64([2**32 + 5, 5])
    )
    assert np.isnan(loss).all()
