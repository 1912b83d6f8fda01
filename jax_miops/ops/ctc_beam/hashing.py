"""The hash table and its keys. src/language_model/hash_table.h describes them."""

import struct

import numpy as np

WORDS_PER_BUCKET = 8
BYTE_FACTOR = 0x9E3779B97F4A7C15
_MASK = 2**64 - 1


def mix(key: int) -> int:
    key = (key ^ key >> 32) * 0xD6E8FEB86659FD93 & _MASK
    return key ^ key >> 32


def with_earlier_word(key: int, word: int) -> int:
    return (key * 8978948897894561157 ^ (word + 1) * 17894857484156487943) & _MASK


def word_key(spelling: bytes, start: int = 0) -> int:
    for byte in spelling:
        start = (start * BYTE_FACTOR + byte + 1) & _MASK
    return start


def extended(word: int, key: int, factor: int) -> int:
    """The key of a word with more bytes, of that key and factor."""
    return (word * factor + key) & _MASK


def followed_by(sequence: int, item: int) -> int:
    """The key of a sequence of labels or words, with one more. The empty sequence has key 0."""
    return mix((sequence * BYTE_FACTOR + item + 1) & _MASK)


def find(table: np.ndarray, key: int) -> tuple[int, int] | None:
    """The two values of a key."""
    mixed, buckets = mix(key), table.size // WORDS_PER_BUCKET
    for half in (mixed >> 32, mixed & 0xFFFFFFFF):
        start = (half * buckets >> 32) * WORDS_PER_BUCKET
        bucket = table[start : start + WORDS_PER_BUCKET].tobytes()
        for stored, first, second in struct.iter_unpack("QII", bucket):
            if stored == key != 0:
                return first, second
    return None


def as_float(bits: int) -> float:
    return struct.unpack("f", struct.pack("I", bits))[0]


def as_bits(value: float) -> int:
    return struct.unpack("I", struct.pack("f", value))[0]
