"""Greedy CTC decoding."""

from jax_miops.ops.ctc_greedy.op import ctc_greedy_decode
from jax_miops.ops.ctc_greedy.results import Decoding

__all__ = ["Decoding", "ctc_greedy_decode"]
