"""The arguments of `ctc_align` and `ctc_spans`."""

import jax.numpy as jnp
import numpy as np

from jax_miops._core import arguments as common
from jax_miops._sequence.arguments import Batch, parse_batch, parse_logits


def parse(
    logits: object,
    labels: object,
    input_lengths: object,
    label_lengths: object,
    blank: object,
    apply_softmax: object,
) -> tuple[Batch, int, bool]:
    """Returns the batch, a non-negative blank, and `apply_softmax`."""
    logits, blank = parse_logits(logits, blank)
    batch = parse_batch(logits, labels, input_lengths, label_lengths, blank)
    return batch, blank, common.as_flag("apply_softmax", apply_softmax)


def parse_path(path: object, log_probs: object, blank: object) -> tuple[np.ndarray, np.ndarray]:
    """Returns one row's classes and their float64 probabilities, on the host."""
    classes, scores = common.as_array("path", path), common.as_array("log_probs", log_probs)
    if common.is_traced(classes) or common.is_traced(scores):
        raise TypeError("path and log_probs must be concrete, got a tracer: call this outside jit")
    if classes.ndim != 1 or scores.shape != classes.shape:
        raise ValueError(
            f"path and log_probs must both have shape [T], got {classes.shape} and {scores.shape}"
        )
    if classes.size and not jnp.issubdtype(classes.dtype, jnp.integer):
        raise TypeError(f"path must hold integers, got {classes.dtype}")
    if common.as_integer("blank", blank) < 0:
        raise ValueError(f"blank must be the class itself here, such as C - 1, got {blank}")
    return np.asarray(classes), np.exp(np.asarray(scores, np.float64))
