"""The joint form, against the reference on the whole array."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_close, in_float64, normal, on_kernels, targets_in
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from op_table import assert_trees_close

import jax_miops
from jax_miops.ops.transducer import joint as joint_module
from transducer.cases import TDT

FRAMES, COUNTS = np.int32([35, 17, 1, 20]), np.int32([9, 17, 3, 0])
HIDDEN, CLASSES = 6, 11


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    """So that these rows take several steps, and the last has places to spare."""
    monkeypatch.setattr(joint_module, "_MOST_TILES", 5)


def model(dtype=np.float32):
    """The weights, the encoder and the predictor, and then the labels and both lengths."""
    weights = {"kernel": normal(0, (HIDDEN, CLASSES)), "bias": normal(1, CLASSES)}
    e, p = (normal(n, (4, n, HIDDEN), dtype) for n in (FRAMES.max(), COUNTS.max() + 1))
    labels = np.random.default_rng(0).integers(1, 6, (4, COUNTS.max()), np.int32)
    return (weights, e, p), labels, FRAMES, COUNTS


def network(weights, e, p, key=None):
    hidden = jnp.tanh(e + p)
    if key is not None:
        hidden *= jax.random.bernoulli(key, 0.7, hidden.shape)
    return hidden @ weights["kernel"].astype(e.dtype) + weights["bias"].astype(e.dtype)


def losses(ops, floats, *rest, **options):
    weights, e, p = floats
    with jax.default_matmul_precision("highest"):
        return ops.transducer_joint_loss(
            functools.partial(network, weights), e, p, *rest, **options
        )


def step(ops, floats, *rest, scales=(1, -0.5, 2, 1), **options):
    value, pull_back = jax.vjp(lambda floats: losses(ops, floats, *rest, **options), floats)
    return value, pull_back(jnp.asarray(scales, value.dtype))[0]


@functools.cache
def on_one_device():
    return jax.device_get(jax.jit(functools.partial(step, jax_miops))(*model()))


def assert_close_in_norm(actual, expected, tolerance):
    for a, b in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        assert np.linalg.norm(np.float64(a) - b) <= tolerance * np.linalg.norm(b)


@pytest.mark.parity
@pytest.mark.parametrize(
    ("dtype", "options", "tolerance"),
    [
        ("float32", {}, 2e-6),
        pytest.param("float32", TDT | {"fastemit": 0.1}, 2e-6, marks=pytest.mark.slow),
        pytest.param("bfloat16", {}, 4e-2, marks=pytest.mark.slow),
    ],
    ids=["rnnt", "tdt", "bfloat16"],
)
def test_the_loss_and_gradients_are_those_of_the_whole_array(dtype, options, tolerance):
    function, inputs = functools.partial(step, **options), model(jnp.dtype(dtype))
    compiled = jax.jit(functools.partial(function, jax_miops)).lower(*inputs).compile()
    assert len(set(targets_in(compiled.as_text()))) == 3
    actual = jax.device_get(compiled(*inputs))
    assert jax.tree.map(np.result_type, actual[1]) == jax.tree.map(np.result_type, inputs[0])
    assert_close_in_norm(actual, in_float64(function, *inputs), tolerance)
    jax.tree.map(np.testing.assert_array_equal, jax.device_get(compiled(*inputs)), actual)


@pytest.mark.parity
def test_the_loss_alone():
    assert_close(on_kernels(losses, *model()), on_one_device()[0], ulps=16)


def test_padding_and_a_masked_row_may_hold_nan():
    (weights, e, p), *rest = clean = model()
    e, p = e.copy(), p.copy()
    e[1, 17:] = p[0, 10:] = e[2, 0] = np.nan
    run = jax.jit(lambda scales, *inputs: step(jax_miops, *inputs, scales=scales))
    scales = np.float32([1, 1, 0, 1])
    (loss, gradients), expected = run(scales, (weights, e, p), *rest), run(scales, *clean)
    assert np.isnan(loss).tolist() == [False, False, True, False]
    jax.tree.map(np.testing.assert_array_equal, gradients, expected[1])
    # Unmasked, it spoils the weights and its own vectors, and no other row's.
    _, (of_weights, *of_vectors) = run(scales + 1, (weights, e, p), *rest)
    assert np.isnan(of_weights["kernel"]).all()
    for each in of_vectors:
        assert np.isnan(each).any((1, 2)).tolist() == [False, False, True, False]


@pytest.mark.slow
def test_the_joint_runs_on_real_tiles_and_then_only_on_likely_ones():
    """In this row a label is due on every second frame. Its lattice is 8 by 8 tiles."""
    tiles = []

    def joint(e, p):
        jax.debug.callback(lambda e, p: tiles.append((float(e), float(p))), e.min(), p.min())
        return jnp.concatenate([p - e / 2, e / 2 - p], -1) * 5

    def loss(e, ops=jax_miops):
        p = jnp.arange(128.0).reshape(1, -1, 1)
        return ops.transducer_joint_loss(joint, e, p, np.ones((1, 127), int), [128], [63])[0]

    e = np.arange(256, dtype=np.float32).reshape(1, -1, 1)
    _, pull_back = jax.block_until_ready(jax.vjp(jax.jit(loss), e))
    jax.effects_barrier()
    assert len(set(tiles)) == 64
    tiles.clear()
    (gradient,) = jax.block_until_ready(pull_back(1.0))
    jax.effects_barrier()
    assert 8 <= len(set(tiles)) <= 22
    assert_close(gradient, in_float64(lambda ops, e: jax.grad(loss)(e, ops), e), atol=5e-5)


@pytest.mark.slow
def test_a_tile_gets_the_same_key_in_both_passes(x64):
    """Even from a kind of key whose draws under `vmap` depend on their neighbours."""
    floats, *rest = jax.tree.map(lambda x: np.float64(x) if x.dtype.kind == "f" else x, model())
    direction = jax.tree.map(lambda x: normal(5, x.shape, np.float64), floats)

    @jax.jit
    @jax.value_and_grad
    def along(distance, key):
        moved = jax.tree.map(lambda x, d: x + distance * d, floats, direction)
        # The masked row's tiles are left out of the second pass, so the others change places.
        return losses(jax_miops, moved, *rest, key=key)[1:].sum()

    key, other = (jax.random.key(seed, impl="rbg") for seed in (0, 1))
    slope = (along(1e-6, key)[0] - along(-1e-6, key)[0]) / 2e-6
    assert float(along(0.0, key)[1]) == pytest.approx(float(slope), rel=1e-6)
    assert along(0.0, key)[0] != along(0.0, other)[0]


@pytest.mark.slow
def test_each_tile_has_a_key_of_its_own():
    draws = []

    def joint(e, p, key):
        jax.debug.callback(lambda bits: draws.append(bits.item()), jax.random.bits(key))
        return e + p

    e, p = np.zeros((2, 32, 3), np.float32), np.zeros((2, 16, 3), np.float32)
    jax_miops.transducer_joint_loss(joint, e, p, np.ones((2, 15), int), key=jax.random.PRNGKey(0))
    jax.effects_barrier()
    assert len(set(draws)) == 8


@pytest.mark.slow
def test_weights_that_change_between_calls_are_read_again():
    state = {"scale": np.float32([1, 2, 3])}

    def joint(e, p):
        return (e + p) * state["scale"][None, None, None]

    inputs = joint, np.ones((1, 2, 3), np.float32), np.ones((1, 2, 3), np.float32), [[1]]
    before = jax_miops.transducer_joint_loss(*inputs)
    state["scale"] = np.float32([3, 2, 1])
    after = jax_miops.transducer_joint_loss(*inputs)
    assert after < before
    assert_close(after, jax_miops.reference.transducer_joint_loss(*inputs), ulps=16)


@pytest.mark.slow
def test_vmap_scan_and_checkpoint():
    (weights, e, p), *rest = model()

    def total(weights, e):
        loss = jax.checkpoint(lambda weights, e: losses(jax_miops, (weights, e, p), *rest))
        return (
            jax.lax.map(functools.partial(loss, weights), e[None])[0] * np.float32([1, -0.5, 2, 1])
        ).sum()

    stacked = jax.tree.map(lambda x: np.stack([2 * x, x]), (weights, e))
    gradients = jax.jit(jax.vmap(jax.grad(total, (0, 1))))(*stacked)
    assert_trees_close(jax.tree.map(lambda x: x[1], gradients), on_one_device()[1][:2])


@pytest.mark.slow
def test_an_export_with_a_symbolic_batch():
    def function(floats, *rest):
        return jax.grad(lambda floats: losses(jax_miops, floats, *rest).sum())(floats)

    (weights, *vectors), *rest = inputs = model()
    (rows,) = jax.export.symbolic_shape("rows")
    e, p, *rest = (jax.ShapeDtypeStruct((rows, *x.shape[1:]), x.dtype) for x in (*vectors, *rest))
    export = jax.export.export(jax.jit(function), disabled_checks=jax_miops.export_checks())
    gradients = export((weights, e, p), *rest).call(*inputs)
    assert_trees_close(gradients[1][0], on_one_device()[1][1][0])


@pytest.mark.parametrize("kind", ["Auto", "Explicit", "Manual"])
def test_a_sharded_batch_gathers_nothing(kind):
    types = (AxisType.Explicit if kind == "Explicit" else AxisType.Auto,) * 2
    mesh = jax.make_mesh((2, 2), ("rows", "other"), types, devices=jax.devices("cpu"))
    specs = ((P(), P("rows"), P("rows")), P("rows"), P("rows"), P("rows"))
    inputs = jax.device_put(model(), jax.tree.map(lambda spec: NamedSharding(mesh, spec), specs))
    loss = functools.partial(losses, jax_miops)
    if kind == "Manual":
        loss = jax.shard_map(loss, mesh=mesh, in_specs=specs, out_specs=P("rows"))

    def sharded_step(floats, *rest):
        value, pull_back = jax.vjp(lambda floats: loss(floats, *rest), floats)
        return value, pull_back(jnp.zeros_like(value) + np.float32([1, -0.5, 2, 1]))[0]

    compiled = jax.jit(sharded_step).lower(*inputs).compile()
    assert_trees_close(compiled(*inputs), on_one_device())
    assert not re.findall("all-gather|all-to-all|collective-permute", compiled.as_text())


def test_weights_that_are_sharded_like_the_batch_are_refused_with_a_way_out():
    mesh = jax.make_mesh((2,), ("rows",), (AxisType.Explicit,), devices=jax.devices("cpu"))
    (weights, *vectors), *rest = model()
    with jax.set_mesh(mesh):
        kernel, e, p = jax.device_put((weights["kernel"], *vectors), P("rows"))
        with pytest.raises(ValueError, match=r"batch's mesh axis 'rows'.*reshard"):
            losses(jax_miops, (weights | {"kernel": kernel}, e, p), *rest)
