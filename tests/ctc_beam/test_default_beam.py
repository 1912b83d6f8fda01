"""The default beam grows with the model's weight, whether or not that is traced."""

import functools

import jax
import numpy as np
import pytest
from harness import assert_close, assert_same_bits, in_float64, normal, on_kernels

from ctc_beam.test_parity import language
from jax_miops import ctc_beam_search

SIZES = {-1.0: 32, 0.5: 32, 0.625: 64, 0.75: 64, 1.0: 128, 1.125: 256}
LOGITS = normal(0, (2, 8, 9))
LM = jax.device_get(language(9)["lm"])


def hypotheses_in(state):
    totals = np.array(state[..., :2]).view(np.float64)[..., 0]
    return (totals > -np.inf).sum(-1)


@pytest.mark.parity
@pytest.mark.boundary
@pytest.mark.waves
def test_each_row_of_a_grid_has_the_beam_of_its_weight():
    def search(ops, weight, lm, **options):
        return ops.ctc_beam_search(LOGITS, lm=lm, lm_weight=weight, nbest=32, **options)

    def grid(ops, weights, lm):
        return jax.vmap(functools.partial(search, ops), (0, None))(weights, lm)

    results = on_kernels(grid, np.float32([*SIZES]), LM)
    assert hypotheses_in(results.state).T.tolist() == [[*SIZES.values()]] * 2
    for i, (weight, size) in enumerate(SIZES.items()):
        alone = on_kernels(functools.partial(search, beam_size=size), np.float32(weight), LM)
        for actual, expected in zip(results[:-1], alone[:-1], strict=True):
            assert_same_bits(actual[i], expected)


@pytest.mark.parametrize(("weight", "size"), SIZES.items())
def test_a_known_weight_gets_no_spare_slots(weight, size):
    assert ctc_beam_search(LOGITS, lm=LM, lm_weight=weight).state.shape[1] == size
    assert ctc_beam_search(LOGITS, lm_weight=weight).state.shape[1] == 32


@pytest.mark.parametrize("x64", [False, True])
def test_a_heavy_weight_needs_no_implicit_promotion(x64):
    with jax.enable_x64(x64), jax.numpy_dtype_promotion("strict"):
        assert hypotheses_in(ctc_beam_search(LOGITS[0], lm=LM, lm_weight=1).state) == 128


@pytest.mark.parity
@pytest.mark.boundary
@pytest.mark.parametrize("weight", [0.5, 0.75])
def test_spare_slots_add_no_classes_to_a_frame(weight):
    def search(ops, weight, given):
        return ops.ctc_beam_search(normal(1, (1, 3, 90)), lm_weight=weight, nbest=32, **given)[:-1]

    traced = on_kernels(search, np.float32(weight), language(90))
    known = on_kernels(lambda ops, given: search(ops, weight, given), language(90))
    jax.tree.map(assert_same_bits, traced, known)
    expected = in_float64(search, np.float32(weight), language(90))
    jax.tree.map(functools.partial(assert_close, ulps=16, atol=2e-5), traced, expected)


@pytest.mark.parity
@pytest.mark.boundary
def test_the_beam_follows_the_weight_through_a_stream():
    def search(ops, lm):
        results, state = [], None
        for start, options in enumerate([{}, {"lm_weight": 1}, {}, {"lm_weight": 1, "lm": None}]):
            chunk = LOGITS[:1, 2 * start :][:, :2]
            results.append(ops.ctc_beam_search(chunk, state=state, **{"lm": lm} | options))
            state = results[-1].state
        return results

    for size, *both in zip(
        [32, 128, 32, 32], on_kernels(search, LM), in_float64(search, LM), strict=True
    ):
        assert [hypotheses_in(each.state).item() for each in both] == [size, size]
        jax.tree.map(functools.partial(assert_close, atol=2e-5), *(each[:-1] for each in both))


@pytest.mark.parametrize("first_weight", [0.5, 1.0])
def test_scan_carries_a_fixed_state_with_a_traced_weight(first_weight):
    state = ctc_beam_search(LOGITS[:, :0], lm=LM, lm_weight=first_weight, max_labels=8).state

    @jax.jit
    def search(weight):
        def take_chunk(state, chunk):
            return ctc_beam_search(chunk, lm=LM, lm_weight=weight, state=state).state, None

        return jax.lax.scan(take_chunk, state, np.stack(np.split(LOGITS, 2, 1)))[0]

    whole = ctc_beam_search(LOGITS, lm=LM, lm_weight=1, beam_size=state.shape[1], max_labels=8)
    assert_same_bits(search(1.0), whole.state)
