"""The CTC loss."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jax_miops._arguments import common
from jax_miops._arguments import ctc as arguments
from jax_miops._arguments.ctc import Batch, LossOptions
from jax_miops._custom_call import Result, custom_call
from jax_miops._mesh import run_on_mesh, spec_of
from jax_miops._primitive import define_primitive
from jax_miops.reference._ctc import loss as reference_loss


def ctc_loss(
    logits: ArrayLike,
    labels: ArrayLike,
    input_lengths: ArrayLike | None = None,
    label_lengths: ArrayLike | None = None,
    *,
    blank: int = 0,
    apply_softmax: bool = True,
    zero_infinity: bool = False,
    time_major: bool = False,
) -> jax.Array:
    """The connectionist temporal classification loss of each row.

    Args:
      logits: `[*batch, T, C]`, or `[T, B, C]` with `time_major`.
      labels: `[*batch, L]` integers, padded with anything.
      input_lengths: `[*batch]` frames that count. All of them by default.
      label_lengths: `[*batch]` labels that count. All of them by default.
      blank: The blank's class. A negative one counts from the end.
      apply_softmax: If false, the logits are log-scores and are used as they are.
      zero_infinity: Return 0, not `inf`, for a row that no path can spell.
      time_major: Whether the frames are the logits' first axis.

    Returns:
      `[*batch]` negative log-likelihoods, in float32 unless the logits are float64.

    >>> print(f"{jax_miops.ctc_loss(jnp.zeros((3, 3)), jnp.array([1, 2])):.4f}")
    1.6864
    """
    logits, blank = arguments.parse_logits(logits, blank, time_major)
    batch = arguments.parse_batch(logits, labels, input_lengths, label_lengths, blank)
    return loss_of_batch(batch, LossOptions.of(blank, apply_softmax, zero_infinity))


@functools.partial(jax.jit, static_argnums=1)
def loss_of_batch(batch: Batch, options: LossOptions) -> jax.Array:
    return run_on_mesh(functools.partial(_loss, options), spec_of(batch.logits)[:-2], batch)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _loss(options: LossOptions, batch: Batch) -> jax.Array:
    return _loss_p(*batch, options=options, saves=False)[0]


def _forward(options: LossOptions, batch: Batch) -> tuple[jax.Array, Any]:
    loss, *saved = _loss_p(*batch, options=options, saves=True)
    return loss, (batch, saved)


def _backward(options: LossOptions, residuals: Any, cotangent: jax.Array) -> tuple[Batch]:
    batch, saved = residuals
    return (Batch(_gradient_p(*batch, cotangent, *saved, options=options)[0], None, None, None),)


_loss.defvjp(_forward, _backward)


def stats_results(logits: Any) -> list[Result]:
    """The kernels' FrameStats and RowStats."""
    return [
        Result((*logits.shape[:-1], 3), common.compute_dtype(logits.dtype)),
        Result((*logits.shape[:-2], 2), jnp.int32),
    ]


def _loss_results(logits: Any, labels: Any, *_: Any, saves: bool, **__: Any) -> list[Result]:
    loss = Result(logits.shape[:-2], common.compute_dtype(logits.dtype))
    occupancy = Result((*loss.shape, _padded(logits.shape[-2]), labels.shape[-1]), loss.dtype)
    return [loss, *stats_results(logits), occupancy] if saves else [loss]


def _padded(frames: int) -> int:
    return (frames + 7) // 8 * 8


def _scratch_cells(frames: int, classes: int, labels: int, saves: bool) -> int:
    """The size of ScratchLayout in src/ctc/ctc.h, which checks it."""
    emissions_and_seams = _padded(frames) * (jax.core.min_dim(classes, labels + 1) + labels // 256)
    exponents = _padded(frames) // 2 * labels if saves else 0
    return emissions_and_seams + 4 * (labels + 1) + 2 + exponents


def _loss_kernel(
    *operands: jax.Array, options: LossOptions, saves: bool, batch_rank: int, devices: int
) -> list[jax.Array]:
    (rows, real), *stats, occupancy = _loss_results(*operands, saves=True)
    logits, labels = operands[:2]
    cells = _scratch_cells(logits.shape[-2], logits.shape[-1], labels.shape[-1], saves)
    results = [Result((*rows, 1), real), *stats, Result((*rows, cells, 2), real), occupancy]
    loss, frame_stats, row_stats, _, *lattice = custom_call(
        "miops_ctc",
        operands,
        results if saves else results[:-1],
        options._asdict(),
        split_rank=len(rows),
        devices=devices,
    )
    return [loss[..., 0], frame_stats, row_stats, *lattice] if saves else [loss[..., 0]]


def _gradient_kernel(
    *operands: jax.Array, options: LossOptions, batch_rank: int, devices: int
) -> Sequence[jax.Array]:
    logits, cotangent = operands[0], operands[4]
    return custom_call(
        "miops_ctc_bwd",
        [*operands[:4], cotangent[..., None], *operands[5:]],
        [Result(logits.shape, logits.dtype)],
        options._asdict(),
        split_rank=cotangent.ndim,
        devices=devices,
    )


def _gradient_twin(logits: jax.Array, *operands: jax.Array, options: LossOptions, **_: Any) -> Any:
    # What the forward kernel saved has no derivative, so this starts again from the logits.
    return jax.vjp(lambda x: reference_loss(Batch(x, *operands[:3]), options), logits)[1](
        operands[3]
    )


_loss_p = define_primitive(
    "miops_ctc",
    results=_loss_results,
    kernel=_loss_kernel,
    twin=lambda *operands, options, **_: [reference_loss(Batch(*operands), options)],
)
_gradient_p = define_primitive(
    "miops_ctc_bwd",
    results=lambda logits, *_, **__: [Result(logits.shape, logits.dtype)],
    kernel=_gradient_kernel,
    twin=_gradient_twin,
)
