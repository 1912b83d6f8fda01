"""On eight CPU devices, so that kernels see shards other than the first."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_same_bits, normal, targets_in
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from op_table import KEY, OPS, X, assert_trees_close

import jax_miops

pytestmark = pytest.mark.parity

KINDS = {"auto": AxisType.Auto, "explicit": AxisType.Explicit}
ELEMENTWISE = [name for name in OPS if name.startswith(("dropout", "soft_margin"))]
every_kind = pytest.mark.parametrize("kind", KINDS)


def mesh_of(*kinds):
    types = tuple(KINDS[kind] for kind in (kinds * 2)[:2])
    return jax.make_mesh((4, 2), ("a", "b"), types, devices=jax.devices("cpu"))


def place(op, mesh, spec):
    def put(array):
        fits = [
            axes if size > 2 or i == 0 else None
            for i, (axes, size) in enumerate(zip(spec, array.shape, strict=False))
        ]
        return jax.device_put(array, NamedSharding(mesh, P(*fits)))

    return *map(put, (X, *op.batched)), *jax.device_put(op.shared, NamedSharding(mesh, P()))


def collectives(text):
    return re.findall(r" (all-gather|all-to-all|all-reduce|collective-permute)(?:-start)?\(", text)


def operand_shapes(text):
    """The shape of the first operand of each of our custom calls."""
    found = re.findall(r'"miops_\w+", operand_layout_constraints=\{\w+\[([\d,]*)\]', text)
    return [tuple(map(int, shape.split(","))) for shape in found]


@functools.cache
def on_one_device(name):
    with jax.set_mesh(None), jax.default_device(jax.devices("cpu")[0]):
        step = functools.partial(OPS[name].with_gradient, jax_miops)
        return jax.device_get(jax.jit(step)(*OPS[name].arguments))


def run_sharded(name, mesh, spec):
    """Checks the values, and returns the compiled program."""
    arguments = place(OPS[name], mesh, spec)
    with jax.set_mesh(mesh):
        step = jax.jit(functools.partial(OPS[name].with_gradient, jax_miops))
        compiled = step.lower(*arguments).compile()
        actual = jax.device_get(compiled(*arguments))
    assert_trees_close(actual, on_one_device(name))
    if name.startswith("dropout"):
        assert_same_bits(actual[0], on_one_device(name)[0])
    return compiled.as_text()


def weight_count(op):
    """How many shared arguments get a gradient, which is a sum over the devices. They come last."""
    return sum(position > len(op.batched) for position in op.moving)


def assert_stays_sharded(name, text, reductions=1):
    has_sum = name == "soft_margin_mean" or weight_count(OPS[name])
    assert targets_in(text)
    assert collectives(text) == ["all-reduce"] * (reductions if has_sum else 0)


@every_kind
@pytest.mark.parametrize("name", OPS)
def test_a_sharded_batch(name, kind):
    text = run_sharded(name, mesh_of(kind), P(("a", "b")))
    assert_stays_sharded(name, text)
    assert {shape[0] for shape in operand_shapes(text)} == {1}


@every_kind
@pytest.mark.parametrize("name", ELEMENTWISE)
@pytest.mark.parametrize("spec", [P(None, "b", "a"), P(None, None, ("b", "a"))], ids=str)
def test_elementwise_ops_shard_on_any_axis(name, kind, spec):
    # XLA reduces over mesh axes one at a time when the array has them out of order.
    x = jax.device_put(X, NamedSharding(mesh_of("auto"), spec))
    reductions = len(collectives(jax.jit(jnp.sum).lower(x).compile().as_text()))
    assert_stays_sharded(name, run_sharded(name, mesh_of(kind), spec), reductions)


@pytest.mark.parametrize("name", ["soft_margin_mean", "cat", "dropout_fused", "ctc", "lstm"])
def test_a_mesh_with_both_kinds_of_axis(name):
    assert_stays_sharded(name, run_sharded(name, mesh_of("explicit", "auto"), P("a")))


@every_kind
@pytest.mark.parametrize(
    "name", ["soft_margin_mean", "cat", "dropout", "dropout_fused", "ctc", "lstm"]
)
def test_sharded_arrays_with_no_mesh_set(name, kind):
    op = OPS[name]
    arguments = place(op, mesh_of(kind), P("a"))
    assert_trees_close(op.call(jax_miops, *arguments), on_one_device(name)[0])
    step = jax.jit(functools.partial(op.with_gradient, jax_miops))
    assert_trees_close(step(*arguments), on_one_device(name))


@pytest.mark.parametrize("name", OPS)
def test_shard_map(name):
    op, mesh = OPS[name], mesh_of("auto")
    specs = (P("a"),) * (1 + len(op.batched)) + (P(),) * len(op.shared)

    def step(*arguments):
        return jax.tree.map(lambda y: y[None], op.with_gradient(jax_miops, *arguments))

    mapped = jax.jit(jax.shard_map(step, mesh=mesh, in_specs=specs, out_specs=P("a")))
    compiled = mapped.lower(*place(op, mesh, P("a"))).compile()
    assert targets_in(compiled.as_text())
    assert collectives(compiled.as_text()) == ["all-reduce"] * bool(weight_count(op))
    # Indices are local, so each shard acts as an array of its own.
    shards = zip(*(np.split(array, 4) for array in (X, *op.batched)), strict=True)
    alone = [jax.jit(step)(*shard, *op.shared) for shard in shards]
    expected = list(jax.tree.map(lambda *parts: np.concatenate(parts), *alone))
    for i in range(1, 1 + weight_count(op)):
        expected[-i] = np.broadcast_to(expected[-i].sum(0), expected[-i].shape)
    assert_trees_close(compiled(*place(op, mesh, P("a"))), tuple(expected))


def test_a_replicated_input_to_shard_map_sums_its_gradient():
    def total(x, y):
        return jax.lax.psum(jax_miops.soft_margin_loss(x, y, reduction="sum"), "a")

    mesh, x, y = mesh_of("auto"), X[:2], np.sign(X)
    mapped = jax.shard_map(total, mesh=mesh, in_specs=(P(), P("a")), out_specs=P())
    whole = jax.grad(
        lambda x: jax_miops.soft_margin_loss(jnp.tile(x, (4, 1, 1)), y, reduction="sum")
    )
    assert_trees_close(jax.jit(jax.grad(mapped))(x, y), whole(x))


def test_auto_axes_inside_shard_map():
    mesh = mesh_of("auto")
    dropout = functools.partial(jax_miops.dropout, KEY, rate=0.5)
    x = jax.device_put(X, NamedSharding(mesh, P("a", None, "b")))
    mapped = jax.shard_map(dropout, mesh=mesh, in_specs=P("a"), out_specs=P("a"), axis_names={"a"})
    compiled = jax.jit(mapped).lower(x).compile()
    assert not collectives(compiled.as_text())
    assert_same_bits(compiled(x), np.concatenate([dropout(part) for part in np.split(X, 4)]))


@every_kind
@pytest.mark.parametrize("name", OPS)
def test_vmap_over_a_sharded_axis(name, kind):
    op, mesh = OPS[name], mesh_of(kind)
    step = jax.jit(jax.vmap(functools.partial(op.with_gradient, jax_miops)))
    stacked = [np.stack([argument] * 4) for argument in op.arguments]
    if name.startswith("dropout"):
        stacked[-2][:3] += 1  # Other keys.
    arguments = jax.device_put(stacked, NamedSharding(mesh, P("a")))
    if weight_count(op):  # Mapped weights would take a call for each example.
        count = 1 + len(op.batched)
        arguments = [*arguments[:count], *jax.device_put(op.shared, NamedSharding(mesh, P()))]
        axes = (0,) * count + (None,) * len(op.shared)
        step = jax.jit(jax.vmap(functools.partial(op.with_gradient, jax_miops), axes))
    with jax.set_mesh(mesh):
        compiled = step.lower(*arguments).compile()
        actual = jax.device_get(compiled(*arguments))
    assert not collectives(compiled.as_text())
    assert {shape[0] for shape in operand_shapes(compiled.as_text())} == {1}
    assert_trees_close(jax.tree.map(lambda y: y[3], actual), on_one_device(name))


@every_kind
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_cat_shards_on_every_other_axis(kind, axis):
    x, mesh, spec = normal(0, (8, 8, 8)), mesh_of(kind), ["a", "b"]
    spec.insert(axis, None)
    sharded = jax.device_put(x, NamedSharding(mesh, P(*spec)))
    step = jax.jit(jax.grad(lambda x: (jax_miops.cat([x, 2 * x], axis) ** 2).sum()))
    with jax.set_mesh(mesh):
        assert not collectives(step.lower(sharded).compile().as_text())
        assert_trees_close(step(sharded), 10 * x)


@every_kind
@pytest.mark.parametrize("name", ["ctc", "ctc_align", "cat"])
def test_an_axis_that_a_kernel_needs_whole_is_gathered(name, kind):
    op, mesh = OPS[name], mesh_of(kind)
    x = jax.device_put(X, NamedSharding(mesh, P(None, "b", "a")))
    if name == "ctc_align":
        op = op._replace(call=lambda ops, *batch: ops.ctc_align(*batch).log_probs)
    step = jax.jit(functools.partial(op.with_gradient, jax_miops))
    with jax.set_mesh(mesh):
        actual = step(x, *op.batched)
    assert_trees_close(actual, step(*op.arguments))


@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize(
    ("rows", "spec"), [(7, P("a")), (5, P(("a", "b"))), (3, P("b", "a"))], ids=str
)
@pytest.mark.slow
@pytest.mark.every_jax
def test_uneven_shards(name, rows, spec):
    op, mesh = OPS[name], mesh_of("auto")
    arguments = (*(array[:rows] for array in (X, *op.batched)), *op.shared)

    def constrained(ops, x, *rest):
        return op.call(ops, jax.lax.with_sharding_constraint(x, NamedSharding(mesh, spec)), *rest)

    def run(op):
        return jax.jit(functools.partial(op.with_gradient, jax_miops))(*arguments)

    assert_trees_close(run(op._replace(call=constrained)), run(op))


@pytest.mark.parametrize("size", [9, 10, 12, 20001])
@pytest.mark.boundary
def test_a_sum_skips_the_padding_of_uneven_shards(size):
    sharding = NamedSharding(mesh_of("auto"), P(None, ("a", "b")))

    def total(x):
        x = jax.lax.with_sharding_constraint(x, sharding)
        return jax_miops.soft_margin_loss(x, 1, reduction="sum"), jax_miops.dropout(KEY, x, 0.5)

    x = normal(0, (3, size))
    expected = np.logaddexp(0, -x).sum(), jax_miops.reference.dropout(KEY, x, 0.5)
    assert_trees_close(jax.jit(total)(x), expected)


@every_kind
@pytest.mark.parametrize("generator", ["philox", "threefry", "xorwow"])
@pytest.mark.parametrize("fuse", [False, True])
def test_a_sharded_mask_is_the_mask_of_one_device(kind, generator, fuse):
    mesh, shape = mesh_of(kind), (12, 5000)
    sharding = NamedSharding(mesh, P("a", "b"))

    def make(key):
        if fuse:
            ones = jnp.ones(shape, device=sharding)
            return jax_miops.dropout(key, ones, 0.3, generator=generator, fuse=True) > 0
        return jax_miops.dropout_mask(key, shape, 0.3, generator=generator, out_sharding=sharding)

    with jax.set_mesh(mesh):
        mask = make(KEY)
        assert mask.sharding.is_equivalent_to(sharding, 2)
        assert not collectives(jax.jit(make).lower(KEY).compile().as_text())
    assert_same_bits(mask, jax_miops.reference.dropout_mask(KEY, shape, 0.3, generator=generator))


@every_kind
def test_greedy_decoding_and_masked_dropout_stay_sharded(kind):
    def both(x):
        return jax_miops.ctc_greedy_decode(x), jax_miops.masked_dropout(x, x > 0, 0.5)

    mesh = mesh_of(kind)
    x = jax.device_put(X, NamedSharding(mesh, P("a")))
    with jax.set_mesh(mesh):
        assert not collectives(jax.jit(both).lower(x).compile().as_text())
        actual = both(x)
    assert_trees_close(actual, both(X))


@pytest.mark.skipif("jax_partitioning" not in jax.config.values, reason="needs JAX 0.12.2")
def test_jax_partitioning_is_refused_with_a_way_out(request):
    mesh, op = mesh_of("explicit"), OPS["ctc"]
    arguments = place(op, mesh, P("a"))
    call = functools.partial(op.call, jax_miops)
    expected = on_one_device("ctc")[0]
    request.addfinalizer(lambda: jax.config.update("jax_partitioning", False))
    jax.config.update("jax_partitioning", True)
    with jax.set_mesh(mesh):
        with pytest.raises(NotImplementedError, match=r"jax_partitioning.*shard_map"):
            jax.jit(call)(*arguments)
        actual = jax.jit(jax.shard_map(call, out_specs=P("a")))(*arguments)
    assert_trees_close(actual, expected)
