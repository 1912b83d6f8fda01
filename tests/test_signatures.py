"""Released names, argument orders and defaults. Later releases may only add to them."""

import inspect

import flax.linen
import optax
import pytest

import jax_miops.linen
import jax_miops.optax

_BATCH = "logits, labels, input_lengths=None, label_lengths=None, *, blank=0, apply_softmax=True"
SIGNATURES = {
    "soft_margin_loss": "x, y, *, reduction='mean'",
    "cat": "arrays, axis=0",
    "dropout": "key, x, rate, *, broadcast_dims=(), generator='philox', fuse=False",
    "dropout_mask": "key, shape, rate, *, generator='philox', out_sharding=None",
    "masked_dropout": "x, mask, rate",
    "ctc_loss": f"{_BATCH}, zero_infinity=False, time_major=False",
    "ctc_align": _BATCH,
    "ctc_greedy_decode": "logits, input_lengths=None, *, blank=0",
    "ctc_spans": "path, log_probs, *, blank=0",
}


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [each.replace(annotation=each.empty) for each in found]


def added_to(theirs, ours):
    """Checks that every call of `theirs` suits `ours`, and returns our other defaults."""
    theirs, ours = parameters(theirs), parameters(ours)
    assert [each for each in ours if each in theirs] == theirs
    return {each.name: each.default for each in ours if each not in theirs}


@pytest.mark.parametrize("ops", [jax_miops, jax_miops.reference], ids=["op", "reference"])
@pytest.mark.parametrize("name", SIGNATURES)
def test_functions(ops, name):
    assert str(inspect.Signature(parameters(getattr(ops, name)))) == f"({SIGNATURES[name]})"


def test_named_tuples():
    alignment = jax_miops.ctc_align([[0.0, 1.0]], [1])
    assert alignment._fields == ("path", "log_probs")
    assert jax_miops.ctc_spans(*alignment)[0]._fields == ("label", "start", "end", "score")
    assert jax_miops.ctc_greedy_decode([[0.0, 1.0]])._fields == ("labels", "lengths")


def test_the_drop_in_takes_the_arguments_of_optax():
    assert added_to(optax.ctc_loss, jax_miops.optax.ctc_loss) == {}


@pytest.mark.parametrize("api", ["linen", "nnx"])
def test_the_layers_take_the_arguments_of_flax(api, request):
    if api == "nnx":
        request.getfixturevalue("nnx")
    theirs, ours = (getattr(package, api).Dropout for package in (flax, jax_miops))
    assert added_to(theirs.__init__, ours.__init__) == {"generator": "philox", "fuse": False}
    assert added_to(theirs.__call__, ours.__call__) == {"rate": None}
