"""Drop-in replacements for `flax.nnx`'s `Dropout`, `RNN` and `Bidirectional`."""

from collections.abc import Sequence
from typing import Any

import jax
from flax import nnx
from flax.nnx.nn.dtypes import promote_dtype
from jax.typing import ArrayLike

from jax_miops.ops.dropout.arguments import Generator
from jax_miops.ops.dropout.layer import layer_dropout
from jax_miops.ops.recurrent import layer as recurrent

__all__ = ["RNN", "Bidirectional", "Dropout"]


class Dropout(nnx.Dropout):
    """`flax.nnx.Dropout`, with the `generator` and `fuse` of `jax_miops.dropout`.

    By default `fuse` is on for a GPU, where it is faster inside a model. The values are the same.

    >>> from jax_miops.nnx import Dropout
    >>> Dropout(0.5)(jnp.ones(4), rngs=jax.random.key(0))
    Array([0., 2., 2., 2.], dtype=float32)
    """

    def __init__(
        self,
        rate: float,
        *,
        broadcast_dims: Sequence[int] = (),
        deterministic: bool | None = False,
        rng_collection: str = "dropout",
        rngs: nnx.Rngs | nnx.RngStream | None = None,
        generator: Generator = "philox",
        fuse: bool | None = None,
    ) -> None:
        super().__init__(
            rate,
            broadcast_dims=broadcast_dims,
            deterministic=deterministic,
            rng_collection=rng_collection,
            rngs=rngs,
        )
        self.generator = generator
        self.fuse = fuse

    def __call__(
        self,
        inputs: jax.Array,
        *,
        deterministic: bool | None = None,
        rngs: nnx.Rngs | nnx.RngStream | jax.Array | None = None,
        rate: ArrayLike | None = None,
    ) -> jax.Array:
        """As Flax's. `rate` overrides the layer's, and may be traced."""
        if deterministic is None:
            deterministic = self.deterministic
        if deterministic is None:
            raise ValueError(
                "Dropout needs `deterministic`: pass it to the constructor or the call"
            )
        if deterministic:
            return inputs
        return layer_dropout(self, lambda: self._next_key(rngs), inputs, rate)

    def _next_key(self, rngs: nnx.Rngs | nnx.RngStream | jax.Array | None) -> jax.Array:
        source = self.rngs if rngs is None else rngs
        if source is None:
            raise ValueError(
                "Dropout needs `rngs` to train: pass it to the constructor or the call"
            )
        if not isinstance(source, nnx.Rngs | nnx.RngStream | jax.Array):
            raise TypeError(
                f"rngs must be Rngs, an RngStream or a key, got {type(source).__name__}"
            )
        if isinstance(source, nnx.Rngs):
            source = source[self.rng_collection]
        return source() if isinstance(source, nnx.RngStream) else source


class RNN(nnx.RNN):
    """`flax.nnx.RNN`, which runs Flax's LSTM and GRU cells on `jax_miops.lstm` and `gru`.

    Their outputs are then 0 in the padding. Any other cell runs Flax's code.

    >>> from flax import nnx
    >>> from jax_miops.nnx import RNN
    >>> RNN(nnx.GRUCell(3, 8, rngs=nnx.Rngs(0)))(jnp.ones((2, 5, 3))).shape
    (2, 5, 8)
    """

    def __call__(
        self,
        inputs: jax.Array,
        *,
        initial_carry: Any | None = None,
        seq_lengths: jax.Array | None = None,
        return_carry: bool | None = None,
        time_major: bool | None = None,
        reverse: bool | None = None,
        keep_order: bool | None = None,
        rngs: nnx.Rngs | nnx.RngStream | None = None,
    ) -> Any:
        """As Flax's."""
        order = {"time_major": time_major, "reverse": reverse, "keep_order": keep_order}
        weights = _weights_of(self)
        if weights is None or not recurrent.can_run(inputs, [weights]):
            return super().__call__(
                inputs,
                initial_carry=initial_carry,
                seq_lengths=seq_lengths,
                return_carry=return_carry,
                rngs=rngs,
                **order,
            )
        return_carry, *flags = recurrent.given_or_own(self, return_carry=return_carry, **order)
        carry = _first_carry(self, initial_carry, rngs, inputs, time_major=flags[0])
        carry, y = recurrent.one_way(weights, inputs, carry, seq_lengths, *flags)
        return (carry, y) if return_carry else y


