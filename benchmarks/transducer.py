"""The transducer loss's speed, memory and accuracy."""

import functools
import itertools
import json
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import transducer_peers as peers
from measure import DTYPES, ON_GPU, Table, check_agreement, copy_rate, normal, run_jax

import jax_miops

# Rows, frames, labels and classes. LibriSpeech's rows have the lengths of a real batch.
SHAPES = {
    "characters": (128, 150, 40, 28),
    "librispeech": (30, 447, 103, 500),
    "pieces": (16, 250, 80, 1024),
    "mandarin": (32, 150, 20, 5000),
    "long": (4, 1500, 300, 128),
}
if not ON_GPU:  # A quarter of the rows.
    SHAPES = {name: (rows // 4, *others) for name, (rows, *others) in SHAPES.items()}
JOINT_NAMES = ["characters", "librispeech", "mandarin"]
TDT_SHAPES = [(16, 188, 60, 1030), (16, 188, 60, 8198)]  # Parakeet's two vocabularies.
SCALED_SHAPE = (16, 250, 80, 512)
HIDDEN = 512
CHUNK_FRAMES = (16, 50)


def transcripts_of(shape: tuple[int, ...], name: str = "") -> list[np.ndarray]:
    rows, frames, width, classes = shape
    lengths = [[frames] * rows, [width] * rows]
    if name == "librispeech":
        batch = json.loads(Path(os.environ["MIOPS_VECTORS"], "transducer.json").read_text())
        real = np.array([batch["librispeech_batch"][f"{n}_lengths"] for n in ("input", "label")])
        lengths = real[:, np.argsort(-real[0])[np.linspace(0, real.shape[1] - 1, rows).astype(int)]]
    labels = np.random.default_rng(0).integers(1, classes, (rows, width))
    return [np.int32(each) for each in (labels, *lengths)]


def batches(names: list[str]) -> Iterator[tuple[str, tuple[int, ...], list[np.ndarray]]]:
    for name in names:
        if name == "librispeech" and not os.environ.get("MIOPS_VECTORS"):
            print("MIOPS_VECTORS is not set, so librispeech is skipped", file=sys.stderr)
        else:
            yield name, SHAPES[name], transcripts_of(SHAPES[name], name)


def logits_of(shape: tuple[int, ...], dtype: str) -> jax.Array:
    rows, frames, width, classes = shape
    return normal((rows, frames, width + 1, classes), dtype)


def step_of(loss: Callable[..., jax.Array]) -> Callable[..., Any]:
    return jax.value_and_grad(lambda *arguments: loss(*arguments).sum())


def speed() -> Iterator[Table]:
    times, errors = [], []
    for name, shape, transcripts in batches(list(SHAPES)):
        real_cells = int(np.dot(transcripts[1], transcripts[2] + 1))
        for dtype in DTYPES if ON_GPU else ["float32"]:
            x = logits_of(shape, dtype)
            ours = run_jax(step_of(jax_miops.transducer_loss), x, *transcripts)
            plain = run_jax(step_of(peers.loss), x, *transcripts)
            torch = peers.torchaudio(x, *transcripts)
            check_agreement(ours, plain, 0.03)  # The peer's own error.
            floor = (2 * real_cells * shape[-1] * x.dtype.itemsize + x.nbytes) / copy_rate()
            times.append(
                {
                    "Shape": name,
                    "B, T, U, C": ", ".join(map(str, shape)),
                    "Dtype": dtype,
                    "Ours": ours.device,
                    "Ours / floor": ours.device / floor,
                    "torchaudio / ours": torch.device / ours.device,
                    "jnp / ours": plain.device / ours.device,
                }
            )
            if dtype == "float32":
                found = {"Ours": ours.result[1], "torchaudio": torch.result, "jnp": plain.result[1]}
                errors.append({"Shape": name, **gradient_errors(found, x, transcripts)})
    note = (
        "The floor reads the real cells twice and writes every cell, at the rate of a copy. Ours "
        "can beat it, since it reads a cell only once if its occupancy underflows to 0. torchaudio "
        "has no bfloat16, and gets float16."
    )
    yield Table("Transducer loss and gradient", note, times)
    note = "The largest error in the first row's float32 gradient, against jnp in float64."
    yield Table("Transducer accuracy", note, errors)


def gradient_errors(found: dict[str, Any], x: jax.Array, transcripts: list[np.ndarray]) -> dict:
    with jax.enable_x64(True):
        first_row = np.asarray(x[:1], np.float64), *(each[:1] for each in transcripts)
        exact = np.asarray(jax.jit(step_of(peers.loss))(*first_row)[1])
    return {
        name: np.nan if gradient is None else float(np.abs(np.asarray(gradient[:1]) - exact).max())
        for name, gradient in found.items()
    }


def durations() -> Iterator[Table]:
    rows = []
    step = step_of(functools.partial(jax_miops.transducer_loss, durations=range(5)))
    for shape, dtype in itertools.product(TDT_SHAPES, DTYPES):
        x, transcripts = logits_of(shape, dtype), transcripts_of((*shape[:3], shape[3] - 5))
        ours = run_jax(step, x, *transcripts).device
        sizes = {"B, T, U, C": ", ".join(map(str, shape)), "Dtype": dtype}
        rows.append({**sizes, "Ours": ours, "Ours / floor": ours / (3 * x.nbytes / copy_rate())})
    yield Table("Transducer with durations", "TDT's loss and gradient, with five durations.", rows)


def joint_step_of(loss: Callable[..., jax.Array]) -> Callable[..., Any]:
    def of_floats(floats: Any, *transcripts: jax.Array) -> jax.Array:
        kernel, bias, e, p = floats

        def joint(e: jax.Array, p: jax.Array) -> jax.Array:
            return jnp.tanh(e + p) @ kernel.astype(e.dtype) + bias.astype(e.dtype)

        return loss(joint, e, p, *transcripts)

    return step_of(of_floats)


def model_of(shape: tuple[int, ...]) -> list[jax.Array]:
    """Untrained, with float32 weights."""
    rows, frames, width, classes = shape
    dtype = "bfloat16" if ON_GPU else "float32"
    kernel = normal((HIDDEN, classes)) / (3 * HIDDEN) ** 0.5
    e, p = (normal((rows, n, HIDDEN), dtype, seed=n) / 2 for n in (frames, width + 1))
    return [kernel, jnp.zeros(classes), e, p]


def joint() -> Iterator[Table]:
    rows = []
    for name, shape, transcripts in batches(JOINT_NAMES):
        in_chunks = (functools.partial(peers.chunked_joint_loss, size=n) for n in CHUNK_FRAMES)
        ours, whole, *chunks = (
            run_jax(joint_step_of(loss), model_of(shape), *transcripts)
            for loss in (jax_miops.transducer_joint_loss, peers.whole_joint_loss, *in_chunks)
        )
        chunked = min(chunks, key=lambda each: each.wall)
        check_agreement(ours, whole, 0.1)
        runs = {"Ours": ours, "jnp": whole, "jnp in chunks": chunked}
        rows.append(
            {"Shape": name}
            | {f"{title}, ms": each.wall / 1000 for title, each in runs.items()}
            | {f"{title}, MB": each.temp_mb for title, each in runs.items()}
        )
    note = (
        f"The loss and all gradients of an untrained `tanh(e + p) @ w + b`, with H {HIDDEN}, in "
        f"{'bfloat16' if ON_GPU else 'float32'}. Wall time, and XLA's temporary memory. The chunks "
        f"are checkpointed, and the quicker of {' and '.join(map(str, CHUNK_FRAMES))} frames."
    )
    yield Table("Transducer joint form", note, rows)


def scaling() -> Iterator[Table]:
    rows = []
    for factor in (1, 10):
        shape = (SCALED_SHAPE[0], factor * SCALED_SHAPE[1], *SCALED_SHAPE[2:])
        transcripts = transcripts_of(shape)
        plain = run_jax(
            step_of(jax_miops.transducer_loss), logits_of(shape, "float32"), *transcripts
        )
        tiled = run_jax(
            joint_step_of(jax_miops.transducer_joint_loss), model_of(shape), *transcripts
        )
        rows.append(
            {
                "B, T, U, C": ", ".join(map(str, shape)),
                "From logits, ms": plain.wall / 1000,
                "From logits, MB": plain.temp_mb,
                "Joint form, ms": tiled.wall / 1000,
                "Joint form, MB": tiled.temp_mb,
            }
        )
    yield Table("Transducer scaling", "Wall time and temporary memory, with the gradients.", rows)
