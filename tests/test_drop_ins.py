"""The drop-ins beside the originals, on random dtypes, shapes and options."""

import flax.linen
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from harness import normal

import jax_miops.linen
import jax_miops.optax

INPUT_DTYPES = ["float32", "bfloat16", "float16", "float64", "complex64", "complex128"]
INPUT_DTYPES += ["float8_e4m3fn", "float8_e5m2"]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def assert_alike(ours, theirs, epsilons):
    assert jax.typeof(ours) == jax.typeof(theirs)
    tolerance = epsilons * float(jnp.finfo(theirs.dtype).eps)
    ours, theirs = (np.asarray(x).astype(complex) for x in (ours, theirs))
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance * np.abs(theirs).max())


@pytest.mark.parametrize("api", ["linen", "nnx"])
@pytest.mark.parametrize("seed", range(2 * len(INPUT_DTYPES)))
def test_dropout_layers(api, seed, request):
    if api == "nnx":
        request.getfixturevalue("nnx")
    rng, dtype = np.random.default_rng(seed), jnp.dtype(INPUT_DTYPES[seed // 2])
    shape = tuple(rng.integers(2, 7, rng.integers(1, 4)))
    options = {
        "rate": pick(rng, [0.1, 0.5, 0.75] if seed % 2 else [0.0, 0.25, 1.0]),
        "broadcast_dims": pick(rng, [(), (), (0,), (-1,)]),
        "deterministic": seed % 2 == 0 and rng.random() < 0.3,
    }

    def call(package, x, **more):
        layer, key = getattr(package, api).Dropout(**options, **more), jax.random.key(seed)
        return layer.apply({}, x, rng=key) if api == "linen" else layer(x, rngs=key)

    def ours(x):
        return call(jax_miops, x, generator="threefry", fuse=seed % 3 == 0)

    with jax.enable_x64(dtype in (np.float64, np.complex128)):
        values = 1 + 3 * rng.random(shape) + (1j * rng.random(shape) if dtype.kind == "c" else 0)
        x = jnp.asarray(values).astype(dtype)
        assert_alike(ours(x), call(flax, x), epsilons=2)
        tangents = (jax.jvp(f, (x,), (x,))[1] for f in (ours, lambda x: call(flax, x)))
        assert_alike(*tangents, epsilons=2)


@pytest.mark.parametrize("package", [flax, jax_miops], ids=["flax", "ours"])
def test_neither_layer_drops_integers(package):
    layer = package.linen.Dropout(0.5, deterministic=False)
    with pytest.raises(TypeError, match="int32"):
        layer.apply({}, jnp.arange(4), rng=jax.random.key(0))


@pytest.mark.filterwarnings("ignore:jax.nn.one_hot input", "ignore:invalid value")  # In optax.
@pytest.mark.parametrize("seed", range(10))
def test_optax_ctc_loss(seed):
    rng = np.random.default_rng(seed)
    rows, frames, classes, width = 3, 12, 6, 4
    dtype = jnp.dtype(["float32", "float64", "int32", "int8", "float32"][seed % 5])
    blank = pick(rng, [0, 2, classes - 1])
    labels = (blank + rng.integers(1, classes, (rows, width))) % classes
    arguments = (
        normal(seed, (rows, frames, classes), scale=3).astype(dtype),
        (np.arange(frames) >= rng.integers(8, frames + 1, (rows, 1))).astype(
            pick(rng, ["float32", "int32"])
        ),
        labels.astype(["float32", "int32", "uint8"][seed % 3]),
        (np.arange(width) >= rng.integers(0, width + 1, (rows, 1))).astype("float32"),
    )
    options = {"blank_id": blank, "log_epsilon": pick(rng, [-1e5, -1e3])}
    with jax.enable_x64(dtype == np.float64):
        theirs = jax.jit(lambda *arrays: optax.ctc_loss(*arrays, **options))(*arguments)
        for wrap in (lambda f: f, jax.jit):
            ours = wrap(lambda *arrays: jax_miops.optax.ctc_loss(*arrays, **options))(*arguments)
            assert_alike(ours, theirs, epsilons=16)


def test_a_float_label_that_is_no_class_is_invalid():
    logits, zeros = np.zeros((1, 2, 3), np.float32), np.zeros((1, 2))
    arguments = (logits, zeros, np.float32([[1.5, np.nan]]), np.float32([[0, 1]]))
    with pytest.raises(ValueError, match=r"labels must be whole numbers, got 1\.5"):
        jax_miops.optax.ctc_loss(*arguments)
    assert np.isnan(jax.jit(jax_miops.optax.ctc_loss)(*arguments))
