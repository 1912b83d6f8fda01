"""Dropout. A kernel draws and applies the mask, or writes its bits for XLA to apply."""

from jax_miops.ops.dropout.masked import masked_dropout
from jax_miops.ops.dropout.op import dropout, dropout_mask

__all__ = ["dropout", "dropout_mask", "masked_dropout"]
