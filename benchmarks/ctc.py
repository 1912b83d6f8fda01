"""CTC's speed, memory and accuracy."""

from collections.abc import Iterator
from typing import Any

import ctc_peers as peers
import jax
from ctc_peers import SHAPES, Batch, Shape
from measure import ON_GPU, Run, Table, check_agreement, normal, peer, run_jax, run_torch, untimed

import jax_miops
import jax_miops.optax

NAMES = list(SHAPES) if ON_GPU else ["ocr", "wav2vec2", "conformer"]
ALIGNED_NAMES = ["wav2vec2", "long"]
FRAMES_AND_SCALES = [(100, 1), (1000, 1), (8000, 1), (40000, 1), (1000, 60)]

# Each size in turn, with points on both sides of every handover between kernel variants.
SHORT, SPEECH = Shape(32, 100, 32, 20), Shape(16, 1500, 64, 100)
SWEEP = [
    *(SHORT._replace(rows=n) for n in (1, 10, 100, 1000, 10000)),
    *(SPEECH._replace(rows=n) for n in (1, 10, 100, 767, 768, 1000)),
    *(SHORT._replace(frames=n) for n in (40, 128, 129, 400, 4000, 40000)),
    *(SHORT._replace(classes=n) for n in (2, 64, 65, 655, 656, 1024, 1025, 8192, 50257)),
    *(SHORT._replace(frames=80, labels=n) for n in (31, 32)),
    Shape(1, 20, 250000, 5),
    *(SPEECH._replace(labels=n) for n in (1, 63, 64, 127, 128, 255, 256, 639, 640, 1024, 1400)),
    Shape(128, 1500, 2048, 700),
]
# The longest row's sizes, and the width to which labels are padded.
RAGGED = [
    (Shape(64, 750, 32, 220), 512),
    (Shape(256, 400, 1024, 90), 256),
    (Shape(512, 200, 500, 40), 128),
    (Shape(1024, 750, 32, 220), 256),
]


def speed() -> Iterator[Table]:
    device, wall, memory = [], [], []
    for name in NAMES:
        batch = Batch.of(SHAPES[name])
        ours, optax, torch = peers.ours(batch), peers.optax(batch), peers.pytorch(batch)
        for other in (optax, torch):
            check_agreement(ours, other, 0.15 if name == "long" else 0.02)  # The peers' own error.
        for rows, clock in ((device, "device"), (wall, "wall")):
            a, b, c = (getattr(run, clock) for run in (ours, torch, optax))
            times = {
                "Ours": a,
                "PyTorch": b,
                "optax": c,
                "PyTorch / ours": b / a,
                "optax / ours": c / a,
            }
            rows.append({"Shape": name, "B, T, C, L": SHAPES[name], **times})
        memory.append(
            {
                "Shape": name,
                "Ours": ours.temp_mb,
                "optax": optax.temp_mb,
                "optax / ours": optax.temp_mb / ours.temp_mb,
            }
        )
    yield Table("CTC loss and gradient", "From float32 logits.", device)
    if ON_GPU:
        yield Table("CTC wall time", "The same calls, under `jit`, waiting for each.", wall)
        yield Table("CTC temporary memory", "In MB, as XLA reports it.", memory)


def variants() -> Iterator[Table]:
    rows = []
    for name in NAMES:
        batch = Batch.of(SHAPES[name])
        ours = peers.ours(batch)
        others = {
            "bfloat16": peers.ours(batch._replace(logits=batch.logits.astype("bfloat16"))),
            "Time major": peers.ours_time_major(batch),
            "Labels padded to 512": peers.ours(batch.padded_to(512)),
            "optax drop-in": peers.with_paddings(jax_miops.optax.ctc_loss, batch),
        }
        for other in others.values():
            check_agreement(ours, other, 0.1)  # bfloat16 changes the logits.
        alone = run_jax(jax_miops.ctc_loss, *batch)
        times = {title: run.device for title, run in others.items()}
        rows.append(
            {
                "Shape": name,
                "float32": ours.device,
                **times,
                "Loss alone": alone.device,
                "Its temporary MB": alone.temp_mb,
            }
        )
    yield Table("CTC variants", "Loss and gradient, except in the last two columns.", rows)


def ragged() -> Iterator[Table]:
    rows = []
    for shape, width in RAGGED:
        batch = Batch.of(shape).ragged().padded_to(width)
        runs = {"Ours": peers.ours, "Time major": peers.ours_time_major, "PyTorch": peers.pytorch}
        ours, *others = results = [run(batch) for run in runs.values()]
        for other in others:
            check_agreement(ours, other, 0.02)
        times = {name: run.device for name, run in zip(runs, results, strict=True)}
        over_floor = ours.device / batch.floor()
        rows.append({"B, T, C, L": shape, "Padded to": width, **times, "Ours / floor": over_floor})
    note = "Loss and gradient. Rows have a third to all of the frames, with labels in proportion."
    yield Table("CTC on ragged batches", note, rows)


