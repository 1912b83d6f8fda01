"""Calls the CTC and alignment targets as a hand-written program would, with nothing in between."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import ShapeDtypeStruct as Result

import jax_miops

PLATFORM = "cpu" if jax.default_backend() == "cpu" else jax_miops.kernel_platforms()[-1]
SIZES = sys.modules[f"jax_miops._{PLATFORM}"]


def operands(logits, labels, frames, label_lengths):
    frames = frames if frames.dtype == bool else np.int32(frames)[..., None]
    return [logits, np.int32(labels), frames, np.int32(label_lengths)[..., None]]


def real_of(logits):
    return np.dtype(jnp.promote_types(logits.dtype, "float32"))


def call(target, arrays, results, **attributes):
    attributes = {"blank": 0, "apply_softmax": 1} | attributes
    typed = {name: np.array(value, np.int64)[()] for name, value in attributes.items()}
    function = jax.ffi.ffi_call(target, results)
    run = jax.jit(lambda *xs: function(*xs, infeasible_loss=np.float64(np.inf), **typed))
    return jax.device_get(run(*arrays))


def loss_results(logits, labels, *_, scratch_rows=1):
    (*rows, width), (frames, classes), real = labels.shape, logits.shape[-2:], real_of(logits)
    word = np.dtype(f"u{real.itemsize}")
    values = SIZES.ctc_scratch_values(
        rows=scratch_rows,
        frames=frames,
        classes=classes,
        label_width=width,
        real_bytes=real.itemsize,
        saves=True,
    )
    return [
        Result((*rows, 1), real),
        Result((*rows, frames, SIZES.ctc_frame_stats_words()), word),
        Result((*rows, SIZES.ctc_row_stats_words()), np.int32),
        Result((*rows, values, 2), word),
        Result((*rows, SIZES.ctc_slots(frames=frames), width), word),
    ]


def align_results(logits, labels, *_):
    (*rows, width), frames, real = labels.shape, logits.shape[-2], real_of(logits)
    words = [
        SIZES.ctc_align_softmax_words(frames=frames, real_bytes=real.itemsize, apply_softmax=True),
        SIZES.ctc_align_move_words(frames=frames, label_width=width),
        SIZES.ctc_align_seam_words(frames=frames, label_width=width),
    ]
    scratch = [Result((*rows, count), np.uint32) for count in words]
    return [Result((*rows, frames), np.int32), Result((*rows, frames), real), *scratch]


def loss_and_saved(batch, **attributes):
    loss, frame_stats, row_stats, _, occupancy = call(
        "miops_ctc", batch, loss_results(*batch), **attributes
    )
    return loss[..., 0], [frame_stats, row_stats, occupancy]


def gradient(batch, saved, **attributes):
    logits, rows = batch[0], batch[1].shape[:-1]
    arrays = [*batch, np.ones((*rows, 1), real_of(logits)), *saved]
    result = Result((*rows, *logits.shape[-2:]), logits.dtype)
    return call("miops_ctc_bwd", arrays, result, **attributes)


def frame_tangents(batch, direction, saved, **attributes):
    result = Result((*batch[1].shape[:-1], direction.shape[-2]), real_of(direction))
    return call("miops_ctc_jvp", [*batch, direction, *saved], result, **attributes)


def alignment(batch, **attributes):
    return call("miops_ctc_align", batch, align_results(*batch), **attributes)[:2]
