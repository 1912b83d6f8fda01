"""What users stored or wrote against a release must keep working. Never edit a stored file."""

import dataclasses
import inspect
import os
import pickle
import pkgutil

import flax.linen
import jax
import numpy as np
import optax
import pytest
import stored
from harness import CPU_MODULE, ROOT, assert_same_bits, targets_in
from op_table import SIGNATURES

import jax_miops.linen
import jax_miops.optax

EXPORTS = sorted(ROOT.glob("tests/*/stored/*.npz"))
TOLERANCES = {"float64": 1e-12, "float32": 2e-5, "float16": 1e-3}


def as_on_a_gpu(exported):
    """An export has a branch for each platform. This makes the CPU take the AMD one."""
    swapped = [{"cpu": "rocm", "rocm": "cpu"}.get(name, name) for name in exported.platforms]
    return dataclasses.replace(exported, platforms=tuple(swapped))


@pytest.mark.parity
@pytest.mark.boundary
@pytest.mark.parametrize("file", EXPORTS, ids=lambda file: f"{file.parts[-3]}/{file.stem}")
def test_a_stored_export_gives_its_results(file):
    exported, inputs, expected = stored.load(file)
    targets = set(targets_in(exported.mlir_module()))
    assert targets
    if os.environ.get("MIOPS_OPS") and not targets <= set(CPU_MODULE.targets):
        pytest.skip("MIOPS_OPS leaves its op out")
    # The emulator's handlers are a GPU's, so they get the scratch sizes that were stored for one.
    if CPU_MODULE.architectures and "rocm" in exported.platforms:
        exported = as_on_a_gpu(exported)
    with jax.enable_x64(inputs[0].dtype == np.float64):
        if exported.nr_devices > 1:
            mesh = jax.sharding.Mesh(np.reshape(jax.devices("cpu"), (4, 2)), ("a", "b"))
            inputs = jax.device_put(inputs, list(exported.in_shardings_jax(mesh)))
        results = jax.device_get(exported.call(*inputs))
    is_exact = file.parts[-3] in ("cat", "dropout")
    for actual, released in zip(results, expected, strict=True):
        tolerance = 0 if is_exact else TOLERANCES.get(released.dtype.name, 0)
        np.testing.assert_allclose(actual, released, rtol=tolerance, atol=tolerance, strict=True)


@pytest.mark.parity
@pytest.mark.skipif(not CPU_MODULE.architectures, reason="needs the emulator's GPU handlers")
@pytest.mark.skipif("miops_ctc" not in CPU_MODULE.targets, reason="MIOPS_OPS leaves CTC out")
def test_a_gpu_handler_would_notice_too_little_scratch():
    exported, inputs, _ = stored.load(ROOT / "tests/ctc/stored/v2_long.npz")
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="scratch"):
        jax.block_until_ready(exported.call(*inputs))  # With the CPU's sizes.


def test_every_target_has_a_stored_export_for_each_platform():
    exports = [stored.load(file)[0] for file in EXPORTS]
    programs = [
        each.mlir_module() for each in exports if {"cpu", "cuda", "rocm"} <= {*each.platforms}
    ]
    assert set(targets_in("".join(programs))) >= set(CPU_MODULE.targets)


def unpickled(name, version=1):
    return pickle.loads((ROOT / f"tests/pickles/v{version}_{name}.pickle").read_bytes())


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("Alignment", {"path": [1, 0], "log_probs": np.log([0.75, 0.5])}),
        ("Decoding", {"labels": [2, 1, -1, -1], "lengths": 2}),
        ("Span", {"label": 7, "start": 1, "end": 3, "score": 1.0}),
    ],
)
def test_pickled_results(name, fields):
    result = unpickled(name.lower())
    assert type(result) is getattr(jax_miops, name) is getattr(jax_miops.reference, name)
    assert result._fields == tuple(fields)
    for actual, expected in zip(result, fields.values(), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-6)
    assert type(pickle.loads(pickle.dumps(result))) is type(result)