class Bidirectional(nnx.Bidirectional):
    """`flax.nnx.Bidirectional`. Two cells of one kind and size run in the same launch."""

    def __call__(
        self,
        inputs: jax.Array,
        *,
        initial_carry: tuple[Any, Any] | None = None,
        rngs: nnx.Rngs | nnx.RngStream | None = None,
        seq_lengths: jax.Array | None = None,
        return_carry: bool | None = None,
        time_major: bool | None = None,
        reverse: bool | None = None,
        keep_order: bool | None = None,
    ) -> Any:
        """As Flax's, which ignores `reverse` and `keep_order`."""
        return_carry, time_major = recurrent.given_or_own(
            self, return_carry=return_carry, time_major=time_major
        )
        rnns: list[Any] = [self.forward_rnn, self.backward_rnn]
        weights: list[Any] = [
            _weights_of(rnn) if type(rnn) in (RNN, nnx.RNN) else None for rnn in rnns
        ]
        if not recurrent.can_run(inputs, weights):
            return super().__call__(
                inputs,
                initial_carry=initial_carry,
                rngs=rngs,
                seq_lengths=seq_lengths,
                return_carry=return_carry,
                time_major=time_major,
            )
        rngs = self.rngs if rngs is None else rngs
        stream = rngs.carry if isinstance(rngs, nnx.Rngs) else rngs
        carries = [
            _first_carry(rnn, carry, stream, inputs, time_major)
            for rnn, carry in zip(rnns, initial_carry or (None, None), strict=True)
        ]
        last, y = recurrent.both_ways(
            weights, inputs, carries, seq_lengths, time_major, self.merge_fn
        )
        return (last, y) if return_carry else y


# For each kind of cell, the names of its layers for the input, and of those for h.
_LINEAR_LAYERS = {
    nnx.LSTMCell: (["ii", "if_", "ig", "io"], ["hi", "hf", "hg", "ho"]),
    nnx.OptimizedLSTMCell: (["dense_i"], ["dense_h"]),
    nnx.GRUCell: (["dense_i"], ["dense_h"]),
}


def _weights_of(rnn: nnx.RNN) -> recurrent.Weights | None:
    """None if only Flax can run its cell. A subclass of a cell may compute anything."""
    cell: Any = rnn.cell
    if type(cell) not in _LINEAR_LAYERS or not recurrent.has_default_activations(cell):
        return None
    if set(dict(rnn.state_axes.items()).values()) - {nnx.Carry, None}:  # Weights for each step.
        return None
    of_x, of_h = ([getattr(cell, name) for name in names] for names in _LINEAR_LAYERS[type(cell)])
    is_gru = type(cell) is nnx.GRUCell
    biased, unbiased = (of_x, of_h) if is_gru else (of_h, of_x)
    if not all(
        _is_plain(layer, cell.dtype, has_bias)
        for layers, has_bias in ((biased, True), (unbiased, False))
        for layer in layers
    ):
        return None
    kernels = [[layer.kernel[...] for layer in layers] for layers in (of_x, of_h)]
    biases = [layer.bias[...] for layer in biased]
    return recurrent.Weights("gru" if is_gru else "lstm", cell.dtype, [*kernels, biases])


def _is_plain(layer: object, dtype: object, has_bias: bool) -> bool:
    """A model may have changed a cell's layers, for LoRA or quantisation."""
    return (
        type(layer) is nnx.Linear
        and (layer.dtype, layer.use_bias, layer.precision) == (dtype, has_bias, None)
        and layer.dot_general is jax.lax.dot_general
        and layer.promote_dtype is promote_dtype
    )


def _first_carry(
    rnn: nnx.RNN,
    given: Any,
    rngs: nnx.Rngs | nnx.RngStream | None,
    inputs: jax.Array,
    time_major: bool,
) -> Any:
    rngs = rnn.rngs if rngs is None else rngs
    stream = rngs.carry.fork() if isinstance(rngs, nnx.Rngs) else rngs
    if given is not None:
        return given
    return rnn.cell.initialize_carry(recurrent.shape_of_one_step(inputs, time_major), stream)
