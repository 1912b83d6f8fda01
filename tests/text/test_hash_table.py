import numpy as np
import pytest

from jax_miops._core import native
from jax_miops.ops.ctc_beam import hashing

pytestmark = pytest.mark.boundary


def table_of(keys, values, **options):
    keys, values = np.array(keys, np.uint64), np.array(values, np.uint32).reshape(-1, 2)
    return native.modules["cpu"].hash_table(keys, values, **options)


def test_finds_every_key_and_no_other():
    rng = np.random.default_rng(0)
    for size in [*range(60), 5000]:
        keys = rng.integers(1, 2**64, size + 1, np.uint64)
        values = rng.integers(0, 2**32, (size, 2), np.uint32)
        table = table_of(keys[:-1], values)
        found = [hashing.find(table, key) for key in keys.tolist()]
        assert found == [*map(tuple, values.tolist()), None]
        np.testing.assert_array_equal(table, table_of(keys[:-1], values))


def test_is_four_fifths_full():
    table = table_of(np.arange(1, 100_001), np.zeros((100_000, 2)))
    assert 100_000 * 16 / table.nbytes == pytest.approx(0.8, abs=0.001)


def test_has_the_least_buckets():
    assert table_of([], []).shape == (8,)
    assert table_of([5], [1, 2], least_buckets=64).shape == (64 * 8,)


def test_keeps_the_first_of_equal_keys_and_leaves_out_zero():
    table = table_of([0] + [7] * 99, np.arange(1, 201))
    assert table[table != 0].tolist() == [7, 3, 4]


def unmix(mixed):
    key = (mixed ^ mixed >> 32) * pow(0xD6E8FEB86659FD93, -1, 2**64) % 2**64
    return key ^ key >> 32


def test_grows_until_crowded_keys_fit():
    keys = [unmix(i << 57 | i << 25) for i in range(1, 21)]  # All in the first sixth of a table.
    table = table_of(keys, np.ones((20, 2)))
    assert all(hashing.find(table, key) for key in keys)


def test_refuses_keys_that_no_table_parts():
    with pytest.raises(ValueError, match="collide"):
        table_of([unmix(i) for i in range(1, 6)], np.ones((5, 2)))
