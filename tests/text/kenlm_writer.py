"""Writes a small model as each type of KenLM binary. Every prefix and suffix must be in it."""

import bisect
import functools
import struct

from text.ngram_models import Model, by_order

TYPES = ["probing", "rest", "trie", "quantized", "compressed", "quantized and compressed"]
MAGIC = b"mmap lm http://kheafield.com/code format version 5\n".ljust(56, b"\0")
MULTIPLIER = 1.5
SCORE_BITS, BACK_OFF_BITS, MOST_HIGH_BITS = 6, 5, 22
MASK = 2**64 - 1
SECOND_COPY = "#2"


def kenlm_binary(model: Model, kind: str) -> bytes:
    is_trie = kind not in ("probing", "rest")
    counts = [len(ngrams) for ngrams in by_order(model)]
    counts[0] += is_trie and ("<unk>",) not in model
    model = {("<unk>",): (-100.0, 0.0)} | model
    words = [word for (word,) in by_order(model)[0]]
    if is_trie:
        words[1:] = sorted(words[1:], key=_murmur)

    data = MAGIC + struct.pack("3f3IQ", 0, 1, -0.5, 1, 2**32 - 1, 0, 1)
    data += struct.pack("BfIBI", len(counts), MULTIPLIER, TYPES.index(kind), 1, is_trie)
    data += struct.pack(f"{len(counts)}Q", *counts) + bytes(4)
    ids = {word: i for i, word in enumerate(words)}
    model = {tuple(map(ids.get, ngram)): weights for ngram, weights in model.items()}
    if is_trie:
        data = _with_trie(data, model, words, "quantized" in kind, "compressed" in kind)
    else:
        data += _probing(model, words, counts, kind == "rest")
    return data + b"".join(_spelt(word) + b"\0" for word in words)


def _spelt(word):
    """A model's key can hold a word only once, so its second copy ends in SECOND_COPY."""
    return word.removesuffix(SECOND_COPY).encode()


def _murmur(word):
    """MurmurHash64A, for under 8 bytes."""
    data, factor = _spelt(word)[:7], 0xC6A4A7935BD1E995
    key = (len(data) * factor ^ int.from_bytes(data, "little")) * factor & MASK
    key = (key ^ key >> 47) * factor & MASK
    return key ^ key >> 47


def _key(ngram):
    def with_earlier(key, word):
        return (key * 8978948897894561157 ^ (word + 1) * 17894857484156487943) & MASK

    return functools.reduce(with_earlier, reversed(ngram))


def _probing(model, words, counts, has_rest):
    suffixes = {ngram[1:] for ngram in model}

    def weights(ngram):
        score, back_off = model[ngram]
        if len(ngram) == len(counts):
            return struct.pack("f", score)
        flagged = -score if ngram in suffixes else score
        return struct.pack("2f", flagged, back_off) + struct.pack("f", score / 2) * has_rest

    def table(count, entries):
        buckets = [None] * max(count + 1, int(MULTIPLIER * count))
        for key, value in entries:
            place = key % len(buckets)
            while buckets[place]:
                place = (place + 1) % len(buckets)
            buckets[place] = struct.pack("Q", key) + value
        return b"".join(bucket or bytes(8 + len(value)) for bucket in buckets)

    unigrams, *longer = by_order(model)
    data = struct.pack("2I", 0, len(words))
    data += table(counts[0], [(_murmur(w), struct.pack("I", i)) for i, w in enumerate(words) if i])
    data += b"".join(map(weights, unigrams)).ljust((counts[0] + 1) * len(weights((0,))), b"\0")
    for ngrams in longer:
        data += table(len(ngrams), [(_key(ngram), weights(ngram)) for ngram in ngrams])
    return data


def _with_trie(data, model, words, is_quantized, is_compressed):
    orders = [sorted(ngram[::-1] for ngram in ngrams) for ngrams in by_order(model)]
    model = {ngram[::-1]: weights for ngram, weights in model.items()}

    def links(n):
        return [bisect.bisect(orders[n + 1], each) for each in orders[n]] + [len(orders[n + 1])]

    # Each table holds every weight of `random_model`. KenLM keeps two back-offs for its zeros.
    scores = [-i / 16 for i in range(2**SCORE_BITS)]
    back_offs = [-0.0, *(0.0 - i / 16 for i in range(2**BACK_OFF_BITS - 1))]

    def weight_fields(score, back_off, is_last):
        if is_quantized:
            index = [] if is_last else [(back_offs.index(back_off, 1), BACK_OFF_BITS)]
            return [*index, (scores.index(score), SCORE_BITS)]
        score, back_off = struct.unpack("2I", struct.pack("2f", -score, back_off))
        return [(score, 31)] if is_last else [(score, 31), (back_off, 32)]

    data += struct.pack(f"{len(words) + 1}Q", len(words) - 1, *map(_murmur, words[1:]), 0)
    if is_quantized:
        tables = (scores + back_offs) * (len(orders) - 2) + scores
        data += struct.pack(f"3B5x{len(tables)}f", 2, SCORE_BITS, BACK_OFF_BITS, *tables)
    for weights, link in zip([*map(model.get, orders[0]), (0, 0)], links(0), strict=True):
        data += struct.pack("2fQ", *weights, link)
    data += bytes(16)

    for n in range(1, len(orders)):
        is_last = n == len(orders) - 1
        records = [
            [(each[-1], len(words).bit_length()), *weight_fields(*model[each], is_last)]
            for each in orders[n]
        ]
        records.append([(0, width) for _, width in records[0]])
        if not is_last:
            width = len(orders[n + 1]).bit_length()
            if is_compressed:
                block, width = _high_bits(links(n), width, len(data))
                data += block
            for record, link in zip(records, links(n), strict=True):
                record.append((link % 2**width, width))
        data += _packed(field for record in records for field in record)
    return data


def _high_bits(links, width, offset):
    """The block that holds them, and the width of the low bits."""
    choices = range(min(width, MOST_HIGH_BITS) + 1)
    width -= min(choices, key=lambda high: 64 * (links[-1] >> width - high) - len(links) * high)
    firsts = [bisect.bisect_left(links, high << width) for high in range((links[-1] >> width) + 1)]
    padding = -offset % 8
    block = bytes([0, MOST_HIGH_BITS]).ljust(padding + 8, b"\0")
    return block + struct.pack(f"{len(firsts)}Q", *firsts) + bytes(7 - padding), width


def _packed(fields):
    number = size = 0
    for value, width in fields:
        number |= value << size
        size += width
    return number.to_bytes((size + 7) // 8 + 8, "little")
