"""The transducer loss, from logits or from a joint network, and its alignment."""

from jax_miops.ops.transducer.joint import transducer_joint_loss
from jax_miops.ops.transducer.op import transducer_align, transducer_loss
from jax_miops.ops.transducer.results import TransducerAlignment

__all__ = ["TransducerAlignment", "transducer_align", "transducer_joint_loss", "transducer_loss"]
