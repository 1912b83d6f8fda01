"""With threefry, our layers must act exactly as Flax's own do."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_same_bits, normal, targets_in
from op_table import assert_trees_close

import jax_miops.linen

KEY, X = jax.random.key(0), normal(0, (4, 24))
OPTIONS = [{"rate": 0.3}, {"rate": 0.3, "broadcast_dims": (0,)}, {"rate": 0.0}, {"rate": 1.0}]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.slow
@pytest.mark.every_jax
def test_linen_under_scan_remat_and_jit(options, training, fuse):
    def run(layer):
        class Block(nn.Module):
            @nn.compact
            def __call__(self, x, _):
                dropout = layer(**options)
                return x + dropout(dropout(nn.Dense(24)(x), not training), not training), None

        scan = nn.scan(
            nn.remat(Block),
            variable_broadcast="params",
            split_rngs={"params": False, "dropout": True},
            length=3,
        )
        rngs = {"params": jax.random.key(0), "dropout": jax.random.key(1)}
        params = jax.jit(scan().init)(rngs, X, None)
        return jax.jit(
            jax.value_and_grad(lambda p: jnp.sin(scan().apply(p, X, None, rngs=rngs)[0]).mean())
        )(params)

    ours = functools.partial(jax_miops.linen.Dropout, generator="threefry", fuse=fuse)
    assert_trees_close(run(ours), run(nn.Dropout), 1e-3)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("fuse", [False, True])
def test_nnx_under_scan_remat_and_jit(nnx, options, fuse):
    @nnx.jit
    def step(layer, x):
        @nnx.scan(in_axes=nnx.Carry, out_axes=nnx.Carry, length=3)
        def repeat(carry):
            layer, x = carry
            return layer, x + nnx.remat(lambda layer, x: layer(x))(layer, x)

        return nnx.grad(lambda layer, x: repeat((layer, x))[1].sum(), argnums=1)(layer, x)

    def run(layer):
        results = [step(layer, X), step(layer, X)]
        layer.eval()
        results.append(step(layer, X))
        layer.train()
        return [*results, layer(X), layer(X, rngs=nnx.Rngs(dropout=4)), layer.rngs.count[...]]

    ours = jax_miops.nnx.Dropout(**options, rngs=nnx.Rngs(0), generator="threefry", fuse=fuse)
    assert_trees_close(run(ours), run(nnx.Dropout(**options, rngs=nnx.Rngs(0))))


@pytest.fixture(params=["linen", "nnx"])
def call_layer(request):
    if request.param == "linen":
        return lambda x, rate: jax_miops.linen.Dropout(0.0).apply({}, x, False, KEY, rate=rate)
    request.getfixturevalue("nnx")
    return lambda x, rate: jax_miops.nnx.Dropout(0.0)(x, rngs=KEY, rate=rate)


def test_a_call_time_rate_may_be_traced(call_layer):
    call = jax.jit(call_layer)
    target = "miops_dropout" if jax.default_backend() == "cpu" else "miops_dropout_mask"
    assert targets_in(call.lower(X, 0.4).as_text()) == [target]
    assert_same_bits(call(X, np.float32(0.4)), jax_miops.dropout(KEY, X, 0.4))


def test_forward_mode(call_layer):
    value, tangent = jax.jvp(lambda x: call_layer(x, 0.5), (X,), (2 * X,))
    assert_same_bits(tangent, 2 * value)


def test_nnx_says_what_is_missing(nnx):
    with pytest.raises(ValueError, match="rngs"):
        jax_miops.nnx.Dropout(0.5)(X)
    with pytest.raises(ValueError, match="deterministic"):
        jax_miops.nnx.Dropout(0.5, deterministic=None)(X)
    with pytest.raises(TypeError, match="rngs"):
        jax_miops.nnx.Dropout(0.5)(X, rngs=3)


@pytest.mark.parametrize(
    ("backend", "fuse", "target"),
    [
        ("cpu", None, "miops_dropout"),
        ("gpu", None, "miops_dropout_mask"),
        ("gpu", False, "miops_dropout"),
    ],
)
def test_a_layer_fuses_by_default_only_on_a_gpu(monkeypatch, backend, fuse, target):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    layer = jax_miops.linen.Dropout(0.5, deterministic=False, fuse=fuse)
    lowered = jax.jit(lambda x: layer.apply({}, x, rng=KEY)).lower(X)
    assert targets_in(lowered.as_text()) == [target]
