"""Forced alignment."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jax_miops._arguments.common import compute_dtype
from jax_miops._arguments.ctc import Batch
from jax_miops._custom_call import Result, custom_call
from jax_miops._primitive import define_primitive
from jax_miops.ops.ctc import stats_results
from jax_miops.reference._ctc_align import Alignment, aligned, best_path


def ctc_align(
    logits: ArrayLike,
    labels: ArrayLike,
    input_lengths: ArrayLike | None = None,
    label_lengths: ArrayLike | None = None,
    *,
    blank: int = 0,
    apply_softmax: bool = True,
) -> Alignment:
    """The most probable alignment of each row's labels to its frames. Arguments are `ctc_loss`'s.

    Returns:
      The class of each frame and its log-probability, both `[*batch, T]`. Frames past the length
      get -1 and 0, and the others of an infeasible row -1 and `-inf`. No gradient flows.

    >>> jax_miops.ctc_align(jax.nn.one_hot(jnp.array([0, 1, 1, 2]), 3), jnp.array([1, 2])).path
    Array([0, 1, 1, 2], dtype=int32)
    """
    return aligned(_find, logits, labels, input_lengths, label_lengths, blank, apply_softmax)


def _find(batch: Batch, **options: Any) -> Alignment:
    return Alignment(*_align_p(*batch, **options))


def _results(logits: Any, *_: Any, **__: Any) -> list[Result]:
    frames = logits.shape[:-1]
    return [Result(frames, jnp.int32), Result(frames, compute_dtype(logits.dtype))]


def _kernel(*operands: jax.Array, batch_rank: int, devices: int, **options: Any) -> Sequence[Any]:
    logits, labels = operands[:2]
    *rows, frames, _ = logits.shape
    decisions = Result((*rows, (frames + 7) // 8, labels.shape[-1] + 1), jnp.uint32)
    seams = Result((*rows, frames, 4), jnp.uint32)
    results = [*_results(logits), *stats_results(logits), decisions, seams]
    return custom_call(
        "miops_ctc_align", operands, results, options, split_rank=len(rows), devices=devices
    )[:2]


_align_p = define_primitive(
    "miops_ctc_align",
    results=_results,
    kernel=_kernel,
    twin=lambda *operands, batch_rank, **options: best_path(Batch(*operands), **options),
)
