"""The reference is the oracle, so it is checked against independent sources."""

import jax
import jax.numpy as jnp
import numpy as np
from harness import vectors

from jax_miops import reference
from jax_miops.ops.dropout.generators import philox4x32, xorwow_draws


def test_published_philox_blocks():
    cases = [
        c for c in vectors("random123")["cases"] if (c["op"], c["rounds"]) == ("philox4x32", 10)
    ]
    assert cases
    for case in cases:
        words = philox4x32(*(jnp.array(case[name], jnp.uint32) for name in ("counter", "key")))
        assert list(map(int, words)) == case["expected"]


def test_the_philox_mask_follows_its_definition():
    key, groups = jnp.uint32([5, 6]), jnp.arange(25, dtype=jnp.uint32)
    words = np.stack(philox4x32((groups, *[0 * groups] * 3), key), axis=-1).reshape(10, 10)
    expected = words >> 8 >= np.ceil(np.float32(0.3) * 2**24)
    np.testing.assert_array_equal(reference.dropout_mask(key, (10, 10), 0.3), expected)


def test_published_xorwow_streams():
    cases = [
        c for c in vectors("xorwow")["streams"] if c["subsequence"] < 2**14 and c["offset"] < 9
    ]
    assert cases
    for case in cases:
        draws = jax.jit(xorwow_draws, static_argnums=1)(np.uint32(divmod(case["seed"], 2**32)), 16)
        assert draws[case["offset"] :, case["subsequence"]][:8].tolist() == case["outputs"]
