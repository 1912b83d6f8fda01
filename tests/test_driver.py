import importlib.metadata
import itertools
import json
import os
import re
import shlex

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import python, vectors

import jax_miops
from jax_miops.driver.main import parse
from jax_miops.driver.verify import rms_range
from jax_miops.ops.dropout import masked

SMALL_CAT = "-1 3x5x2 -2 3x4x2 -d 1"


def directions_of(line):
    flags = parse(shlex.split(line))
    return flags.op.directions(flags, jnp.dtype(flags.dtype))


@pytest.mark.parametrize(
    ("line", "results"),
    [
        ("softmarginloss", 1),
        ("softmarginloss -D 32x80x870 -S 69600x1x80", 1),
        ("softmarginlossfp16 -t 1 -R sum -F 1 -D 90000", 1),
        ("softmarginlossfp16 -t 1 -R mean -F 2 -D 500000", 1),
        ("softmarginlossbfp16 --forw 0 --contiguous 0 --stride -1 --reduce mean", 2),
        ("softmarginloss -D 3x0 -F 0", 2),
        ("softmarginloss -D 4x3,3x1 -F 3", 2),
        ("cat -1 2x3x1x1,NCHW -2 1x3x1x1,3x1x1x1,NCHW -F 3", 2),
        ("dropout -F 3", 2),
        ("ctc -F 3", 2),
        ("catfp16 -F 0 -d -1 " + " ".join(f"-{i} 2x{i}" for i in range(1, 9)), 2),
        ("catbfp16 -F 2 --input1 4x3 --input2 '' --input5 1x3", 1),
        ("dropout -F 1 -d 4 -e 0 -l 0 -m 0 -p 0.500000", 1),
        ("dropoutfp16 -d 16,4,8 -e 1 -p 0.3 -f 1 -u 1", 2),
        ("dropoutbfp16 -d '7 9' -e 1 -p 1", 2),
        ("ctc -a 0 -b 0 -c 9 -m 1 -n 4 -l 5,5,5,5 -k 20,20,20,20", 2),
        ("ctcfp16 -m 0 -b 1000 -a 1 -v 0 -p 1", 2),
        ("ctcbfp16 -F 2 -c 2 -k 12 -l 12,0", 1),
    ],
)
def test_commands_verify(command, line, results):
    assert command(line).count(" Verifies ") == results


@pytest.mark.parametrize(
    ("line", "wording"),
    [
        (
            "softmarginloss -F 2",
            """Wall-clock Time Backward SoftMarginLoss Elapsed: # ms
            GPU Kernel Time Backward SoftMarginLoss Elapsed: # ms
            Backward SoftMarginLoss Verifies OK on CPU reference (# < #)""",
        ),
        (
            f"cat {SMALL_CAT} -M 1",
            """Wall-clock Time Forward Cat Elapsed: # ms
            GPU Kernel Time Forward Cat Elapsed: # ms
            Forward Cat Verifies OK on multi-threaded CPU reference""",
        ),
        (
            "dropout",
            """Wall-clock Time Dropout Elapsed: # ms
            GPU Kernel Time Forward Dropout. Elapsed: # ms (average)
            Forward Dropout Verifies on CPU and GPU (#)
            Wall-clock Time Backward Dropout Elapsed: # ms
            GPU Kernel Time Backward Dropout. Elapsed: # ms (average)
            CPU Time Backward Dropout. Elapsed: # ms (average)
            Backward Dropout Verifies on CPU and GPU (#)""",
        ),
        (
            "ctc",
            """Wall-clock Time CTC Loss Elapsed: # ms
            GPU Kernel Time Forward Conv. Elapsed: # ms (average)
            CTC loss Verifies on CPU and GPU
            CTC gradient Verifies on CPU and GPU""",
        ),
    ],
    ids=["softmarginloss", "cat", "dropout", "ctc"],
)
def test_lines_keep_miopens_wording(command, line, wording):
    printed = re.sub(r"\d[\d.e+-]*", "#", command(f"{line} -t 1 -w 1"))
    assert printed.splitlines() == [each.strip() for each in wording.splitlines()]


