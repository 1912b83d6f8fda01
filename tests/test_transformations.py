import functools
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import ROOT, assert_same_bits, normal, python, targets_in
from op_table import KEY, OPS, X, assert_trees_close
from table_parts import total

import jax_miops


@pytest.fixture(params=OPS)
def op(request):
    return OPS[request.param]


def step_of(op):
    return functools.partial(op.with_gradient, jax_miops)


def expected_of(op):
    return _expected(next(name for name in OPS if OPS[name] is op))


@functools.cache
def _expected(name):
    return jax.device_get(jax.jit(step_of(OPS[name]))(*OPS[name].arguments))


def kernel_calls(function, *arguments):
    return len(targets_in(jax.jit(function).lower(*arguments).compile().as_text()))


def test_eager_and_without_jit(op):
    assert_trees_close(step_of(op)(*op.arguments), expected_of(op))
    with jax.disable_jit():
        assert_trees_close(op.call(jax_miops, *op.arguments), expected_of(op)[0])


def test_nested_vmap_over_each_argument_adds_no_kernel_call(op):
    step, arguments = jax.jit(step_of(op)), op.arguments
    calls = kernel_calls(step, *arguments)
    for i, argument in enumerate(arguments):
        values = [argument, np.roll(argument, 1, 0) if argument.ndim else argument / 2]
        if op is OPS.get("ctc_optax") and i == 1:
            values[1] = argument[:, ::-1]
        stacked = np.stack([np.stack(values, -1)] * 3)

        def vary(value, i=i):
            return step(*arguments[:i], value, *arguments[i + 1 :])

        mapped = jax.jit(jax.vmap(jax.vmap(vary, -1))).lower(stacked).compile()
        # Examples that share x may be left to XLA, which reads it in place.
        assert (1 if i == 0 else 0) <= len(targets_in(mapped.as_text())) <= calls
        for j, value in enumerate(values):
            assert_trees_close(jax.tree.map(lambda y, j=j: y[2, j], mapped(stacked)), vary(value))


def test_scan_cond_and_checkpoint(op):
    expected = expected_of(op)

    def wrapped(ops, x, *rest):
        def body(so_far, use):
            call = jax.checkpoint(lambda x: op.call(ops, x, *rest))
            value = jax.lax.cond(use, call, lambda _: start, x)
            return jax.tree.map(jnp.add, so_far, value), None

        start = jax.tree.map(jnp.zeros_like, expected[0])
        return jax.lax.scan(body, start, jnp.array([False, True]))[0]

    assert_trees_close(jax.jit(step_of(op._replace(call=wrapped)))(*op.arguments), expected)


def test_a_donated_argument(op):
    x, *rest = op.arguments
    assert_trees_close(jax.jit(step_of(op), donate_argnums=0)(jnp.array(x), *rest), expected_of(op))


def test_several_threads(op):
    step = jax.jit(step_of(op))
    # A CPU kernel uses XLA's pool only when it has several tasks of 32,768 elements.
    x, *batched = (np.concatenate([array] * 1024) for array in (X, *op.batched))
    inputs = [(x + i, *batched, *op.shared) for i in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda arguments: jax.device_get(step(*arguments)), inputs))
    jax.tree.map(assert_same_bits, results, [jax.device_get(step(*each)) for each in inputs])


@pytest.mark.slow
@pytest.mark.every_jax
def test_second_derivatives_match_finite_differences(op, x64):
    function, inputs = op.of_moving(jax_miops, op.arguments)
    inputs = [each.astype(np.float64) for each in inputs]
    planes = [normal(5 + i, (*each.shape, 2), np.float64) for i, each in enumerate(inputs)]

    def height(point):
        moved = [each + plane @ point for each, plane in zip(inputs, planes, strict=True)]
        if op is OPS.get("ctc_align"):  # Finite differences would see through the stopped gradient.
            fixed = jax_miops.ctc_align(*inputs, *op.batched).log_probs
            return (jnp.sin(moved[0][..., 0]) * fixed).sum()
        return total(function(moved))

    gradient, steps = jax.jit(jax.grad(height)), 1e-6 * np.eye(2)
    expected = np.array([(gradient(step) - gradient(-step)) / 2e-6 for step in steps])
    assert np.abs(expected).max() > 1e-4
    assert_trees_close(jax.jit(jax.hessian(height))(np.zeros(2)), expected, 1e-6)
    twice = jax.jit(jax.grad(lambda point: jax.grad(height)(point)[0]))
    assert_trees_close(twice(np.zeros(2)), expected[0], 1e-6)


