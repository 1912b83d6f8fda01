"""The `ctc` commands."""

import argparse
from collections.abc import Sequence
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np

from jax_miops._core.cases import value_and_gradient
from jax_miops.driver import data
from jax_miops.driver.direction import Direction, Output
from jax_miops.driver.flags import Parser, integer, vector


def add_flags(parser: Parser) -> None:
    parser.common_flags(forw="1", iterations="1")
    parser.flag("-n --batchsize", "4", integer(1), "rows")
    parser.flag("-k --input_len", "20", vector, "each row's frames; the last value repeats")
    parser.flag("-l --label_len", "5", vector, "each row's labels; the last value repeats")
    parser.flag("-c --num_class", "9", integer(1), "classes, not counting the blank")
    parser.flag("-b --blank_label_id", "0", int, "the blank, clamped to [0, NUM_CLASS]")
    parser.switch("-m --apply_softmax_layer", "1", "apply the softmax")
    parser.dump_flag()
    parser.ignored("-a --ctcalgo", "0", "the one algorithm is deterministic")
    parser.ignored("-v --verify_path", "1", "there is one reference")
    parser.ignored("-p --parallel", "0", "XLA threads the reference")


def directions(flags: argparse.Namespace, dtype: np.dtype) -> list[Direction]:
    """As in MIOpen, one call gives the loss and the gradient."""
    rows, classes = flags.batchsize, flags.num_class + 1
    given = flags.input_len[:rows], flags.label_len[:rows]
    frames, width = map(max, given)
    scores, states = rows * frames * classes, rows * (frames + 1) * (2 * width + 1)
    data.require_memory(
        4 * scores * dtype.itemsize + 10 * states, (32 * scores + 64 * states) * flags.verify
    )

    random = data.generator()
    input_lengths, label_lengths = (
        np.pad(np.array(lengths, np.int32), (0, rows - len(lengths)), "edge") for lengths in given
    )
    blank = min(max(flags.blank_label_id, 0), classes - 1)
    is_label = np.arange(width) < label_lengths[:, None]
    labels = _labels(random, is_label, input_lengths, classes, blank)
    logits = data.uniform(random, (frames, rows, classes), 0, 0.01, np.float32)
    if flags.apply_softmax_layer:
        logits /= logits.sum(-1, keepdims=True)
    logits = logits.astype(dtype, copy=False)
    if flags.dump_output:
        logits.tofile("dump_probs.bin")
        labels[is_label].tofile("dump_labels.bin")
        label_lengths.tofile("dump_labelLengths.bin")
        input_lengths.tofile("dump_inputLengths.bin")

    options = {"blank": blank, "apply_softmax": flags.apply_softmax_layer, "time_major": True}
    first_wanted = 1 if flags.forw == 2 else 0

    def function(ops: ModuleType, logits: jax.Array, *targets: jax.Array) -> Sequence[object]:
        def loss(logits: jax.Array) -> jax.Array:
            return ops.ctc_loss(logits, *targets, **options)

        return value_and_gradient(loss, logits, jnp.ones(rows))[first_wanted:]

    def output(name: str, tolerance: float, dump_file: str) -> Output:
        return Output(
            name,
            tolerance if dtype == np.float32 else float(jnp.finfo(dtype).eps),
            f"CTC {name} Verifies on CPU and GPU",
            f"CTC {name} FAILED: {{error:g}}",
            dump_file,
        )

    outputs = [
        output("loss", 1e-5, "dump_losses_cpu.bin"),
        output("gradient", 1e-3, "dump_gradients_cpu.bin"),
    ]
    return [
        Direction(
            "Backward" if flags.forw == 2 else "Forward",
            function,
            (logits, labels, input_lengths, label_lengths),
            outputs[first_wanted:],
            "Wall-clock Time CTC Loss Elapsed: {:f} ms",
            "GPU Kernel Time Forward Conv. Elapsed: {:f} ms (average)",
        )
    ]


def _labels(
    random: np.random.Generator, is_label: np.ndarray, frames: np.ndarray, classes: int, blank: int
) -> np.ndarray:
    def frames_needed() -> np.ndarray:
        return is_label.sum(1) + (is_label[:, 1:] & (labels[:, 1:] == labels[:, :-1])).sum(1)

    labels = random.integers(1, classes, is_label.shape, np.int32)
    labels[labels == blank] = blank - 1
    # A repeated label costs a frame, so a row that has none to spare counts through the classes.
    labels[frames_needed() > frames] = np.resize(
        np.delete(np.arange(classes), blank), is_label.shape[1]
    )
    needed = frames_needed()
    for row in np.flatnonzero(needed > frames)[:1]:
        raise ValueError(
            f"row {row}'s labels (-l) need {needed[row]} frames, but -k gives it {frames[row]}"
        )
    return labels
