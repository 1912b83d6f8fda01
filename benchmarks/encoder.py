"""One training step of a speech encoder, where a custom call costs the fusions that it breaks."""

import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from ctc_peers import Batch, Shape
from measure import ON_GPU, Run, Table, check_agreement, normal, run_jax

import jax_miops.linen
import jax_miops.optax

SHAPE = Shape(rows=32, frames=800, classes=32, labels=250)
WIDTH, HEADS, LAYERS, FEATURES, RATE = 512, 8, 6, 80, 0.1
QUEUED_STEPS = 40


class Encoder(nn.Module):
    dropout: Callable[[], nn.Module]

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        dense = functools.partial(nn.Dense, dtype=jnp.bfloat16)
        norm = functools.partial(nn.LayerNorm, dtype=jnp.bfloat16)
        x = dense(WIDTH)(x)
        for _ in range(LAYERS):
            qkv = dense(3 * WIDTH)(norm()(x)).reshape(*x.shape[:2], 3, HEADS, -1)
            attended = jax.nn.dot_product_attention(
                *jnp.unstack(qkv, axis=2), implementation="cudnn" if ON_GPU else "xla"
            )
            x += self.dropout()(dense(WIDTH)(attended.reshape(x.shape)))
            hidden = self.dropout()(nn.gelu(dense(4 * WIDTH)(norm()(x))))
            x += self.dropout()(dense(WIDTH)(hidden))
        return dense(SHAPE.classes)(norm()(x)).astype(jnp.float32)


def step() -> Iterator[Table]:
    x, key, labels = (
        normal((*SHAPE[:2], FEATURES), "bfloat16"),
        jax.random.key(0),
        Batch.of(SHAPE).labels,
    )
    flax = functools.partial(nn.Dropout, RATE, deterministic=False)
    ours = functools.partial(jax_miops.linen.Dropout, RATE, deterministic=False)
    unfused = functools.partial(ours, fuse=False)
    off = functools.partial(flax, deterministic=True)
    params = jax.jit(Encoder(off).init)(key, x)

    def run(dropout: Any, ctc_loss: Any = None) -> tuple[Run, float]:
        def loss(params: Any, key: jax.Array, x: jax.Array, labels: jax.Array) -> jax.Array:
            logits = Encoder(dropout).apply(params, x, rngs={"dropout": key})
            if ctc_loss is None:
                return jnp.mean(logits**2)
            return ctc_loss(logits, jnp.zeros(SHAPE[:2]), labels, jnp.zeros(labels.shape)).mean()

        both, arguments = jax.value_and_grad(loss), jax.device_put((params, key, x, labels))
        measured, step = run_jax(both, *arguments), jax.jit(both)
        # A training loop queues each step while the one before it runs.
        queued = jax.block_until_ready(step(*arguments))
        start = time.perf_counter()
        for _ in range(QUEUED_STEPS):
            queued = step(*arguments)
        jax.block_until_ready(queued)
        wall = 1e6 * (time.perf_counter() - start) / QUEUED_STEPS
        return measured._replace(result=measured.result[0], wall=wall), measured.wall

    def table(title: str, note: str, runs: dict[str, tuple[Run, float]], compare: Any) -> Table:
        rows = [
            {
                "Step": name,
                "Wall time": each.wall,
                **compare(each.wall),
                "Waiting for each step": waiting,
                "Device time": each.device,
                "Temporary MB": each.temp_mb,
            }
            for name, (each, waiting) in runs.items()
        ]
        return Table(title, f"{note} Wall time is over {QUEUED_STEPS} queued steps.", rows)

    runs = {
        "None": run(off),
        "Flax": run(flax),
        "Ours": run(ours),
        "Ours, `fuse=False`": run(unfused),
    }
    base, with_flax = runs["None"][0].wall, runs["Flax"][0].wall
    yield table(
        "Encoder step with each dropout",
        "With a squared-output loss.",
        runs,
        lambda wall: {"Added, as a share of Flax's": (wall - base) / (with_flax - base)},
    )

    peers, both = run(flax, optax.ctc_loss), run(ours, jax_miops.optax.ctc_loss)
    check_agreement(both[0], peers[0], 0.05)  # The masks differ.
    yield table(
        "Encoder step with CTC",
        "With 250 labels a row.",
        {"Flax and optax": peers, "Our dropout and CTC": both},
        lambda wall: {"Speed-up": peers[0].wall / wall},
    )
