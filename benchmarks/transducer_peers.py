"""The transducer loss as a JAX user writes it, and torchaudio's. The blank is class 0."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from measure import Run, peer, run_torch

NEVER = -1e30


def arc_scores(logits: jax.Array, labels: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each cell's blank and next label. No array of log-probabilities is made."""
    real = jnp.promote_types(logits.dtype, jnp.float32)
    total = jax.nn.logsumexp(logits.astype(real), -1)
    next_labels = jnp.pad(labels, ((0, 0), (0, 1)))[:, None, :, None]
    label = jnp.take_along_axis(logits, next_labels, -1, mode="clip")
    return logits[..., 0].astype(real) - total, label[..., 0].astype(real) - total


def by_diagonal(scores: jax.Array) -> jax.Array:
    """From `[B, T, W]` to `[T + W - 1, B, W]`, by padding and reshaping alone."""
    rows, frames, columns = scores.shape
    padded = jnp.pad(scores.mT, ((0, 0), (0, 0), (0, columns)), constant_values=NEVER)
    flat = padded.reshape(rows, -1)[:, : columns * (frames + columns - 1)]
    return jnp.moveaxis(flat.reshape(rows, columns, -1), 2, 0)


def lattice_loss(arcs: tuple[jax.Array, jax.Array], frames: jax.Array, counts: jax.Array) -> Any:
    def step(alpha: jax.Array, diagonal: Any) -> tuple[jax.Array, jax.Array]:
        by_blank, by_label = alpha + diagonal[0], alpha + diagonal[1]
        by_label = jnp.concatenate([jnp.full_like(alpha[:, :1], NEVER), by_label[:, :-1]], 1)
        return jnp.logaddexp(by_blank, by_label), by_blank

    start = jnp.full_like(arcs[0][:, 0], NEVER).at[:, 0].set(0)
    unroll = 1 if jax.default_backend() == "cpu" else 4
    _, ends = jax.lax.scan(step, start, jax.tree.map(by_diagonal, arcs), unroll=unroll)
    return -ends[frames + counts - 1, jnp.arange(len(frames)), counts]


def loss(logits: jax.Array, labels: jax.Array, *lengths: jax.Array) -> jax.Array:
    return lattice_loss(arc_scores(logits, labels), *lengths)


def whole_joint_loss(joint: Callable, e: jax.Array, p: jax.Array, *rest: jax.Array) -> jax.Array:
    return loss(joint(e[:, :, None], p[:, None]), *rest)


def chunked_joint_loss(
    joint: Callable, e: jax.Array, p: jax.Array, labels: jax.Array, *lengths: jax.Array, size: int
) -> jax.Array:
    """Runs the joint on `size` frames at a time, and again in the backward pass."""
    rows, frames, width = e.shape
    chunks = jnp.pad(e, ((0, 0), (0, -frames % size), (0, 0))).reshape(rows, -1, size, 1, width)
    of_chunk = jax.checkpoint(lambda e: arc_scores(joint(e, p[:, None]), labels))
    arcs = jax.lax.map(of_chunk, chunks.swapaxes(0, 1))
    arcs = jax.tree.map(lambda x: jax.lax.collapse(x.swapaxes(0, 1), 1, 3)[:, :frames], arcs)
    return lattice_loss(arcs, *lengths)


def torchaudio(logits: jax.Array, *rest: jax.Array) -> Run:
    """It has no bfloat16, so it gets float16 for that."""
    functional = peer("torchaudio.functional")
    if not functional:
        return Run()

    def step(torch: Any, logits: Any, *rest: Any) -> Any:
        logits = logits.detach().requires_grad_()
        total = functional.rnnt_loss(logits, *rest, blank=0, reduction="sum")
        return torch.autograd.grad(total, logits)[0]

    return run_torch(step, logits if logits.dtype == "float32" else logits.astype("float16"), *rest)
