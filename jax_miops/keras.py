"""Drop-in replacements for `keras.losses.CTC` and `keras.ops.ctc_loss`, on Keras's JAX backend."""

from typing import Any

import jax
import jax.numpy as jnp
import keras

from jax_miops import optax

__all__ = ["CTC", "ctc_loss"]

if keras.backend.backend() != "jax":
    raise ImportError(
        f"jax_miops.keras needs Keras's JAX backend, but Keras runs on {keras.backend.backend()}. "
        "Set KERAS_BACKEND=jax before importing Keras"
    )

Tensor = Any  # An array, a Keras variable, or a symbolic `KerasTensor`.


def ctc_loss(
    target: Tensor,
    output: Tensor,
    target_length: Tensor,
    output_length: Tensor,
    mask_index: int = 0,
) -> Tensor:
    """The CTC loss of each row, with the arguments of `keras.ops.ctc_loss`.

    Args:
      target: `[B, L]` classes.
      output: `[B, T, C]` logits.
      target_length: `[B]` labels that count.
      output_length: `[B]` frames that count.
      mask_index: The blank's class.

    >>> from jax_miops.keras import ctc_loss
    >>> print(f"{ctc_loss([[1, 2]], jnp.zeros((1, 4, 3)), [2], [3])[0]:.4f}")
    1.6864
    """
    tensors = (target, output, target_length, output_length)
    if any(map(keras.backend.is_keras_tensor, tensors)):
        return CTCLoss(mask_index)(*tensors)
    return _loss(*tensors, mask_index)


@keras.saving.register_keras_serializable("jax_miops")
class CTC(keras.losses.CTC):
    """`keras.losses.CTC`: class 0 is the blank and pads the labels, and every frame counts.

    >>> from jax_miops.keras import CTC
    >>> print(f"{CTC()(jnp.array([[1, 2, 0]]), jnp.zeros((1, 3, 3))):.4f}")
    1.6864
    """

    def call(self, y_true: jax.Array, y_pred: jax.Array) -> jax.Array:
        _check_shapes(y_true=y_true, y_pred=y_pred)
        rows, frames, _ = y_pred.shape
        return _loss(y_true, y_pred, (y_true != 0).sum(-1), jnp.full(rows, frames), 0)


@keras.saving.register_keras_serializable("jax_miops")
class CTCLoss(keras.Operation):
    """What `ctc_loss` leaves in a functional model. Saved models name it."""

    def __init__(self, mask_index: int = 0, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.mask_index = mask_index

    def call(self, *tensors: Tensor) -> jax.Array:
        target, output, target_length, output_length = tensors
        return _loss(target, output, target_length, output_length, self.mask_index)

    def compute_output_spec(self, target: Tensor, output: Tensor, *lengths: Tensor) -> Tensor:
        dtype = keras.backend.result_type(output.dtype, "float32")
        return keras.KerasTensor(output.shape[:1], dtype)

    def get_config(self) -> dict[str, object]:
        return {"mask_index": self.mask_index, "name": self.name}


def _loss(
    target: Tensor, output: Tensor, target_length: Tensor, output_length: Tensor, blank: int
) -> jax.Array:
    labels, logits = map(keras.ops.convert_to_tensor, (target, output))
    _check_shapes(target=labels, output=logits)
    label_paddings = _paddings("target_length", target_length, labels)
    logit_paddings = _paddings("output_length", output_length, logits)
    # Keras's loss is optax's, down to the 1e5 of a row that no path can spell.
    return optax.ctc_loss(logits, logit_paddings, labels, label_paddings, blank_id=blank)


def _check_shapes(**arrays: jax.Array) -> None:
    labels, logits = arrays.values()
    if labels.ndim != 2 or logits.ndim != 3 or labels.shape[0] != logits.shape[0]:
        raise ValueError(
            f"{' and '.join(arrays)} must have shapes [B, L] and [B, T, C], "
            f"got {labels.shape} and {logits.shape}"
        )


def _paddings(name: str, lengths: Tensor, array: jax.Array) -> jax.Array:
    """As in Keras, a length past the array's end counts as all of it."""
    rows, width = array.shape[:2]
    lengths = keras.ops.convert_to_tensor(lengths, "int32")
    if lengths.shape != (rows,):
        raise ValueError(f"{name} must have shape {(rows,)}, got {lengths.shape}")
    return jnp.arange(width) >= lengths[:, None]
