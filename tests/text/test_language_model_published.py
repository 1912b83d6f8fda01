"""Models that other toolkits wrote, against KenLM's scores."""

import gzip
import json
import math
import os
import string
from pathlib import Path

import numpy as np
import pytest

from jax_miops import LanguageModel, Vocabulary
from text.ngram_models import RESAVED, load

BOTH_CASES = Vocabulary(["<pad>", "|", *string.ascii_letters])


@pytest.fixture(scope="module")
def cases():
    """Pairs of a path and its scores, from the folder `lm` beside MIOPS_VECTORS."""
    if not os.environ.get("MIOPS_VECTORS"):
        pytest.skip("MIOPS_VECTORS is not set")
    folder = Path(os.environ["MIOPS_VECTORS"]).parent / "lm"
    listed = json.loads((folder / "scores.json").read_text())["cases"]
    return [(folder / case["file"], case) for case in listed]


def check(lm, case):
    assert lm.order == case["order"]
    np.testing.assert_allclose(
        [lm.score(each["text"]) / math.log(10) for each in case["sentences"]],
        [each["bos_eos"] for each in case["sentences"]],
        **case["tolerance"],
        err_msg=case["file"],
    )


def test_as_published(cases):
    assert {case["format"] for _, case in cases} == {"arpa", "kenlm_probing", "kenlm_trie"}
    for path, case in cases:
        check(LanguageModel.load(path, BOTH_CASES), case)


@pytest.mark.parametrize("way", RESAVED)
def test_saved_in_other_ways(cases, tmp_path, way):
    for path, case in cases:
        if case["format"] == "arpa":
            data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
            check(load(tmp_path, RESAVED[way](data.decode()), BOTH_CASES), case)
