"""The Philox and XORWOW masks in jnp, using only 32-bit integers."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from jax_miops._core.types import AnyArray, Shape

_SUBSEQUENCE_BITS = 14
_WORD_BITS = np.arange(32, dtype=np.uint32)


def philox_mask(key: jax.Array, rate: AnyArray, shape: Shape) -> jax.Array:
    high, low = _indices(shape)
    zero = jnp.zeros_like(low)
    words = philox4x32((low >> 2 | high << 30, high >> 2, zero, zero), key)
    word = jax.lax.select_n((low & 3).astype(jnp.int32), *words)
    return word >> 8 >= jnp.ceil(rate * 2**24).astype(jnp.uint32)


def philox4x32(counter: tuple[jax.Array, ...], key: jax.Array) -> tuple[jax.Array, ...]:
    a, b, c, d = counter
    k0, k1 = jnp.asarray(key)
    for _ in range(10):
        a_high, a_low = _multiply(a, 0xD2511F53)
        c_high, c_low = _multiply(c, 0xCD9E8D57)
        a, b, c, d = c_high ^ b ^ k0, c_low, a_high ^ d ^ k1, a_low
        k0, k1 = k0 + np.uint32(0x9E3779B9), k1 + np.uint32(0xBB67AE85)
    return a, b, c, d


def _multiply(word: jax.Array, factor: int) -> tuple[jax.Array, jax.Array]:
    """The high and low words of a product."""
    word_high, word_low = word >> 16, word & 0xFFFF
    factor_high, factor_low = factor >> 16, factor & 0xFFFF
    middle = word_high * factor_low + (word_low * factor_low >> 16)
    other_middle = word_low * factor_high + (middle & 0xFFFF)
    return word_high * factor_high + (middle >> 16) + (other_middle >> 16), word * np.uint32(factor)


def _indices(shape: Shape) -> tuple[jax.Array, jax.Array]:
    """The high and low words of each element's row-major index."""
    size = math.prod(shape)
    if jax.export.is_symbolic_dim(size) or size < 2**31:
        low = jnp.zeros(shape, jnp.uint32)
        for axis, length in enumerate(shape):
            position = jax.lax.broadcasted_iota(jnp.uint32, shape, axis)
            low = low * jnp.asarray(length, jnp.uint32) + position
        return jnp.zeros_like(low), low
    blocks = (-(-size // 2**16), 2**16)
    block, position = (jax.lax.broadcasted_iota(jnp.uint32, blocks, axis) for axis in (0, 1))
    high, low = (x.reshape(-1)[:size].reshape(shape) for x in (block >> 16, block << 16 | position))
    return high, low


def xorwow_mask(key: jax.Array, rate: AnyArray, shape: Shape) -> jax.Array:
    size = math.prod(shape)
    draws = xorwow_draws(key, -(-size // 2**_SUBSEQUENCE_BITS)).reshape(-1)[:size].reshape(shape)
    return draws.astype(jnp.float32) * 2**-32 + 2**-32 > rate


def xorwow_draws(key: jax.Array, count: int) -> jax.Array:
    """The first `count` draws of each subsequence, as `[count, 16384]`."""
    a = np.uint32(1228688033) * (key[1] ^ np.uint32(0x2C7F967F))
    b = np.uint32(2073658381) * (key[0] ^ np.uint32(0xA03697CB))
    seeded = jnp.stack([123456789 + a, 362436069 ^ a, 521288629 + b, 88675123 ^ b, 5783321 + a])
    bits = (seeded[:, None] >> _WORD_BITS[None] & 1).reshape(1, 160).astype(jnp.float32)
    for jump in _subsequence_jumps():
        bits = jnp.concatenate([bits, bits @ jump % 2])
    words = bits.astype(jnp.uint32).reshape(-1, 5, 32) << _WORD_BITS[None, None]

    def draw(state: list[jax.Array], _: None) -> tuple[list[jax.Array], jax.Array]:
        *words, weyl = state
        state = [*_xorwow_step(words), weyl + 362437]
        return state, state[4] + state[5]

    first = [*words.sum(-1, dtype=jnp.uint32).T, 6615241 + a + b]
    return jax.lax.scan(draw, first, length=count)[1]


def _xorwow_step(words: list[jax.Array]) -> list[jax.Array]:
    t = words[0] ^ words[0] >> 2
    return [*words[1:], words[4] ^ words[4] << 4 ^ t ^ t << 1]


@functools.cache
def _subsequence_jumps() -> list[np.ndarray]:
    """The matrices over GF(2) that move a row of state bits on by 1, 2, 4, ... subsequences."""
    basis = (np.eye(160, dtype=np.uint32).reshape(160, 5, 32) << _WORD_BITS).sum(-1, np.uint32)
    stepped = np.stack(_xorwow_step(list(basis.T)), axis=-1)
    powers = [(stepped[..., None] >> _WORD_BITS & 1).reshape(160, 160).astype(np.float32)]
    while len(powers) < 67 + _SUBSEQUENCE_BITS:
        powers.append(powers[-1] @ powers[-1] % 2)
    return powers[67:]
