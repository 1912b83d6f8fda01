"""A small op of a recurrent layer's form, which tests the core without a native kernel of its own.

It has two results, three differentiable inputs, weights that all rows share, and a gradient kernel
with no transpose of its own. Its arithmetic is jnp, and cat's handler copies its first result, so
that each of its kernels is a real custom call.
"""

import functools

import jax
import jax.numpy as jnp

from jax_miops._core.arguments import as_floats
from jax_miops._core.batches import Operands, Role
from jax_miops._core.forward_mode import with_forward_mode
from jax_miops._core.mesh import run_on_mesh, spec_of
from jax_miops._core.primitive import Kernel
from jax_miops._core.types import Result

INPUTS = Operands(x=Role.BATCHED, start=Role.BATCHED, weights=Role.SHARED)


def _arithmetic(x, start, weights):
    y = jnp.tanh(jnp.matmul(x, weights, precision="highest") + start[..., None, :])
    return y, y[..., -1, :] * start


@functools.partial(jax.jit, static_argnums=0)
def _on_mesh(body, x, *others):
    return run_on_mesh(body, spec_of(x)[:1], x, *others)


def reference(*inputs):
    return _on_mesh(_arithmetic, *(as_floats("an input", each) for each in inputs))


def gated(*inputs):
    return _on_mesh(_in_both_modes, *(as_floats("an input", each) for each in inputs))


def _in_both_modes(*inputs):
    return with_forward_mode(_gated)(*inputs)


class _Copying(Kernel):
    def call(self, target, *operands):
        first, *others = self.twin(*operands)
        result, axis = Result(first.shape, first.dtype), first.ndim - 2
        return [*target.call([first], [result], {"axis": axis}, split_rank=axis), *others]


class Forward(_Copying):
    target = "miops_cat"
    operands = INPUTS

    def results(self, x, start, weights):
        return [Result((*x.shape[:-1], start.shape[-1]), x.dtype), Result(start.shape, x.dtype)]

    def twin(self, *operands):
        return _arithmetic(*operands)


class Backward(_Copying):
    """Returns the gradients of the products and of `start`, which are each row's own."""

    target = "miops_cat_bwd"
    operands = Operands(**INPUTS, of_y=Role.BATCHED, of_last=Role.BATCHED)
    linear_in = ("of_y", "of_last")

    def results(self, x, start, weights, of_y, of_last):
        return [Result(of_y.shape, x.dtype), Result(start.shape, x.dtype)]

    def twin(self, x, start, weights, of_y, of_last):
        y, _ = _arithmetic(x, start, weights)
        is_last = jnp.arange(y.shape[-2]).reshape((1,) * (y.ndim - 2) + (-1, 1)) == y.shape[-2] - 1
        of_products = (of_y + jnp.where(is_last, (of_last * start)[..., None, :], 0)) * (1 - y * y)
        return of_products, of_products.sum(-2) + of_last * y[..., -1, :]


@jax.custom_vjp
def _gated(*inputs):
    return tuple(Forward()(*inputs))


def _backward(inputs, cotangents):
    x, _, weights = inputs
    of_products, of_start = Backward()(*inputs, *cotangents)
    product = functools.partial(jnp.einsum, precision="highest")
    of_weights = product("bti,bto->io", x, of_products)
    return product("bto,io->bti", of_products, weights), of_start, of_weights


_gated.defvjp(lambda *inputs: (tuple(Forward()(*inputs)), inputs), _backward)
