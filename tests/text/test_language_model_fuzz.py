"""A spoilt file is a `ValueError` or a sound model. MIOPS_FUZZ_ROUNDS makes the test longer."""

import os
import random
import struct

import numpy as np
import pytest

from text.kenlm_writer import TYPES, kenlm_binary
from text.ngram_models import arpa_text, in_mixed_case, load, random_model

pytestmark = [pytest.mark.boundary, pytest.mark.parametrize("kind", ["arpa", *TYPES])]

ROUNDS = int(os.environ.get("MIOPS_FUZZ_ROUNDS", 300))
HEADER_BYTES = 160
TEXTS = [
    b"\n",
    b" ",
    b"\\",
    b"=",
    b"\0",
    b"\xff",
    b"\xc3",
    b"-",
    b"9" * 9,
    b"e99",
    b"nan",
    b"<unk>",
]
NUMBERS = [struct.pack("I", n) for n in (0, 1, 2, 10, 25, 64, 2**24, 2**28, 2**31, 2**32 - 1)]


def file_of(kind, model):
    return arpa_text(model).encode() if kind == "arpa" else kenlm_binary(model, kind)


def spoil(rng, data, pieces):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        place = rng.randrange(rng.choice([min(HEADER_BYTES, len(data)), len(data), len(data)]))
        piece, other = rng.choice(pieces), rng.randrange(len(data))
        match rng.randrange(8):
            case 0:
                data[place:place] = rng.choice([piece, data[other : other + 30]])
            case 1:
                del data[place : place + rng.randint(1, 16)]
            case 2 | 3 | 4:
                data[place : place + len(piece)] = piece
            case _:
                data[place] ^= 1 << rng.randrange(8)
    return bytes(data)


def test_spoilt_files(tmp_path, kind):
    rng = random.Random(kind)
    files = [file_of(kind, random_model(order, sentences=3 * order**2)) for order in (2, 3, 4)]
    files.append(file_of(kind, in_mixed_case(random_model(3), seed=0)))
    loaded = 0
    for _ in range(ROUNDS):
        data = spoil(rng, rng.choice(files), TEXTS if kind == "arpa" else NUMBERS)
        try:
            lm = load(tmp_path, data)
        except ValueError as error:
            assert str(error).startswith(f"{tmp_path / 'model'}: ")
            continue
        loaded += 1
        unigrams = np.asarray(lm.unigrams).view(np.float32).reshape(-1, 2)
        longer = np.asarray(lm.ngrams).view(np.float32).reshape(-1, 4)[:, 2:]
        assert (unigrams < np.inf).all() and (longer < np.inf).all()
        assert np.asarray(lm.words)[3::4].max() < len(unigrams)
        assert lm.score("a b cd zzz e") < np.inf
    assert 0 < loaded < ROUNDS


def test_a_file_that_stops_anywhere_is_refused(tmp_path, kind):
    data = file_of(kind, random_model(3, words=2, sentences=2)).rstrip(b"\n")
    for size in range(len(data)):
        with pytest.raises(ValueError, match="model: "):
            load(tmp_path, data[:size])