def forward_mode() -> Iterator[Table]:
    def loss_and_tangent(direction: jax.Array, logits: jax.Array, *targets: jax.Array) -> Any:
        return jax.jvp(lambda x: jax_miops.ctc_loss(x, *targets), (logits,), (direction,))

    rows = []
    for name in NAMES:
        batch = Batch.of(SHAPES[name])
        direction = normal(batch.logits.shape, seed=1)
        reverse, forward = peers.ours(batch), run_jax(loss_and_tangent, direction, *batch)
        loss, gradient = reverse.result
        check_agreement(forward, Run((loss, (gradient * direction).sum((1, 2)))), 1e-4)
        rows.append(
            {
                "Shape": name,
                "Loss and tangent": forward.device,
                "Loss and gradient": reverse.device,
                "Tangent / gradient": forward.device / reverse.device,
            }
        )
    yield Table("CTC forward mode", "`jax.jvp` beside `jax.vjp`, from float32 logits.", rows)


def greedy_decoding() -> Iterator[Table]:
    rows = []
    for name in NAMES:
        logits = Batch.of(SHAPES[name]).logits
        ours = run_jax(jax_miops.ctc_greedy_decode, logits)
        plain = run_jax(jax_miops.reference.ctc_greedy_decode, logits)
        check_agreement(ours, plain, 0)
        times = {"Ours": ours.marked, "jnp": plain.device, "jnp / ours": plain.device / ours.device}
        rows.append({"Shape": name, **times})
    yield Table("CTC greedy decoding", "Beside our reference, from float32 logits.", rows)


def sweep() -> Iterator[Table]:
    rows = []
    for shape in SWEEP:
        batch = Batch.of(shape)
        ours, torch = peers.ours(batch), peers.pytorch(batch)
        check_agreement(
            ours._replace(result=ours.result[0]),
            torch._replace(result=torch.result and torch.result[0]),
            1e-3,
        )
        rows.append(
            {
                "B, T, C, L": shape,
                "Ours": ours.device,
                "PyTorch": torch.device,
                "PyTorch / ours": torch.device / ours.device,
                "Ours / floor": ours.device / batch.floor(),
                "Our temporary MB": ours.temp_mb,
            }
        )
    yield Table("CTC sweep", "Loss and gradient, varying one size at a time.", rows)


def accuracy() -> Iterator[Table]:
    rows = []
    for frames, scale in FRAMES_AND_SCALES:
        batch = Batch.of(Shape(1, frames, 32, min(frames // 4, 2000)))
        batch = batch._replace(logits=scale * batch.logits)
        exact = peers.exact_gradient(batch)
        runs = {"Ours": peers.ours, "PyTorch": peers.pytorch, "optax": peers.optax}
        with untimed():
            errors = {name: peers.gradient_error(run(batch), exact) for name, run in runs.items()}
        rows.append(
            {"Frames": frames, "Labels": batch.labels.shape[1], "Logit scale": scale, **errors}
        )
    note = (
        "The largest error of the float32 gradient against the float64 reference, with 32 classes."
    )
    yield Table("CTC accuracy", note, rows)


def alignment() -> Iterator[Table]:
    rows = []
    for name in ALIGNED_NAMES:
        batch = Batch.of(SHAPES[name])
        ours = run_jax(lambda *batch: jax_miops.ctc_align(*batch).log_probs.sum(-1), *batch)
        timed = run_jax(jax_miops.ctc_align, *batch)
        theirs = (
            run_torch(_torchaudio_align, batch.logits, batch.labels)
            if peer("torchaudio")
            else Run()
        )
        check_agreement(ours, theirs, 1e-4)
        rows.append(
            {
                "Shape": name,
                "Ours": timed.wall,
                "torchaudio": theirs.wall,
                "torchaudio / ours": theirs.wall / timed.wall,
                "Our device time": timed.device,
            }
        )
    yield Table("CTC alignment", "Wall time. `forced_align` takes one row a call.", rows)


def _torchaudio_align(torch: Any, logits: jax.Array, labels: jax.Array) -> Any:
    align = peer("torchaudio").functional.forced_align
    rows = zip(torch.log_softmax(logits, -1), labels, strict=True)
    return torch.cat([align(scores[None], targets[None])[1] for scores, targets in rows]).sum(-1)
