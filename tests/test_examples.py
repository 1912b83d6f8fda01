import re

import numpy as np
import pytest
from harness import QUICK_CPU, ROOT, python

EXAMPLES = ROOT / "examples"


def test_soft_margin():
    assert "loss 0.8048" in python(EXAMPLES / "soft_margin.py").stdout


@pytest.mark.slow
def test_the_ocr_model_learns_to_read(tmp_path):
    picture = tmp_path / "spans.png"
    printed = python(EXAMPLES / "train_ocr.py", "--steps=1000", "--picture", picture).stdout
    assert float(re.fullmatch(r"Character error rate: (.*)%", printed.splitlines()[-1])[1]) < 8
    assert picture.read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_transducer_learns_to_read():
    printed = python(EXAMPLES / "train_transducer.py", "--steps=600").stdout
    assert float(re.fullmatch(r"Character error rate: (.*)%", printed.splitlines()[-1])[1]) < 6


@pytest.mark.slow
def test_two_processes_follow_the_loss_curve_of_one():
    def curve(*flags):
        script = EXAMPLES / "train_sharded.py"
        printed = python(script, "--steps=30", "--batch=16", *flags, env=QUICK_CPU).stdout
        return printed, [float(loss) for loss in re.findall(r"loss (\S+)", printed)]

    (_, one), (printed, two) = curve(), curve("--local=2")
    assert "2 devices in 2 processes" in printed
    assert one[-1] < one[0] / 2
    np.testing.assert_allclose(two, one, rtol=1e-3)
