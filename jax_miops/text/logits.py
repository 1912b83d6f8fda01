"""Reads a model's output on the host, be it logits, log-probabilities or probabilities."""

from typing import Any

import numpy as np

from jax_miops._core import arguments as common

# How far from 1 a frame's probabilities may sum. Rounding to bfloat16 moves it by up to 0.004.
SUM_TOLERANCE = 0.02


def as_logits(
    scores: Any, input_lengths: np.ndarray | None = None, *, blank: int | None = None
) -> np.ndarray:
    """`[..., T, C]` logits or log-probabilities as they are, and probabilities as their logs.

    Args:
      scores: From NumPy, JAX, or PyTorch on the CPU. They are probabilities if none is negative,
        and each frame sums to 1, or to 0 as padding does.
      input_lengths: Integers of the batch's shape. Frames past them may hold anything.
      blank: The class that is given each frame whose probabilities are all 0.
    """
    if hasattr(scores, "detach"):  # NumPy reads no PyTorch tensor with a gradient, or of bfloat16.
        scores = scores.detach()
        scores = scores.float() if str(scores.dtype) == "torch.bfloat16" else scores
    scores = common.as_floats("logits", scores)
    if common.is_traced(scores):
        raise TypeError("logits must be concrete, got a tracer: call this outside jit")
    array = np.asarray(scores)
    if array.ndim < 2 or array.size == 0:
        return array
    is_real = np.ones(array.shape[:-1], bool)
    if input_lengths is not None:
        is_real &= np.arange(array.shape[-2]) < np.asarray(input_lengths)[..., None]
    with np.errstate(all="ignore"):
        return _logs_of(array, blank) if _are_probabilities(array, is_real) else array


def _are_probabilities(array: np.ndarray, is_real: np.ndarray) -> bool:
    """A frame with NaN has no say, so that the caller can name it."""
    if (array[..., 0][is_real] < 0).any():  # Settles most logits without reading them all.
        return False
    sums = array.sum(-1, dtype=np.float32)[is_real]
    sums = sums[(sums != 0) & ~np.isnan(sums)]
    if len(sums) == 0 or (abs(sums - 1) > SUM_TOLERANCE).any():
        return False
    return not (array.min(-1)[is_real] < 0).any()


def _logs_of(probabilities: np.ndarray, blank: int | None) -> np.ndarray:
    logs: np.ndarray = probabilities.astype(
        np.float64 if probabilities.itemsize == 8 else np.float32
    )
    if blank is not None and blank < logs.shape[-1]:
        logs[..., blank][~logs.any(-1)] = 1
    # A probability of 0 was rounded to it. As -inf it would forbid a word, whatever its bonus.
    return np.log(logs.clip(min=np.finfo(logs.dtype).tiny, out=logs), out=logs)
