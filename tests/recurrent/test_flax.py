"""The drop-in layers against Flax's own, with Flax's parameters."""

import functools
import inspect

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import serialization
from harness import assert_same_bits, normal, targets_in
from op_table import assert_trees_close

import jax_miops.linen

ROWS, STEPS, INPUTS, WIDTH = 3, 4, 2, 8
X, LENGTHS, KEY = normal(0, (ROWS, STEPS, INPUTS)), np.int32([4, 1, 3]), jax.random.key(7)
IS_REAL = (np.arange(STEPS) < LENGTHS[:, None])[..., None]
RANDOM = nn.initializers.normal(1.0)

# The cell, whether it runs both ways, and the call's options.
FORMS = [
    ("LSTMCell", False, {"reverse": True, "seq_lengths": LENGTHS}),
    ("GRUCell", False, {"reverse": True, "keep_order": True, "time_major": True}),
    ("OptimizedLSTMCell", True, {"seq_lengths": LENGTHS, "time_major": True}),
    ("GRUCell", True, {"seq_lengths": LENGTHS}),
]
every_form = pytest.mark.parametrize(("cell", "both_ways", "options"), FORMS)


@pytest.fixture(autouse=True)
def _float32_products():
    with jax.default_matmul_precision("highest"):
        yield


def compare(theirs, ours, params, options, calls=2):
    """Each is f(params, x) -> (carry, y). Compares the real steps and all gradients."""
    is_real = IS_REAL if "seq_lengths" in options else np.ones_like(IS_REAL)
    x, is_real = (a.swapaxes(0, 1) if options.get("time_major") else a for a in (X, is_real))

    def step(apply, params, x):
        def loss(params, x):
            carry, y = apply(params, x)
            results = carry, jnp.where(is_real, y, 0)
            return sum(jnp.sin(each).sum() for each in jax.tree.leaves(results)), results

        return jax.grad(loss, (0, 1), has_aux=True)(params, x)

    compiled = jax.jit(functools.partial(step, ours)).lower(params, x).compile()
    assert len(targets_in(compiled.as_text())) == calls
    assert_trees_close(compiled(params, x), jax.jit(functools.partial(step, theirs))(params, x))


def linen_layer(layers, cell, both_ways=False, **options):
    options = {"bias_init": RANDOM, "recurrent_kernel_init": RANDOM, "carry_init": RANDOM} | options
    rnns = [layers.RNN(getattr(nn, cell)(WIDTH, **options)) for _ in range(1 + both_ways)]
    return layers.Bidirectional(*rnns) if both_ways else rnns[0]


@every_form
def test_linen_gives_flaxs_results_from_its_checkpoint(cell, both_ways, options):
    theirs, ours = (linen_layer(layers, cell, both_ways) for layers in (nn, jax_miops.linen))
    shapes = jax.eval_shape(theirs.init, KEY, X)
    saved = jax.tree.map(lambda each: normal(each.size, each.shape, scale=0.5), shapes)
    saved = jax.tree.map_with_path(lambda path, a: np.roll(a, sum(map(ord, str(path)))), saved)
    template = jax.eval_shape(ours.init, KEY, X)
    params = serialization.from_bytes(template, serialization.to_bytes(saved))
    assert jax.tree.structure(template) == jax.tree.structure(shapes)
    options = options | {"return_carry": True, "init_key": KEY}
    compare(*(functools.partial(each.apply, **options) for each in (theirs, ours)), params, options)


def test_linen_gives_flaxs_initial_values_inside_a_model():
    def initial_values(layers):
        class Model(nn.Module):
            @nn.compact
            def __call__(self, x):
                boxed = nn.with_partitioning(RANDOM, (None, "model"))
                x = linen_layer(layers, "GRUCell", kernel_init=boxed)(x)
                return linen_layer(layers, "OptimizedLSTMCell", both_ways=True)(x)

        return jax.jit(Model().init)(jax.random.key(0, impl="rbg"), X)

    jax.tree.map(assert_same_bits, initial_values(jax_miops.linen), initial_values(nn))


@pytest.mark.parametrize("param_dtype", ["float32", "bfloat16"])
def test_linen_gives_flaxs_dtypes(param_dtype):
    options = {"dtype": jnp.bfloat16, "param_dtype": param_dtype}
    layers = (linen_layer(each, "LSTMCell", **options) for each in (nn, jax_miops.linen))
    calls = (functools.partial(each.init_with_output, return_carry=True) for each in layers)
    expected, actual = (jax.eval_shape(call, KEY, X) for call in calls)
    assert actual == expected


def test_linen_leaves_other_cells_to_flax():
    def layer(layers):
        cells = nn.GRUCell(WIDTH, activation_fn=nn.relu), nn.GRUCell(WIDTH + 1)
        return layers.Bidirectional(*map(layers.RNN, cells), return_carry=True)

    shapes = jax.eval_shape(layer(nn).init, KEY, X)
    params = jax.tree.map(lambda each: normal(each.size, each.shape, scale=0.5), shapes)
    compare(layer(nn).apply, layer(jax_miops.linen).apply, params, {})  # The second is still ours.


def nnx_layer(nnx, layers, cell, both_ways=False):
    rngs = nnx.Rngs(0)
    make = functools.partial(getattr(nnx, cell), INPUTS, WIDTH, bias_init=RANDOM, rngs=rngs)
    rnns = [layers.RNN(make()) for _ in range(1 + both_ways)]
    return layers.Bidirectional(*rnns) if both_ways else rnns[0]


def compare_nnx(nnx, theirs, ours, options, calls=2):
    def function_of(layer):
        graph, _, others = nnx.split(layer, nnx.Param, ...)
        return lambda params, x: nnx.merge(graph, params, others, copy=True)(
            x, return_carry=True, **options
        )

    assert jax.tree.structure(nnx.state(ours)) == jax.tree.structure(nnx.state(theirs))
    compare(function_of(theirs), function_of(ours), nnx.state(theirs, nnx.Param), options, calls)


@every_form
def test_nnx_gives_flaxs_results_from_its_state(nnx, cell, both_ways, options):
    layers = (nnx_layer(nnx, each, cell, both_ways) for each in (nnx, jax_miops.nnx))
    compare_nnx(nnx, *layers, options)


def test_nnx_leaves_a_changed_cell_to_flax(nnx):
    layers = [nnx_layer(nnx, each, "GRUCell") for each in (nnx, jax_miops.nnx)]
    for layer in layers:
        layer.cell.dense_h = nnx.Linear(WIDTH, 3 * WIDTH, bias_init=RANDOM, rngs=nnx.Rngs(1))
    compare_nnx(nnx, *layers, {}, calls=0)


@pytest.mark.parametrize("api", ["linen", "nnx"])
@pytest.mark.parametrize("name", ["RNN", "Bidirectional"])
def test_the_layers_take_all_of_flaxs_arguments(api, name, request):
    def parameters(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    package = nn if api == "linen" else request.getfixturevalue("nnx")
    theirs, ours = getattr(package, name), getattr(getattr(jax_miops, api), name)
    assert parameters(ours.__init__) == parameters(theirs.__init__)
    assert parameters(ours.__call__) == parameters(theirs.__call__)
