"""Drop-in replacements for `flax.linen`'s `Dropout`, `RNN` and `Bidirectional`."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jax_miops.ops.dropout.arguments import Generator
from jax_miops.ops.dropout.layer import layer_dropout
from jax_miops.ops.recurrent import layer as recurrent

__all__ = ["RNN", "Bidirectional", "Dropout"]


class Dropout(nn.Dropout):
    """`flax.linen.Dropout`, with the `generator` and `fuse` of `jax_miops.dropout`.

    By default `fuse` is on for a GPU, where it is faster inside a model. The values are the same.

    >>> from jax_miops.linen import Dropout
    >>> layer = Dropout(0.5, deterministic=False)
    >>> layer.apply({}, jnp.ones(4), rng=jax.random.key(0))
    Array([0., 2., 2., 2.], dtype=float32)
    """

    generator: Generator = "philox"
    fuse: bool | None = None

    @nn.compact
    def __call__(
        self,
        inputs: jax.Array,
        deterministic: bool | None = None,
        rng: jax.Array | None = None,
        *,
        rate: ArrayLike | None = None,
    ) -> jax.Array:
        """As Flax's. `rate` overrides the layer's, and may be traced."""
        if nn.merge_param("deterministic", self.deterministic, deterministic):
            return inputs
        return layer_dropout(
            self, lambda: self.make_rng(self.rng_collection) if rng is None else rng, inputs, rate
        )


class RNN(nn.RNN):
    """`flax.linen.RNN`, which runs Flax's LSTM and GRU cells on `jax_miops.lstm` and `gru`.

    Their outputs are then 0 in the padding. Any other cell runs Flax's code.

    >>> import flax.linen as nn
    >>> from jax_miops.linen import RNN
    >>> y, variables = RNN(nn.GRUCell(8)).init_with_output(jax.random.key(0), jnp.ones((2, 5, 3)))
    >>> y.shape
    (2, 5, 8)
    """

    def __call__(
        self,
        inputs: jax.Array,
        *,
        initial_carry: Any | None = None,
        init_key: jax.Array | None = None,
        seq_lengths: jax.Array | None = None,
        return_carry: bool | None = None,
        time_major: bool | None = None,
        reverse: bool | None = None,
        keep_order: bool | None = None,
    ) -> Any:
        """As Flax's."""
        order = {"time_major": time_major, "reverse": reverse, "keep_order": keep_order}
        weights = _weights_of(self, inputs)
        if weights is None or not recurrent.can_run(inputs, [weights]):
            return super().__call__(
                inputs,
                initial_carry=initial_carry,
                init_key=init_key,
                seq_lengths=seq_lengths,
                return_carry=return_carry,
                **order,
            )
        return_carry, *flags = recurrent.given_or_own(self, return_carry=return_carry, **order)
        carry = _first_carry(self, initial_carry, init_key, inputs, time_major=flags[0])
        carry, y = recurrent.one_way(weights, inputs, carry, seq_lengths, *flags)
        return (carry, y) if return_carry else y


class Bidirectional(nn.Bidirectional):
    """`flax.linen.Bidirectional`. Two cells of one kind and size run in the same launch."""

    def __call__(
        self,
        inputs: jax.Array,
        *,
        initial_carry: Any | None = None,
        init_key: jax.Array | None = None,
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
            _weights_of(rnn, inputs) if type(rnn) in (RNN, nn.RNN) else None for rnn in rnns
        ]
        if not recurrent.can_run(inputs, weights):
            return super().__call__(
                inputs,
                initial_carry=initial_carry,
                init_key=init_key,
                seq_lengths=seq_lengths,
                return_carry=return_carry,
                time_major=time_major,
            )
        keys = [None, None] if init_key is None else list(jax.random.split(init_key))
        carries = [
            _first_carry(rnn, carry, key, inputs, time_major)
            for rnn, carry, key in zip(rnns, initial_carry or (None, None), keys, strict=True)
        ]
        last, y = recurrent.both_ways(
            weights, inputs, carries, seq_lengths, time_major, self.merge_fn
        )
        return (last, y) if return_carry else y


def _weights_of(rnn: nn.RNN, inputs: jax.Array) -> recurrent.Weights | None:
    """None if only Flax can run its cell. A subclass of a cell may compute anything."""
    cell: Any = rnn.cell
    if type(cell) not in (nn.LSTMCell, nn.OptimizedLSTMCell, nn.GRUCell):
        return None
    has_fixed_weights = rnn.variable_broadcast == "params" and not rnn.variable_axes
    if not (has_fixed_weights and recurrent.has_default_activations(cell)):
        return None
    if not cell.variables.get("params"):
        # Flax creates the parameters, so that they have its values for a key.
        nn.RNN.__call__(rnn, jnp.zeros((1, inputs.shape[-1]), inputs.dtype))
    params = nn.meta.unbox(cell.variables["params"])

    def of_gates(side: str, gates: str, name: str) -> list[jax.Array]:
        return [params[side + gate][name] for gate in gates]

    if type(cell) is nn.GRUCell:
        kernels = [of_gates(side, "rzn", "kernel") for side in "ih"]
        biases = [of_gates("i", "rzn", "bias"), of_gates("h", "n", "bias")]
        return recurrent.Weights("gru", cell.dtype, [*kernels, *biases])
    kernels = [of_gates(side, "ifgo", "kernel") for side in "ih"]
    return recurrent.Weights("lstm", cell.dtype, [*kernels, of_gates("h", "ifgo", "bias")])


def _first_carry(
    rnn: nn.RNN, given: Any, key: jax.Array | None, inputs: jax.Array, time_major: bool
) -> Any:
    if given is not None:
        return given
    key = jax.random.key(0) if key is None else key
    return rnn.cell.initialize_carry(key, recurrent.shape_of_one_step(inputs, time_major))
