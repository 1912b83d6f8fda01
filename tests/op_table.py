"""Every op as a function of batched arrays, for the tests that run over all of them."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from harness import normal

import jax_miops.optax

ROWS, FRAMES, CLASSES = 8, 6, 16
KEY = np.uint32([3, 4])
X = normal(0, (ROWS, FRAMES, CLASSES))
_LABELS = np.random.default_rng(0).integers(1, CLASSES, (ROWS, 2), np.int32)
_LENGTHS = (np.int32([6, 5, 4, 3] * 2), np.int32([2, 1] * 4))


class Op(NamedTuple):
    """`call(ops, x, *rest)` is differentiable in x. The arrays in `batched` have x's first axis."""

    call: Callable
    batched: tuple = ()
    shared: tuple = ()

    @property
    def arguments(self):
        return (X, *self.batched, *self.shared)

    def with_gradient(self, ops, *arguments):
        def total(x):
            value = self.call(ops, x, *arguments[1:])
            return jnp.sin(value).sum(), value

        gradient, value = jax.grad(total, has_aux=True)(arguments[0])
        return value, gradient


def _dropout(**options):
    return Op(
        lambda ops, x, key, rate: ops.dropout(key, x, rate, **options), (), (KEY, np.float32(0.25))
    )


def _soft_margin(reduction, y):
    return Op(lambda ops, x, y: ops.soft_margin_loss(x, y, reduction=reduction), (y,))


def _optax(ops, x, paddings, labels):
    if ops is jax_miops.reference:
        return ops.ctc_loss(x[:, 1:], labels)
    return ops.optax.ctc_loss(x, paddings, labels, jnp.zeros_like(labels))


OPS = {
    "soft_margin": _soft_margin("none", np.sign(normal(1, X.shape))),
    "soft_margin_mean": _soft_margin("mean", np.sign(normal(1, (ROWS, 1, 1))).astype(np.int32)),
    "cat": Op(lambda ops, x, y: ops.cat([x, y, x], -1), (normal(1, (ROWS, FRAMES, 8)),)),
    "dropout": _dropout(),
    "dropout_threefry": _dropout(generator="threefry"),
    "dropout_xorwow": _dropout(generator="xorwow"),
    "dropout_fused": _dropout(fuse=True),
    "dropout_broadcast": _dropout(broadcast_dims=(0,)),
    "ctc": Op(lambda ops, *batch: ops.ctc_loss(*batch), (_LABELS, *_LENGTHS)),
    "ctc_optax": Op(_optax, (np.float32([np.arange(FRAMES) == 0] * ROWS), _LABELS)),
    # Alignment has no gradient of its own, so x carries one past it.
    "ctc_align": Op(
        lambda ops, x, *rest: x[..., 0] * ops.ctc_align(x, *rest).log_probs, (_LABELS, *_LENGTHS)
    ),
}


def assert_trees_close(actual, expected, tolerance=2e-5):
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, strict=True),
        *jax.device_get((actual, expected)),
    )
