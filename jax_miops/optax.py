"""A drop-in replacement for `optax.ctc_loss`."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_miops._core import arguments as common
from jax_miops._core.types import AnyArray, Shape
from jax_miops._sequence import arguments
from jax_miops.ops.ctc.arguments import LossOptions
from jax_miops.ops.ctc.op import loss_of_batch

__all__ = ["ctc_loss"]


def ctc_loss(
    logits: ArrayLike,
    logit_paddings: ArrayLike,
    labels: ArrayLike,
    label_paddings: ArrayLike,
    *,
    blank_id: int = 0,
    log_epsilon: ArrayLike = -1e5,
) -> jax.Array:
    """The CTC loss of each row, with optax's arguments.

    Args:
      logits: `[B, T, C]`.
      logit_paddings: `[B, T]`, with 1 on the frames to skip, wherever they lie.
      labels: `[B, L]` classes, as integers or floats.
      label_paddings: `[B, L]`, with 1 on the padding, which comes after the labels.
      blank_id: The blank's class.
      log_epsilon: A row that no path can spell gives `-log_epsilon`, and a gradient of 0.

    >>> from jax_miops.optax import ctc_loss
    >>> logits, labels = jnp.zeros((1, 4, 3)), jnp.array([[1, 2]])
    >>> print(f"{ctc_loss(logits, jnp.array([[0, 1, 0, 0]]), labels, jnp.zeros((1, 2)))[0]:.4f}")
    1.6864
    """
    blank_id = common.as_integer("blank_id", blank_id)
    scores, blank = arguments.parse_logits(_as_scores(logits), blank_id)
    labels = common.as_array("labels", labels)
    is_label = _is_real("label_paddings", label_paddings, labels.shape)
    targets = _as_classes(labels, is_label)
    is_frame = _is_real("logit_paddings", logit_paddings, scores.shape[:-1])
    label_lengths = is_label.sum(-1, dtype=jnp.int32) if targets.ndim else None
    batch = arguments.parse_batch(scores, targets, None, label_lengths, blank)
    batch = batch._replace(frames=jnp.asarray(is_frame))
    epsilon = common.as_array("log_epsilon", log_epsilon)
    if not common.is_traced(epsilon) and epsilon.ndim == 0:
        return loss_of_batch(batch, LossOptions(blank, True, -float(epsilon)))
    loss = loss_of_batch(batch, LossOptions(blank, True, math.inf))
    return jnp.where(loss == math.inf, -epsilon.astype(loss.dtype), loss)


def _as_scores(logits: ArrayLike) -> AnyArray:
    array = common.as_array("logits", logits)
    if array.dtype in common.FLOATS or jnp.issubdtype(array.dtype, jnp.complexfloating):
        return array
    return array.astype(common.compute_dtype("float64" if array.dtype.itemsize == 8 else "float32"))


def _as_classes(array: AnyArray, is_label: AnyArray) -> AnyArray:
    if array.dtype == bool:
        return array.astype(np.int32)
    if not jnp.issubdtype(array.dtype, jnp.floating):
        return array
    numbers = np if isinstance(array, np.ndarray) else jnp
    array = array.astype(common.compute_dtype(array.dtype))
    is_class = (array == numbers.floor(array)) & (numbers.abs(array) <= arguments.MAX_CLASSES)
    is_wrong = is_label & ~is_class
    if not common.is_traced(is_wrong) and is_wrong.any():
        raise ValueError(f"labels must be whole numbers, got {array[is_wrong][0]}")
    # Under `jit`, this makes the row invalid.
    return numbers.where(is_class, array, -1).astype(np.int32)


def _is_real(name: str, paddings: ArrayLike, shape: Shape) -> AnyArray:
    array = common.as_array(name, paddings)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, got {array.shape}")
    return ~array.astype(bool)
