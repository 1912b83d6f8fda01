"""Other projects' values, and the inputs of bugs that were reported against them."""

import math
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import on_kernels, vectors

import jax_miops
from transducer.cases import assert_matches_float64, loss_and_gradient, random_batch

OPTIONS = ("blank", "apply_softmax", "durations", "sigma", "fastemit")
is_large = pytest.mark.skipif(not os.environ.get("MIOPS_LARGE"), reason="MIOPS_LARGE is not set")


@pytest.mark.parity
@pytest.mark.parametrize("index", range(16))
def test_a_published_case(index):
    case = vectors("transducer")["cases"][index]
    step = loss_and_gradient(**{name: case[name] for name in OPTIONS if name in case})
    integers = (np.int32(case[name]) for name in ("labels", "input_lengths", "label_lengths"))
    loss, gradient = on_kernels(step, 1.0, np.float32(case["logits"]), *integers)
    loss = loss.astype(np.float64) * case.get("loss_scale", 1)
    np.testing.assert_allclose(loss, case["expected_loss"], **case["tolerance"])
    if case["expected_grad"]:
        clamp = case.get("clamp", np.inf)
        clamped = gradient.clip(-clamp, clamp)
        np.testing.assert_allclose(clamped, case["expected_grad"], **case["tolerance"])


def loss_of_equal_logits(frames, count, classes):
    """Every path has T + U arcs, and the labels may be any U of them but the last."""
    return (frames + count) * math.log(classes) - math.log(math.comb(frames + count - 1, count))


@pytest.mark.parametrize(
    ("shape", "dtype", "reported"),
    [
        pytest.param((1, 272, 275, 500), "bfloat16", 3018.795693, id="more labels than frames"),
        pytest.param((1, 50, 1501, 8), "float32", 3008.544506, id="more labels than threads"),
        pytest.param((33, 256, 64, 4096), "float16", 2497.956259, id="2^31", marks=is_large),
        pytest.param((128, 256, 129, 1024), "bfloat16", 2420.812178, id="2^32", marks=is_large),
    ],
)
def test_equal_logits(shape, dtype, reported):
    rows, frames, columns, classes = shape
    assert loss_of_equal_logits(frames, columns - 1, classes) == pytest.approx(reported)

    @jax.jit
    def step(logits, labels):
        loss, gradient = loss_and_gradient(blank=-1)(jax_miops, 1.0, logits, labels)
        return loss, gradient[:, -1, -1, -2:]

    loss, last = step(jnp.ones(shape, dtype), np.ones((rows, columns - 1), np.int32))
    assert (loss.dtype, last.dtype) == (np.float32, dtype)
    np.testing.assert_allclose(loss, reported, rtol=1e-6)
    # Every path ends on this cell's blank.
    expected = [[1 / classes, 1 / classes - 1]] * rows
    np.testing.assert_allclose(
        last.astype(np.float32), expected, rtol=float(jnp.finfo(dtype).eps) + 1e-5
    )


@pytest.mark.parity
def test_one_frame_no_labels_more_labels_than_frames_and_spare_padding():
    logits, labels, frames, counts = random_batch(
        [2, 1, 1, 3, 2, 3, 8], [2, 1, 0, 0, 11, 20, 21], 5
    )
    batch = [x[:-1] for x in (logits, labels, frames, counts)]
    loss, _ = assert_matches_float64(batch, fastemit=0.01)
    assert loss[3] == pytest.approx(-jax.nn.log_softmax(logits[3, :3, 0])[:, 0].sum())


def test_the_last_class_of_tdt_is_the_last_token():
    logits, labels, *_ = random_batch([3], [2], 1024 + 6)
    options = {"durations": range(5)}
    with pytest.raises(ValueError, match="1025 tokens"):
        jax_miops.transducer_loss(logits, labels, blank=1025, **options)
    by_end, by_number = (
        jax_miops.transducer_loss(logits, labels, blank=b, **options) for b in (-1, 1024)
    )
    assert by_end == by_number
