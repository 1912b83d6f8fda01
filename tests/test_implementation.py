"""The switch between kernels and XLA. test_lowering.py has the shapes that "auto" gives XLA."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import Forced, normal, on_kernels, targets_in, with_gradient
from op_table import KEY, OPS, X, assert_trees_close

import jax_miops

# These three have no such keyword, and fused dropout is partly XLA's.
SWITCHED = sorted(name for name in OPS if not name.startswith(("ctc_beam", "ctc_optax")))
ON_KERNELS = [name for name in SWITCHED if name != "dropout_fused"]


def step(name, implementation):
    op = OPS[name]
    if (name, implementation) == ("soft_margin", "kernel"):  # The labels' gradient has no kernel.
        op = op._replace(constants=(1,))
    return jax.jit(functools.partial(op.with_gradient, Forced(implementation)))


@pytest.mark.parametrize("name", SWITCHED)
def test_xla_runs_the_reference(name):
    reference = jax.jit(functools.partial(OPS[name].with_gradient, jax_miops.reference))
    ours, theirs = (each.trace(*OPS[name].arguments) for each in (step(name, "xla"), reference))
    assert str(ours.jaxpr) == str(theirs.jaxpr)


@pytest.mark.parametrize("name", ON_KERNELS)
def test_kernel_runs_the_kernels_or_says_why_not(name):
    traced = step(name, "kernel").trace(*OPS[name].arguments)
    assert set(targets_in(traced.lower().as_text())) == OPS[name].targets
    with pytest.raises(ValueError, match=r'implementation="kernel".*only for cpu, cuda and rocm'):
        traced.lower(lowering_platforms=("tpu",))


@pytest.mark.parametrize("name", SWITCHED)
def test_another_value_is_refused(name):
    with pytest.raises(ValueError, match="implementation must be one of 'auto', 'kernel', 'xla'"):
        OPS[name].call(Forced("hip"), *OPS[name].arguments)


@pytest.mark.parametrize(
    ("reason", "call"),
    [
        ("fuse=True", lambda ops: ops.dropout(KEY, X, 0.5, fuse=True)),
        (
            "default kind of key",
            lambda ops: ops.dropout(jax.random.key(0, impl="rbg"), X, 0.5, generator="threefry"),
        ),
        ("not int4", lambda ops: ops.cat([jnp.ones(2, jnp.int4)] * 2)),
        ("not key<", lambda ops: ops.cat([jax.random.split(jax.random.key(0))] * 2)),
        ("labels has no kernel", lambda ops: jax.grad(ops.soft_margin_loss, 1)(X, X)),
    ],
)
def test_a_call_that_has_no_kernel(reason, call):
    call(jax_miops)
    with pytest.raises(ValueError, match=f'implementation="kernel" cannot run.*{reason}'):
        call(Forced("kernel"))


def cat_on_two_devices(ops, x):
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], "a")
    x = jax.lax.with_sharding_constraint(x, jax.NamedSharding(mesh, jax.P(None, None, "a")))
    return ops.cat([x, 2 * x], 1)


SIGNS = np.sign(normal(1, (3, *X.shape)))
LEFT_TO_XLA = {
    "cat on several devices": cat_on_two_devices,
    "cat of one array": lambda ops, x: ops.cat(x, 1),
    "a shared part": lambda ops, x: jax.vmap(lambda y: ops.cat([x, y], 1))(SIGNS),
    "shared scores": lambda ops, x: jax.vmap(lambda y: ops.soft_margin_loss(x, y))(SIGNS),
    "shared scores, no reduction": lambda ops, x: jax.vmap(
        lambda y: ops.soft_margin_loss(x, y, reduction="none")
    )(SIGNS),
}


@pytest.mark.parity
@pytest.mark.parametrize("name", LEFT_TO_XLA)
def test_kernel_takes_the_calls_that_auto_leaves_to_xla(name):
    function = with_gradient(LEFT_TO_XLA[name])
    automatic = jax.jit(functools.partial(function, jax_miops))
    forward = jax.jit(functools.partial(LEFT_TO_XLA[name], jax_miops))
    assert not targets_in(forward.lower(X).as_text())
    assert_trees_close(on_kernels(function, 2.0, X), automatic(2.0, X))


@pytest.mark.parametrize(
    ("dtype", "widths", "has_kernel"),
    [
        ("float32", (1, 1), False),
        ("float16", (5, 1, 33), False),
        ("uint8", (2, 3), False),
        ("float16", (3, 1), True),
        ("uint8", (1,) * 8, True),
        ("float8_e4m3fn", (5, 1, 33), True),
    ],
)
def test_a_cpu_joins_narrow_parts_in_the_quicker_way(dtype, widths, has_kernel, one_device):
    parts = [jax.ShapeDtypeStruct((2000, width), dtype) for width in widths]
    traced = jax.jit(lambda parts: jax_miops.cat(parts, 1)).trace(parts)
    assert bool(targets_in(traced.lower(lowering_platforms=("cpu",)).as_text())) == has_kernel
