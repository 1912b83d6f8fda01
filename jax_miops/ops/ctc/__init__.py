"""The CTC loss."""

from jax_miops.ops.ctc.op import ctc_loss

__all__ = ["ctc_loss"]
