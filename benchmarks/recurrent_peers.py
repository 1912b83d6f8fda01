"""The other ways to run a recurrent layer, and a clock that is fair to all of them."""

import functools
import statistics
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from measure import ON_GPU, peer

GATES = {"lstm": 4, "gru": 3}
CELLS = {"lstm": nn.OptimizedLSTMCell, "gru": nn.GRUCell}
ROUND_SECONDS = 0.015 if ON_GPU else 0.2


class Shape(NamedTuple):
    rows: int
    steps: int
    inputs: int
    width: int
    directions: int

    def __str__(self) -> str:
        return ", ".join(map(str, self))


class Layer(NamedTuple):
    apply: Callable[[Any, jax.Array], jax.Array]  # From weights and x to y.
    weights: Any  # Their shapes and dtypes.


def milliseconds(call: Callable[[], Any], wait: Callable[[Any], Any]) -> float:
    """A call's share of back-to-back calls. A sum of kernels' times would miss a scan's gaps."""

    def timed(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            result = call()
        wait(result)
        return (time.perf_counter() - start) / count

    timed(1)
    count = int(np.clip(ROUND_SECONDS / timed(1), 1, 50))
    return 1000 * statistics.median(timed(count) for _ in range(3))


def flax_module(layers: Any, cell: str, dtype: str, width: int, directions: int) -> nn.Module:
    """`layers` is `flax.linen` or `jax_miops.linen`."""
    # The default initialiser has no bfloat16, and the benchmarks bring their own weights.
    options = {"dtype": dtype, "param_dtype": dtype, "recurrent_kernel_init": nn.initializers.zeros}
    rnns = [layers.RNN(CELLS[cell](width, **options)) for _ in range(directions)]
    return layers.Bidirectional(*rnns) if directions == 2 else rnns[0]


def flax_layer(cell: str, dtype: str, shape: Shape, layers: Any = nn) -> Layer:
    module = flax_module(layers, cell, dtype, shape.width, shape.directions)
    x = jax.ShapeDtypeStruct((1, 1, shape.inputs), dtype)
    return Layer(module.apply, jax.eval_shape(module.init, jax.random.key(0), x))


def tuned_scan(cell: str, dtype: str, shape: Shape) -> Layer:
    """The input's product comes first, both directions share one scan, and that is unrolled."""

    def step(weights: Any, carry: Any, x: jax.Array) -> tuple[Any, jax.Array]:
        c, h = carry
        p = h @ weights["recurrent"]
        if cell == "lstm":
            i, f, g, o = jnp.split(x + p, 4, -1)
            c = nn.sigmoid(f) * c + nn.sigmoid(i) * jnp.tanh(g)
            h = nn.sigmoid(o) * jnp.tanh(c)
        else:
            r, z = jnp.split(nn.sigmoid(x + p)[..., : 2 * shape.width], 2, -1)
            recurrent = p[..., 2 * shape.width :] + weights["recurrent bias"]
            n = jnp.tanh(x[..., 2 * shape.width :] + r * recurrent)
            h = n + z * (h - n)
        return (c, h), h

    def in_running_order(by_direction: jax.Array) -> list[jax.Array]:
        return [by_direction[:: 1 - 2 * d, d] for d in range(shape.directions)]

    def apply(weights: Any, x: jax.Array) -> jax.Array:
        projected = jnp.einsum("bti,dig->tdbg", x, weights["input"]) + weights["bias"]
        zeros = jnp.zeros((shape.directions, shape.rows, shape.width), dtype)
        steps = jnp.stack(in_running_order(projected), 1)
        _, y = jax.lax.scan(functools.partial(step, weights), (zeros, zeros), steps, unroll=8)
        return jnp.concatenate(in_running_order(y), -1).swapaxes(0, 1)

    columns = GATES[cell] * shape.width
    sizes = {
        "input": (shape.inputs, columns),
        "recurrent": (shape.width, columns),
        "bias": (1, columns),
        "recurrent bias": (1, shape.width),
    }
    spec = functools.partial(jax.ShapeDtypeStruct, dtype=dtype)
    return Layer(apply, {name: spec((shape.directions, *size)) for name, size in sizes.items()})


def jax_cudnn(cell: str, dtype: str, shape: Shape) -> Layer | None:
    """`jax.experimental.rnn`, which has only the float32 LSTM."""
    if (cell, dtype) != ("lstm", "float32") or not ON_GPU or not peer("jax.experimental.rnn"):
        return None
    rnn, both = peer("jax.experimental.rnn"), shape.directions == 2

    def apply(weights: jax.Array, x: jax.Array) -> jax.Array:
        zeros = jnp.zeros((shape.directions, shape.rows, shape.width))
        lengths = jnp.full(shape.rows, shape.steps, jnp.int32)
        return rnn.lstm(x, zeros, zeros, weights, lengths, shape.inputs, shape.width, 1, 0.0, both)[
            0
        ]

    count = rnn.get_num_params_in_lstm(shape.inputs, shape.width, 1, both)
    return Layer(apply, jax.ShapeDtypeStruct((count,), dtype))


def cudnn_milliseconds(cell: str, dtype: str, shape: Shape) -> float:
    """PyTorch's layer and its gradients, as a CUDA graph. For bfloat16 it may use float16."""
    if not ON_GPU or not (torch := peer("torch")):
        return np.nan

    def timed(name: str) -> float:
        kind = {"device": "cuda", "dtype": getattr(torch, name)}
        make = {"lstm": torch.nn.LSTM, "gru": torch.nn.GRU}[cell]
        layer = make(shape.inputs, shape.width, bidirectional=shape.directions == 2, **kind)
        x = torch.randn(shape.steps, shape.rows, shape.inputs, requires_grad=True, **kind)
        dy = torch.randn(shape.steps, shape.rows, shape.directions * shape.width, **kind)
        graph = torch.cuda.CUDAGraph()
        torch.autograd.grad(layer(x)[0], [x, *layer.parameters()], dy)
        with torch.cuda.graph(graph):
            torch.autograd.grad(layer(x)[0], [x, *layer.parameters()], dy)
        return milliseconds(graph.replay, lambda _: torch.cuda.synchronize())

    with warnings.catch_warnings(action="ignore"):
        return min(map(timed, ["float32"] if dtype == "float32" else ["bfloat16", "float16"]))