@pytest.mark.parametrize("ops", [jax_miops, jax_miops.reference], ids=["kernel", "reference"])
def test_x64_with_strict_promotion(op, ops):
    with (
        jax.enable_x64(True),
        jax.numpy_dtype_promotion("strict"),
        jax.numpy_rank_promotion("raise"),
    ):
        actual = jax.jit(functools.partial(op.with_gradient, ops))(*op.arguments)
    assert_trees_close(actual, expected_of(op))


def decode_and_mask(x):
    mask = jax_miops.dropout_mask(KEY + x.argmax().astype("uint32"), x.shape, 0.5)
    return jax_miops.ctc_greedy_decode(x), mask, jax_miops.masked_dropout(x, mask, 0.5)


def in_scan_cond_and_checkpoint(x):
    branches = (jax.checkpoint(decode_and_mask), decode_and_mask)
    return jax.lax.map(lambda row: jax.lax.cond(row[0, 0] > 0, *branches, row), x)


def in_shard_map(x):
    mesh = jax.sharding.Mesh(jax.devices("cpu"), "rows")
    spec = jax.P("rows")
    return jax.shard_map(jax.vmap(decode_and_mask), mesh=mesh, in_specs=spec, out_specs=spec)(x)


@pytest.mark.parametrize(
    "over_rows", [jax.vmap(decode_and_mask), in_scan_cond_and_checkpoint, in_shard_map]
)
def test_decoding_and_explicit_masks(over_rows):
    expected = jax.tree.map(lambda *rows: np.stack(rows), *map(decode_and_mask, X))
    jax.tree.map(assert_same_bits, jax.jit(over_rows)(X), expected)


def test_the_derivatives_of_masked_dropout():
    def squares(x):
        return (jax_miops.masked_dropout(x, np.array([True, False]), 0.5) ** 2).sum()

    assert jax.grad(squares)(jnp.ones(2)).tolist() == [8, 0]
    assert jax.hessian(squares)(jnp.ones(2)).tolist() == [[8, 0], [0, 0]]


LOAD = """
import pickle, sys, jax, jax_miops
for blob, arguments in pickle.load(open(sys.argv[1], "rb")):
    print(pickle.dumps(jax.device_get(jax.export.deserialize(blob).call(*arguments))).hex())
"""


def test_export_with_a_symbolic_batch_loads_in_a_new_process(tmp_path):
    (rows,), programs = jax.export.symbolic_shape("rows"), []
    for op in OPS.values():
        specs = [jax.ShapeDtypeStruct((rows, *a.shape[1:]), a.dtype) for a in (X, *op.batched)]
        export = jax.export.export(jax.jit(step_of(op)), disabled_checks=jax_miops.export_checks())
        exported = export(*specs, *op.shared)
        assert targets_in(exported.mlir_module())
        programs.append((exported.serialize(), op.arguments))
    (tmp_path / "programs").write_bytes(pickle.dumps(programs))
    lines = python("-c", LOAD, tmp_path / "programs").stdout.split()
    for line, op in zip(lines, OPS.values(), strict=True):
        assert_trees_close(pickle.loads(bytes.fromhex(line)), expected_of(op))


@pytest.mark.parametrize("name", ["ctc_align", "ctc_greedy_decode", "ctc_beam_search"])
def test_an_export_keeps_the_type_of_its_result(name):
    function = jax.jit(getattr(jax_miops, name))
    arguments = [np.eye(3, dtype=np.float32), *[np.int32([1, 2])] * (name == "ctc_align")]
    exported = jax.export.export(function, disabled_checks=jax_miops.export_checks())(*arguments)
    actual = jax.export.deserialize(exported.serialize()).call(*arguments)
    expected = function(*arguments)
    assert type(actual) is type(expected)
    jax.tree.map(np.testing.assert_array_equal, actual, expected)


CACHE = """
import jax, jax_miops, op_table
jax.monitoring.register_event_listener(lambda event, **_: print(event))
jax.jit(lambda: [op.with_gradient(jax_miops, *op.arguments) for op in op_table.OPS.values()])()
"""


def test_a_second_process_hits_the_compilation_cache(tmp_path):
    env = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "PYTHONPATH": os.pathsep.join([str(ROOT / "tests"), os.environ.get("PYTHONPATH", "")]),
    }
    first, second = (python("-c", CACHE, env=env).stdout for _ in range(2))
    assert "cache_misses" in first
    assert "cache_hits" in second
    assert "cache_misses" not in second
