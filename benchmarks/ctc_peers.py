"""CTC's loss and gradient in each framework. All take a cotangent of ones from memory."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from measure import ON_GPU, Run, copy_rate, normal, peer, run_jax, run_torch

import jax_miops


class Shape(NamedTuple):
    rows: int
    frames: int
    classes: int
    labels: int

    def __str__(self) -> str:
        return ", ".join(map(str, self))


SHAPES = {
    "tiny": Shape(4, 20, 10, 5),
    "ocr": Shape(256, 80, 97, 25),
    "english": Shape(128, 150, 28, 40),
    "mandarin": Shape(128, 150, 5000, 20),
    "wav2vec2": Shape(32, 800, 32, 250),
    "conformer": Shape(32, 500, 1024, 100),
    "long": Shape(4, 8000, 128, 2000),
}


class Batch(NamedTuple):
    logits: jax.Array
    labels: np.ndarray
    input_lengths: np.ndarray
    label_lengths: np.ndarray

    @classmethod
    def of(cls, shape: Shape) -> "Batch":
        labels = np.random.default_rng(0).integers(
            1, shape.classes, (shape.rows, shape.labels), np.int32
        )
        lengths = (np.full(shape.rows, n, np.int32) for n in (shape.frames, shape.labels))
        return cls(normal(shape[:3]), labels, *lengths)

    def padded_to(self, width: int) -> "Batch":
        more = max(0, width - self.labels.shape[1])
        return self._replace(labels=np.pad(self.labels, [(0, 0), (0, more)]))

    def ragged(self) -> "Batch":
        """Rows keep a third to all of their frames, with labels in proportion."""
        shares = np.random.default_rng(1).uniform(1 / 3, 1, len(self.labels))
        frames, counts = (np.ceil(shares * lengths).astype(np.int32) for lengths in self[2:])
        return self._replace(input_lengths=frames, label_lengths=counts)

    def floor(self) -> float:
        """The time to read the real frames twice and write the whole gradient."""
        frame_bytes = self.logits[0, 0].nbytes
        return (2 * int(self.input_lengths.sum()) * frame_bytes + self.logits.nbytes) / copy_rate()


def with_gradient(loss: Callable[..., jax.Array]) -> Callable[..., Any]:
    def loss_and_gradient(cotangent: jax.Array, logits: jax.Array, *rest: Any) -> Any:
        value, pull_back = jax.vjp(lambda x: loss(x, *rest), logits)
        return value, pull_back(cotangent)[0]

    return loss_and_gradient


def ours(batch: Batch) -> Run:
    return run_jax(with_gradient(jax_miops.ctc_loss), _ones(batch), *batch)


def ours_time_major(batch: Batch) -> Run:
    loss = with_gradient(functools.partial(jax_miops.ctc_loss, time_major=True))
    run = run_jax(loss, _ones(batch), batch.logits.swapaxes(0, 1), *batch[1:])
    return run._replace(result=(run.result[0], run.result[1].swapaxes(0, 1)))


def with_paddings(loss: Callable[..., jax.Array], batch: Batch) -> Run:
    paddings = [
        np.zeros(shape, np.float32) for shape in (batch.logits.shape[:2], batch.labels.shape)
    ]
    return run_jax(
        with_gradient(loss), _ones(batch), batch.logits, paddings[0], batch.labels, paddings[1]
    )


def optax(batch: Batch) -> Run:
    return with_paddings(peer("optax").ctc_loss, batch) if peer("optax") else Run()


def pytorch(batch: Batch) -> Run:
    """The faster of PyTorch's own kernel and cuDNN's, on logits that are already time-major."""
    torch = peer("torch")
    if not torch:
        return Run()
    lengths = batch.input_lengths.tolist(), batch.label_lengths.tolist()

    def run(targets: Any) -> Run:
        def loss_and_gradient(torch: Any, logits: Any, cotangent: Any) -> Any:
            scores = logits.requires_grad_().log_softmax(-1)
            loss = torch.nn.functional.ctc_loss(scores, targets, *lengths, reduction="none")
            return loss, torch.autograd.grad(loss, logits, cotangent)[0]

        return run_torch(loss_and_gradient, batch.logits.swapaxes(0, 1), _ones(batch))

    targets = torch.from_numpy(batch.labels)
    runs = [run(targets.long().to("cuda" if ON_GPU else "cpu"))]
    if ON_GPU and batch.label_lengths.max() < 256:
        is_real = np.arange(batch.labels.shape[1]) < batch.label_lengths[:, None]
        # Flat int32 labels on the host select cuDNN, if every row has all the frames.
        runs.append(run(torch.from_numpy(batch.labels[is_real])))
    best = min(runs, key=lambda run: run.device)
    return best._replace(result=(best.result[0], best.result[1].swapaxes(0, 1)))


def exact_gradient(batch: Batch) -> np.ndarray:
    with jax.enable_x64(True):
        gradient = jax.jit(jax.grad(lambda *batch: jax_miops.reference.ctc_loss(*batch).sum()))
        return np.asarray(gradient(batch.logits.astype(jnp.float64), *batch[1:]))


def gradient_error(run: Run, exact: np.ndarray) -> float:
    return np.nan if run.result is None else float(np.abs(np.asarray(run.result[1]) - exact).max())


def _ones(batch: Batch) -> np.ndarray:
    return np.ones(len(batch.labels), np.float32)
