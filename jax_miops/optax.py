"""A drop-in replacement for `optax.ctc_loss`."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jax_miops._arguments import common
from jax_miops._arguments import ctc as arguments
from jax_miops.ops.ctc import loss_of_batch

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
      labels: `[B, L]` integers.
      label_paddings: `[B, L]`, with 1 on the padding, which comes after the labels.
      blank_id: The blank's class.
      log_epsilon: A row that no path can spell gives `-log_epsilon`, and a gradient of 0.

    >>> from jax_miops.optax import ctc_loss
    >>> logits, labels = jnp.zeros((1, 4, 3)), jnp.array([[1, 2]])
    >>> print(f"{ctc_loss(logits, jnp.array([[0, 1, 0, 0]]), labels, jnp.zeros((1, 2)))[0]:.4f}")
    1.6864
    """
    scores, blank = arguments.parse_logits(logits, common.as_integer("blank_id", blank_id))
    targets = common.as_array("labels", labels)
    is_label = _is_real("label_paddings", label_paddings, targets.shape)
    is_frame = _is_real("logit_paddings", logit_paddings, scores.shape[:-1])
    label_lengths = is_label.sum(-1, dtype=jnp.int32) if targets.ndim else None
    batch = arguments.parse_batch(scores, targets, None, label_lengths, blank)
    batch = batch._replace(frames=is_frame)
    epsilon = common.as_array("log_epsilon", log_epsilon)
    if not common.is_traced(epsilon) and epsilon.ndim == 0:
        return loss_of_batch(batch, arguments.LossOptions(blank, True, -float(epsilon)))
    loss = loss_of_batch(batch, arguments.LossOptions(blank, True, math.inf))
    return jnp.where(loss == math.inf, -epsilon.astype(loss.dtype), loss)


def _is_real(name: str, paddings: ArrayLike, shape: tuple[int, ...]) -> Any:
    array = common.as_array(name, paddings)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, got {array.shape}")
    return ~array.astype(bool)