@pytest.mark.parametrize(
    ("op", "line"),
    [
        ("soft_margin_loss", "softmarginloss -F 0"),
        ("cat", f"cat {SMALL_CAT} -F 0"),
        ("dropout", "dropout -d 50"),
        ("masked_dropout", "dropout -d 50 -e 1"),
        ("ctc_loss", "ctc"),
    ],
)
def test_a_wrong_result_fails(command, monkeypatch, op, line):
    right = getattr(jax_miops, op)
    monkeypatch.setattr(jax_miops, op, lambda *args, **options: 1.05 * right(*args, **options))
    printed = command(line, status=1)
    assert printed.count("FAILED") == 2
    assert "Verifies" not in printed


def test_a_given_mask_is_checked_against_other_code(command, monkeypatch):
    monkeypatch.setattr(masked, "apply_mask", lambda x, keep, scale: jnp.where(keep, x, 0))
    assert command("dropout -d 51,3 -e 1", status=1).count("FAILED") == 2
    jax.clear_caches()


def test_json_is_one_object_even_for_nan(command, monkeypatch):
    monkeypatch.setattr(jax_miops, "soft_margin_loss", lambda x, y, reduction: x * jnp.nan)
    report = json.loads(command("softmarginloss --json", status=1))
    assert report["passed"] is False
    assert report["forward"]["outputs"]["loss"]["error"] is None


def test_compare_reports_the_ratio_and_the_bandwidth(command):
    line = f"cat {SMALL_CAT} --compare -V 0"
    assert re.search(r"GB/s; jnp: .* GB/s; speedup [\d.]+x\n$", command(line))
    report = json.loads(command(f"{line} --json"))
    facts = report["forward"]
    assert report["passed"] is None
    assert facts["speedup"] == pytest.approx(facts["jnp_kernel_ms"] / facts["kernel_ms"])
    assert facts["gb_per_s"] * facts["kernel_ms"] * 1e6 == pytest.approx(2 * 54 * 4)


def test_rms_range():
    assert rms_range(np.array([1.0, -4.0]), np.array([1.0, -2.0])) == pytest.approx(2**0.5 / 4)
    assert rms_range(np.zeros(0), np.zeros(0)) == rms_range(np.zeros(3), np.zeros(3)) == 0
    sparse = np.zeros(10**6)
    sparse[-1] = 1e-9
    assert rms_range(sparse.astype(np.float16), sparse) == np.inf


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "command"),
        ("catfp32 -dims 2,32,128 -F 1", "catfp32"),
        ("ctc --batch 3", "--batch"),
        ("ctc -n", "expected one argument"),
        ("ctc -n --", "expected one argument"),
        ("cat -1 99999999999999999999", "at most"),
        ("ctc -n 4x", "'4x'"),
        ("ctc -n 0", "at least 1"),
        ("ctc -k 20,x", "'20,x'"),
        ("ctc -k 9,4", "row 1's labels (-l) need 5 frames"),
        ("ctc -c 1 -k 8", "need 9 frames"),
        ("ctc -n 1000000000000", "memory"),
        ("softmarginloss -D 4x-1", "'4x-1'"),
        ("softmarginloss -D 4x4 -S 1", "a stride for each axis"),
        ("softmarginloss -D 4x4 -S 1000000000000000x1", "memory"),
        ("softmarginloss -D 0 -R mean", "at least one element"),
        ("softmarginloss -R max", "'max'"),
        ("softmarginloss -F 4", "--forw"),
        ("softmarginloss -D 4x4,1", "with strides"),
        ("softmarginloss -D 4,4,4", "with strides"),
        ("cat -1 2x3 -2 2x4", "same shape except on axis 0"),
        ("cat -1 2x3 -2 2x3 -d 2", "axis must be in"),
        ("cat -1 '' -2 ''", "at least one array"),
        ("cat -1 10000000x10000000 -2 1x10000000", "memory"),
        ("dropout -p -0.5", "rate must be in [0, 1]"),
        ("dropout -p nan", "rate must be in [0, 1]"),
        ("dropout -l 4294967296", "at most 4294967295"),
        ("dropout -d 10000000,10000000", "memory"),
    ],
)
def test_bad_input_gives_one_line(command, line, cause):
    (message,) = command(line, status=2).splitlines()
    assert cause in message


def test_negative_values_parse_and_the_last_repeat_wins():
    assert parse(["cat", "-d", "3", "--dim", "-2"]).dim == -2
    (direction,) = directions_of("dropout -F 1 -l -5 -m 1 -m 4294967295")
    assert direction.inputs[0].tolist() == [2**32 - 1, 0]


