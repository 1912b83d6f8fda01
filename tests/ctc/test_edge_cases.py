"""Each of these holds for every variant of the kernels, and for the reference in float64."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import in_float64, normal, on_kernels

import jax_miops
from ctc.cases import VARIANTS, loss_and_gradient, padded_for, uniform_loss

pytestmark = [pytest.mark.parity, pytest.mark.waves]

approx = functools.partial(pytest.approx, rel=2e-6, abs=6e-7)


@pytest.fixture(params=[*VARIANTS, "reference"])
def run(request):
    def run(logits, labels, frames=None, count=None, **options):
        batch = (np.float32(logits), np.int32(labels), frames, count)
        if request.param == "reference":
            return in_float64(loss_and_gradient(**options), 1, *batch)
        padded = padded_for(request.param, *batch)
        loss, gradient = on_kernels(loss_and_gradient(**options), 1, *padded)
        assert (gradient[len(logits) :] == 0).all()
        return loss, gradient[: len(logits)]

    return run


@pytest.mark.parametrize(("zero_infinity", "expected"), [(False, np.inf), (True, 0)])
def test_too_few_frames(run, zero_infinity, expected):
    loss, gradient = run(np.zeros((3, 4)), [2, 2, 3], zero_infinity=zero_infinity)
    assert loss == expected
    assert (gradient == 0).all()


@pytest.mark.parametrize("low", [-np.inf, -1e9, np.finfo(np.float32).min])
def test_a_masked_class(run, low):
    loss, gradient = run([[0, 0, 0, low]] * 3, [1, 2])
    assert loss == approx(1.686399)
    assert np.isfinite(gradient).all()
    assert (gradient[:, 3] == 0).all()


def test_a_masked_blank(run):
    logits = normal(0, (9, 4))
    logits[:, 0] = -np.inf
    loss, gradient = run(logits, [1, 2, 3])
    assert np.isfinite(loss)
    assert (gradient[:, 0] == 0).all()


def test_nan_in_the_padding(run):
    loss, gradient = run([[0] * 3] * 3 + [[np.nan] * 3] * 2, [1, 2], frames=3)
    assert loss == approx(1.686399)
    assert np.isfinite(gradient).all()
    assert (gradient[3:] == 0).all()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize(("apply_softmax", "column"), [(True, 3), (False, 1)])
def test_a_bad_value_in_a_real_frame(run, bad, apply_softmax, column):
    logits = np.zeros((4, 4))
    logits[1, column] = bad
    loss, gradient = run(logits, [1, 2], frames=3, zero_infinity=True, apply_softmax=apply_softmax)
    assert np.isnan(loss)
    assert np.isnan(gradient[:3]).all()
    assert (gradient[3] == 0).all()


@pytest.mark.parametrize("apply_softmax", [True, False])
def test_a_frame_with_nothing_possible(run, apply_softmax):
    loss, gradient = run([[0, 0], [-np.inf] * 2, [0, 0]], [1], apply_softmax=apply_softmax)
    assert loss == np.inf
    assert (gradient == 0).all()


@pytest.mark.parametrize(("labels", "count"), [([], None), ([9, 9], 0)])
def test_no_labels(run, labels, count):
    loss, gradient = run(np.zeros((3, 4)), labels, count=count)
    assert loss == approx(4.158883)
    assert gradient == approx(np.array([[-0.75, 0.25, 0.25, 0.25]] * 3))


@pytest.mark.parametrize(("count", "expected"), [(0, 0), (1, np.inf)])
def test_no_frames(run, count, expected):
    loss, gradient = run(np.zeros((3, 4)), [1], frames=0, count=count)
    assert loss == expected
    assert (gradient == 0).all()
    assert jax_miops.ctc_loss(np.zeros((0, 4)), [1], 0, count) == expected


def test_no_rows():
    loss, gradient = loss_and_gradient()(jax_miops, 1, jnp.zeros((0, 3, 4)), np.ones((0, 2), int))
    assert (loss.shape, gradient.shape) == ((0,), (0, 3, 4))


def test_a_very_unlikely_label(run):
    assert run([[0, -2e5, 0]] * 3, [1])[0] == approx(200000.98)


def test_a_huge_loss_is_right_or_infeasible(run):
    for low in (-9e7, -1.5e8, -3e8, -1e12):
        loss, _ = run([[0, low, 0]] * 3, [1])
        assert loss == approx(-low) or (low < -1e8 and loss == np.inf)


def test_a_certain_label(run):
    assert 0 <= run([[0, 18]] * 3, [1])[0] == approx(1.5e-8)


def test_raw_scores_give_minus_the_occupancy(run):
    _, gradient = run(np.log([[0.5, 0.5]] * 2), [1], apply_softmax=False)
    assert gradient == approx(np.array([[-1 / 3, -2 / 3]] * 2))


@pytest.mark.parametrize("labels", [[1], [1, 1, 1]])
def test_unused_raw_scores_have_no_effect(run, labels):
    loss, gradient = run([[5, 5, np.nan, np.inf]] * 6, labels, apply_softmax=False)
    expected_loss, expected = run([[5, 5]] * 6, labels, apply_softmax=False)
    assert 0 > loss == approx(expected_loss)
    assert gradient == approx(np.pad(expected, [(0, 0), (0, 2)]))


@pytest.mark.parametrize("ops", [jax_miops, jax_miops.reference])
def test_the_hessian(ops):
    hessian = jax.hessian(lambda x: ops.ctc_loss(x, [1]))(jnp.zeros((2, 2)))
    assert hessian[0, 0, 0, 0] == approx(1 / 36)


def test_the_closed_form(run):
    assert run(np.zeros((300, 5)), np.arange(90) % 4 + 1)[0] == approx(uniform_loss(300, 5, 90))
