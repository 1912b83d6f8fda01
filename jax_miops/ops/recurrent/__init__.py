"""The LSTM and the GRU."""

from jax_miops.ops.recurrent.op import gru, lstm

__all__ = ["gru", "lstm"]
