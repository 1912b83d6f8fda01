"""The soft margin loss."""

from jax_miops.ops.soft_margin.op import soft_margin_loss

__all__ = ["soft_margin_loss"]
