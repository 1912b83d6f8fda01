"""Every benchmark runs, on tiny inputs. The figures mean nothing, but the results must agree."""

import importlib
import re

import jax.numpy as jnp
import numpy as np
import pytest
from harness import QUICK_CPU, ROOT, python

import jax_miops

SHRUNK = """
import sys
sys.path.insert(0, sys.argv.pop(1))
import beam, beam_peers, cat, ctc, elementwise, encoder, measure, run, shapes, transcripts
import decoder, gradients, transducer
import recurrent, recurrent_models, recurrent_peers

tiny = ctc.SHAPES["tiny"]
measure.SECONDS = 0
ctc.NAMES = ctc.ALIGNED_NAMES = ["tiny"]
ctc.SWEEP, ctc.FRAMES_AND_SCALES = [tiny], [(20, 1)]
ctc.RAGGED = [(tiny, 8)]
elementwise.SIZE, elementwise.STEP_SIZES, elementwise.SHORT_ROWS = 2048, [1024, 2048], 3
shapes.SIZE, shapes.DTYPES = 64, ["float32"]
cat.DTYPES = ["float32"]
cat.CASES = 2 * [("small", (5, None), [3, 1])]
cat.MODEL_SHAPES, cat.OPERAND_COUNTS = cat.CASES[:1], [3]
encoder.SHAPE, encoder.WIDTH, encoder.LAYERS = tiny._replace(rows=32), 16, 1
beam.ROWS, beam.ROUNDS = 2, 1
decoder.KINDS, decoder.WIDE, decoder.STREAM_SECONDS = ["clean"], {}, 20
decoder.LM_WEIGHTS = [0.5]
for settings in beam.OUR_SETTINGS, beam_peers.PYCTCDECODE_SETTINGS, beam_peers.FLASHLIGHT_SETTINGS:
    del settings[1:]
transcripts.SEEDS, transcripts.HOURS = [0], (0.02,)
transducer.SHAPES, transducer.JOINT_NAMES = {"tiny": (2, 5, 3, 6)}, ["tiny"]
transducer.TDT_SHAPES, transducer.DTYPES = [(2, 5, 1, 8)], ["float32"]
transducer.SCALED_SHAPE, transducer.HIDDEN, transducer.CHUNK_FRAMES = (1, 2, 1, 3), 4, (2,)
recurrent.SHAPES = recurrent.SWEEP = recurrent.ACCURACY_SHAPES = [recurrent.Shape(2, 2, 2, 2, 1)]
recurrent.CELLS, recurrent.DTYPES, recurrent_peers.ROUND_SECONDS = ["lstm"], ["float32"], 0
crnn = recurrent_models.MODELS["CRNN"]._replace(inputs=(2, 8, 2), layers=1, width=2, labels=2)
recurrent_models.MODELS = {"CRNN": crnn._replace(convolutions=crnn.convolutions[:1])}
gradients.SIZE, gradients.CTC_SHAPE = 300, tiny
gradients.TRANSDUCER_SHAPE, gradients.RECURRENT_SHAPE = (2, 5, 3, 6), (2, 2, 2)
sys.argv += run.SECTIONS
run.main()
"""


@pytest.mark.slow
def test_every_section_writes_its_tables_and_the_chart_reads_them(tmp_path):
    page, picture = tmp_path / "results.md", tmp_path / "chart.png"
    python("-c", SHRUNK, ROOT / "benchmarks", "--page", page, env=QUICK_CPU)
    written, published = (
        set(re.findall("(?m)^## (.*)", path.read_text()))
        for path in (page, ROOT / "docs/results-h100.md")
    )
    assert published - written == {"CTC wall time", "CTC temporary memory"}  # Only for GPUs.
    python(ROOT / "benchmarks/chart.py", ROOT / "docs/results-h100.md", picture)
    assert picture.read_bytes().startswith(b"\x89PNG")


@pytest.fixture
def benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


@pytest.mark.parametrize("name", ["results-cpu.md", "results-h100.md"])
def test_a_page_opens_with_the_summary_of_its_tables(benchmarks, name):
    page = ROOT / "docs" / name
    summary = benchmarks("summary").summary_of(page)
    assert summary.count("\n") >= 9
    assert page.read_text().split("## ")[1] == f"Summary\n\n{summary}\n"


def test_a_time_with_no_kernel_of_ours_is_marked(benchmarks):
    measure, logits = benchmarks("measure"), np.zeros((4, 3), np.float32)
    with measure.untimed():
        runs = [measure.run_jax(f, logits) for f in (jax_miops.ctc_greedy_decode, jnp.argmax)]
    rows = [{"Ours": run._replace(device=2.0).marked} for run in runs]
    assert benchmarks("report").render("Title", "", rows).endswith("| 2.00 |\n| 2.00† |\n")
