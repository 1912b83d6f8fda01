"""Concatenation."""

from jax_miops.ops.cat.op import cat

__all__ = ["cat"]
