"""Whole training steps of two recurrent models, with Flax's layers and with ours."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from measure import Table

import jax_miops.linen
from recurrent import Program, time_all

DTYPE = jnp.bfloat16


class Model(NamedTuple):
    inputs: tuple[int, int, int]  # Batch, time, and the image's height or the frequencies.
    convolutions: list[tuple[int, tuple[int, int], tuple[int, int]]]  # Channels, window, strides.
    cell: Callable[..., nn.RNNCellBase]
    layers: int
    width: int
    classes: int
    labels: int


_STRIDES = [(2, 2), (2, 2), (1, 1), (1, 2), (1, 1), (1, 2), (1, 2)]
_CRNN = [(n, (3, 3), s) for n, s in zip([64, 128, 256, 256, 512, 512, 512], _STRIDES, strict=True)]
_DEEP_SPEECH = [(32, (11, 41), (2, 2)), (32, (11, 21), (1, 2))]
MODELS = {
    "CRNN": Model((256, 128, 32), _CRNN, nn.OptimizedLSTMCell, 2, 256, 37, 10),
    "DeepSpeech 2": Model((32, 1000, 160), _DEEP_SPEECH, nn.GRUCell, 5, 512, 29, 150),
}


class Network(nn.Module):
    model: Model
    layers: Any  # `flax.linen` or `jax_miops.linen`.

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = x[..., None]
        for convolution in self.model.convolutions:
            x = nn.relu(nn.LayerNorm(dtype=DTYPE)(nn.Conv(*convolution, dtype=DTYPE)(x)))
        x = x.reshape(*x.shape[:2], -1)
        for _ in range(self.model.layers):
            cells = [self.model.cell(self.model.width, dtype=DTYPE) for _ in range(2)]
            x = self.layers.Bidirectional(*map(self.layers.RNN, cells))(x)
            x = nn.LayerNorm(dtype=DTYPE)(x)
        return nn.Dense(self.model.classes, dtype=DTYPE)(x)


def training_step(model: Model, layers: Any) -> Program:
    network, optimiser = Network(model, layers), optax.sgd(1e-3, momentum=0.9)
    labels = jnp.tile(1 + jnp.arange(model.labels) % (model.classes - 1), (model.inputs[0], 1))

    def loss(params: Any, x: jax.Array) -> jax.Array:
        return jax_miops.ctc_loss(network.apply(params, x), labels).mean()

    def step(params: Any, state: Any, x: jax.Array) -> Any:
        updates, state = optimiser.update(jax.grad(loss)(params, x), state)
        return optax.apply_updates(params, updates), state

    x = jax.ShapeDtypeStruct(model.inputs, DTYPE)
    params = jax.eval_shape(functools.partial(network.init, jax.random.key(0)), x)
    return Program(step, (params, jax.eval_shape(optimiser.init, params), x))


def steps() -> Iterator[Table]:
    sides = {"Ours": jax_miops.linen, "Flax": nn}
    times = time_all({(m, s): training_step(MODELS[m], sides[s]) for m in MODELS for s in sides})
    rows = [
        {"Model": name, "Inputs": model.inputs}
        | {"Two-way layers": f"{model.layers} {model.cell.__name__}s of {model.width}"}
        | {side: times[name, side] for side in sides}
        | {"Speed-up": times[name, "Flax"] / times[name, "Ours"]}
        for name, model in MODELS.items()
    ]
    note = (
        "Wall milliseconds for a training step in bfloat16, with float32 parameters. Both sides "
        "have our CTC loss, and differ only in the import of `RNN` and `Bidirectional`."
    )
    yield Table("Recurrent models", note, rows)