def test_strides_pick_the_elements():
    dense, transposed, spaced = (
        directions_of(f"softmarginloss {flags}")[0].inputs[0]
        for flags in ("-D 4x3", "-D 3x4 -S 1x3", "-D 2x3 -C 0")
    )
    np.testing.assert_array_equal(transposed, dense.T)
    np.testing.assert_array_equal(spaced, dense[::2])
    assert -1 <= dense.min() < 0 < dense.max() < 1


def test_dropout_dumps(command):
    command("dropoutfp16 -d 5,40 -l 7 -m 9 -o 1")
    keep = jax_miops.dropout_mask(np.uint32([9, 7]), (200,), 0.5, generator="xorwow")
    for source, result in [("in", "fwd_out_cpu"), ("dout", "bwd_out_cpu")]:
        values = np.fromfile(f"dump_{source}.bin", np.float16)
        assert 0 <= values.min() < values.max() < 0.0101
        dumped = np.fromfile(f"dump_{result}.bin", np.float32)
        np.testing.assert_array_equal(dumped, np.where(keep, 2 * values, 0))


def test_ctc_dumps(command):
    command("ctc -n 3 -k 9,7 -l 3,1,2,8 -c 4 -b -1 -o 1")
    labels, label_lengths, input_lengths = (
        np.fromfile(f"dump_{name}.bin", np.int32)
        for name in ("labels", "labelLengths", "inputLengths")
    )
    assert (input_lengths.tolist(), label_lengths.tolist()) == ([9, 7, 7], [3, 1, 2])
    probs, gradients = (
        np.fromfile(f"dump_{name}.bin", np.float32).reshape(9, 3, 5)
        for name in ("probs", "gradients_cpu")
    )
    np.testing.assert_allclose(probs.sum(-1), 1, rtol=1e-6)
    loss, gradient = jax.value_and_grad(jax_miops.ctc_loss)(probs[:7, 2], labels[4:])
    np.testing.assert_allclose(np.fromfile("dump_losses_cpu.bin", np.float32)[2], loss, rtol=1e-5)
    np.testing.assert_allclose(gradients[:7, 2], gradient, atol=1e-5)


def test_help_starts_no_backend():
    done = python("-m", "jax_miops", "ctc", "--help", env={"JAX_PLATFORMS": "missing"})
    assert done.stdout.count("no effect here") == 3


def test_the_version_is_that_of_the_project(command):
    assert command("--version") == f"jax-miops {importlib.metadata.version('jax_miops')}\n"


def test_the_module_exits_with_the_status():
    done = python("-m", "jax_miops", "conv", check=False)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)


def miopen_commands():
    """Each case of MIOpen's own tests."""
    if not os.environ.get("MIOPS_VECTORS"):
        return
    cases = vectors("miopen_shapes")

    def join(sizes, separator="x"):
        return separator.join(map(str, sizes))

    for case in cases["cat"]:
        inputs = " ".join(f"-{i} {join(shape)}" for i, shape in enumerate(case["inputs"], 1))
        yield f"cat -d {case['dim']} {inputs}"
    for case, reduction in itertools.product(cases["softmarginloss"], ["none", "mean"]):
        yield f"softmarginloss -D {join(case['shape'])} -S {join(case['strides'])} -R {reduction}"
    for case in cases["dropout"]:
        options = (case[name] for name in ("shapes", "rates", "seeds", "use_mask"))
        for shape, rate, seed, use_mask in itertools.product(*options):
            high, low = divmod(seed, 2**32)
            yield f"dropout -d {join(shape, ',')} -p {rate} -l {low} -m {high} -e {use_mask:d}"
    for case in cases["ctc"]:
        lengths = f"-k {case['input_len']} -l {case['label_len']}"
        options = (case[n] for n in ("batch", "num_class_without_blank", "apply_softmax", "blank"))
        for rows, classes, softmax, blank in itertools.product(*options):
            yield f"ctc {lengths} -n {rows} -c {classes} -m {softmax:d} -b {blank}"


@pytest.mark.parametrize("line", ["cat", *dict.fromkeys(miopen_commands())])
def test_miopens_shapes_verify(command, line):
    assert line.startswith(parse(line.split()).command)
    if jax.default_backend() != "gpu":
        pytest.skip("MIOpen's shapes take too long without a GPU")
    assert command(f"{line} -F 0").count(" Verifies ") == 2
