"""The signatures of the CTC and alignment targets: what they accept, and what they refuse."""

import jax
import numpy as np
import pytest
from harness import assert_same_bits, normal
from jax import ShapeDtypeStruct as Result

from ctc import direct
from ctc.cases import VARIANTS, padded_for, random_batch

pytestmark = [pytest.mark.parity, pytest.mark.boundary]


def every_result(batch, direction, direction_axes=None, **attributes):
    loss, saved = direct.loss_and_saved(batch, **attributes)
    gradient = direct.gradient(batch, saved, **attributes)
    alignment = direct.alignment(batch, **attributes)
    if direction_axes is not None:
        attributes["direction_axes"] = direction_axes
    return loss, gradient, alignment, direct.frame_tangents(batch, direction, saved, **attributes)


def shared_and_copied(array, axes, copies):
    """Index 0 of each axis that is not listed: followed by copies that are NaN, and broadcast."""
    shared_axes = [axis for axis in range(array.ndim - 2) if axis not in axes]
    first = array[tuple(slice(1 if axis in shared_axes else None) for axis in range(array.ndim))]
    padding = [(0, copies - 1 if axis in shared_axes else 0) for axis in range(array.ndim)]
    return np.pad(first, padding, constant_values=np.nan), np.broadcast_to(first, array.shape)


@pytest.mark.parametrize(
    ("variant", "rows", "logit_axes", "direction_axes", "copies"),
    [
        ("on chip", (5,), (), (0,), 1),
        ("on chip", (2, 3, 2), (0, 2), (1,), 1),
        ("on chip", (2, 1, 3, 2), (0, 2), (2, 3), 2),
        ("short", (3, 4), (0,), (), 3),
        ("medium", (3, 2), (1,), (1,), 1),
    ],
)
def test_shared_logits_give_what_copies_do(variant, rows, logit_axes, direction_axes, copies):
    # With 8 classes every frame is aligned alike, so sums are taken in the same order.
    flat = padded_for(variant, *random_batch(np.prod(rows), 13, 8, 4))
    logits, *rest = direct.operands(*(x.reshape(*rows, *x.shape[1:]) for x in flat))
    shared, copied = shared_and_copied(logits, logit_axes, copies)
    direction, copied_direction = shared_and_copied(normal(1, logits.shape), direction_axes, copies)
    actual = every_result([shared, *rest], direction, direction_axes, logit_axes=logit_axes)
    jax.tree.map(assert_same_bits, actual, every_result([copied, *rest], copied_direction))
    assert np.isfinite(actual[0]).all()


@pytest.mark.parametrize("shape", [(0, 5, 3, 2), (2, 0, 3, 2), (2, 5, 3, 0)])
def test_empty_axes(shape):
    rows, frames, classes, width = shape
    logits = np.zeros((rows, frames, classes), np.float32)
    batch = direct.operands(logits, np.ones((rows, width)), np.full(rows, frames), np.zeros(rows))
    loss, gradient, (path, _), tangents = every_result(batch, logits + np.float32([1, 0, 0]))
    np.testing.assert_allclose(loss, np.full(rows, frames * np.log(classes)), rtol=1e-6)
    np.testing.assert_allclose(gradient[..., 0], np.full((rows, frames), -2 / 3), rtol=1e-6)
    np.testing.assert_allclose(tangents, np.full((rows, frames), -2 / 3), rtol=1e-6)
    np.testing.assert_array_equal(path, np.zeros((rows, frames)))


@pytest.mark.parametrize("dtype", ["float32", "float64"], indirect=True)
def test_any_saved_values_stay_within_their_row(dtype):
    slots = [1e9, 1e30, -1e9, np.nan, np.inf, -np.inf, 11.5, 12, 16]
    frame_counts = [2**31 - 1, -(2**31), 10**9, -1, 0, 13]
    rows = len(slots) * len(frame_counts)
    batch = direct.operands(*random_batch(rows + 2, 12, 6, 5, dtype))
    direction = normal(1, batch[0].shape, dtype)
    _, saved = direct.loss_and_saved(batch)
    frame_stats, row_stats, occupancy = spoilt = [x.copy() for x in saved]
    # Row 0 stays as it was. The last gets random bits, and the others each slot and frame count.
    frame_stats.view(dtype)[1:-1, :, -1] = np.repeat(slots, len(frame_counts))[:, None]
    row_stats[1:-1] = [(0, count) for count in frame_counts] * len(slots)
    for array in (frame_stats[-1], row_stats[-1], occupancy[1:]):
        array.flat = np.frombuffer(np.random.default_rng(0).bytes(array.nbytes), array.dtype)

    gradient = direct.gradient(batch, spoilt)
    tangents = direct.frame_tangents(batch, direction, spoilt)
    assert_same_bits(gradient[0], direct.gradient(batch, saved)[0])
    assert_same_bits(tangents[0], direct.frame_tangents(batch, direction, saved)[0])
    is_outside = ~(np.abs(frame_stats.view(dtype)[1:-1, 0, -1]) < 12)
    assert not gradient[1:-1][is_outside].any()
    assert not tangents[1:-1][is_outside].any()