def test_pickled_hypotheses_words_and_vocabularies():
    best = unpickled("hypotheses", 2)
    assert type(best) is jax_miops.Hypotheses
    assert (best.labels.tolist(), best.lengths.tolist()) == ([[1, -1]], [1])
    np.testing.assert_allclose(np.exp(best[2:5]), [[0.64], [0.64], [1]], rtol=1e-6)
    assert unpickled("word", 2)._asdict() == {"text": "AB", "start": 1, "end": 3, "score": 0.5}
    assert unpickled("vocabulary", 2).encode("A b")[0].tolist() == [2, 1, 3]


def test_a_pickled_vocabulary_keeps_the_blank_and_delimiter_that_it_had():
    vocabulary = unpickled("vocabulary_defaults", 2)
    assert vocabulary == jax_miops.Vocabulary(["a", "b", "|", " ", "[PAD]"], blank=0, delimiter="|")
    assert vocabulary.decode([0, 1, 2, 1]) == "b b"


def test_a_pickled_vocabulary_keeps_its_tokenizer():
    vocabulary = unpickled("vocabulary", 3)
    assert (vocabulary.blank, vocabulary.decode([1, 2, 6, 0])) == (7, "abc?")
    assert vocabulary.markers == {"?", "<blank>"}
    pytest.importorskip("tokenizers")
    assert vocabulary.encode("abc")[0].tolist() == [1, 2, 6]  # The longest match is "ab", "c".


def test_a_pickled_transcript():
    transcript = unpickled("transcript", 3)
    assert type(transcript) is jax_miops.Transcript
    assert transcript._asdict() == {"text": "AB", "words": [("AB", 1, 3, 0.5)], "score": -0.25}


@pytest.mark.parametrize("api", ["linen", "nnx"])
def test_pickled_layers(api, request):
    key, x = jax.random.key(0), np.ones((2, 9), np.float32)
    if api == "linen":
        actual = unpickled("linen_dropout").apply({}, x, rng=key)
    else:
        request.getfixturevalue("nnx")
        actual = unpickled("nnx_dropout")(x, rngs=key)
    expected = jax_miops.dropout(key, x, 0.25, broadcast_dims=(0,), generator="xorwow")
    assert_same_bits(actual, expected)


def test_pickled_functions():
    """A layer that holds one of our functions pickles it by name."""
    for name, function in unpickled("functions").items():
        assert function.__name__ == name.rpartition(".")[2]
        assert parameters(function) == parameters(pkgutil.resolve_name(name))


@pytest.mark.parametrize(
    "path",
    [
        "ops.cat:cat",
        "ops.ctc:ctc_loss",
        "ops.ctc_align:Alignment",
        "ops.ctc_align:ctc_align",
        "ops.dropout:dropout",
        "ops.dropout:dropout_mask",
        "ops.soft_margin:soft_margin_loss",
    ],
)
def test_import_paths(path):
    assert pkgutil.resolve_name(f"jax_miops.{path}") is getattr(jax_miops, path.partition(":")[2])


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [each.replace(annotation=each.empty) for each in found]


def added_to(theirs, ours):
    """Checks that every call of `theirs` suits `ours`, and returns our other defaults."""
    theirs, ours = parameters(theirs), parameters(ours)
    assert [each for each in ours if each in theirs] == theirs
    return {each.name: each.default for each in ours if each not in theirs}


@pytest.mark.parametrize("ops", [jax_miops, jax_miops.reference], ids=["op", "reference"])
@pytest.mark.parametrize("name", [n for n in jax_miops.reference.__all__ if n.islower()])
def test_signatures(ops, name):
    assert str(inspect.Signature(parameters(getattr(ops, name)))) == f"({SIGNATURES[name]})"


def test_the_drop_in_takes_the_arguments_of_optax():
    assert added_to(optax.ctc_loss, jax_miops.optax.ctc_loss) == {}


@pytest.mark.parametrize("api", ["linen", "nnx"])
def test_the_layers_take_the_arguments_of_flax(api, request):
    if api == "nnx":
        request.getfixturevalue("nnx")
    theirs, ours = (getattr(package, api).Dropout for package in (flax, jax_miops))
    assert added_to(theirs.__init__, ours.__init__) == {"generator": "philox", "fuse": None}
    assert added_to(theirs.__call__, ours.__call__) == {"rate": None}