def valid_call(target):
    batch = direct.operands(*padded_for("short", *random_batch(2, 12, 6, 5)))
    logits = batch[0]
    loss, frame_stats, row_stats, _, occupancy = results = direct.loss_results(*batch)
    saved = [np.zeros(x.shape, x.dtype) for x in (frame_stats, row_stats, occupancy)]
    return {
        "miops_ctc": (batch, results),
        "miops_ctc_bwd": ([*batch, np.ones(loss.shape, loss.dtype), *saved], [logits]),
        "miops_ctc_jvp": ([*batch, logits, *saved], [logits[..., 0]]),
        "miops_ctc_align": (batch, direct.align_results(*batch)),
    }[target]


def assert_refused(target, arrays, results, message, **attributes):
    results = [Result(x.shape, x.dtype) for x in results]
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=f"{target}: .*{message}"):
        direct.call(target, arrays, results, **attributes)


TARGETS = ["miops_ctc", "miops_ctc_bwd", "miops_ctc_jvp", "miops_ctc_align"]


@pytest.mark.parametrize("target", TARGETS)
def test_each_array_is_checked(target):
    arrays, results = valid_call(target)
    direct.call(target, arrays, [Result(x.shape, x.dtype) for x in results])
    everything = [*arrays, *results]
    for position, array in enumerate(everything):
        fewer_rows = np.zeros((1, *array.shape[1:]), array.dtype)
        for wrong in (fewer_rows, np.zeros(array.shape, np.int16)):
            changed = [*everything[:position], wrong, *everything[position + 1 :]]
            assert_refused(target, changed[: len(arrays)], changed[len(arrays) :], "must")
    assert_refused(target, arrays[:-1], results, "is missing")
    assert_refused(target, [*arrays, arrays[0]], results, "number of operands")


@pytest.mark.parametrize(
    ("target", "attributes", "message"),
    [
        ("miops_ctc", {"blank": 6}, "blank must be from 0 to 5"),
        ("miops_ctc_align", {"blank": -1}, "blank must be from 0 to 5"),
        ("miops_ctc_bwd", {"apply_softmax": 2}, "apply_softmax must be from 0 to 1"),
        ("miops_ctc", {"logit_axes": [1]}, "logit_axes must list batch axes"),
        ("miops_ctc_bwd", {"logit_axes": [0, 0]}, "logit_axes must list batch axes"),
        ("miops_ctc_jvp", {"direction_axes": [-1]}, "direction_axes must list batch axes"),
    ],
)
def test_attributes_are_checked(target, attributes, message):
    assert_refused(target, *valid_call(target), message, **attributes)


def test_shared_logits_need_a_row():
    (logits, *rest), results = valid_call("miops_ctc")
    assert_refused("miops_ctc", [logits[:0], *rest], results, "batch shape", logit_axes=())


def test_alignment_takes_no_mask():
    arrays, results = valid_call("miops_ctc_align")
    arrays[2] = np.ones(arrays[0].shape[:-1], bool)
    assert_refused("miops_ctc_align", arrays, results, "not a mask")


@pytest.mark.parametrize(
    ("target", "position"), [("miops_ctc", 3), ("miops_ctc_align", 2), ("miops_ctc_align", 3)]
)
def test_scratch_cannot_be_any_smaller(target, position):
    arrays, results = valid_call(target)
    rows, length, *rest = results[position].shape
    results[position] = Result((rows, length - 1, *rest), results[position].dtype)
    assert_refused(target, arrays, results, f"must hold at least {length} ")


@pytest.mark.parametrize("variant", VARIANTS)
def test_symbolic_scratch_has_room_for_any_path(variant):
    def scratch(x):
        frames, classes, width = x.shape
        values = direct.SIZES.ctc_scratch_values(
            rows=1, frames=frames, classes=classes, label_width=width, real_bytes=4, saves=True
        )
        seams = direct.SIZES.ctc_align_seam_words(frames=frames, label_width=width)
        return jax.numpy.array(values), jax.numpy.array(seams)

    symbolic = Result(jax.export.symbolic_shape("t, c, l"), bool)
    frames, width = VARIANTS[variant]
    x = np.zeros((frames + 3, 2, width + 1), bool)
    room = jax.export.export(jax.jit(scratch))(symbolic).call(x)
    assert (np.array(room) >= np.array(scratch(x))).all()
