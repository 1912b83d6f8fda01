"""Which code each platform gets. Lowering needs no GPU, so this covers every loaded module."""

import functools
import os
import re
import warnings

import jax
import jax.extend.backend
import jax.numpy as jnp
import pytest
from harness import Forced, normal, targets_in
from op_table import OPS, assert_trees_close

import jax_miops
from jax_miops._core import implementation, native


def lower(name, platform):
    step = jax.jit(functools.partial(OPS[name].with_gradient, jax_miops))
    return step.trace(*OPS[name].arguments).lower(lowering_platforms=(platform,))


def lower_quietly(name, platform):
    with warnings.catch_warnings(action="ignore"):
        return lower(name, platform).as_text()


@pytest.fixture
def without_kernels(monkeypatch):
    def remove(platform, reason):
        monkeypatch.delitem(native.modules, platform, raising=False)
        monkeypatch.setitem(native.failures, platform, reason)
        implementation._warn_of_fallback.cache_clear()
        jax.clear_caches()

    yield remove
    jax.clear_caches()


def test_the_expected_platforms_are_loaded():
    """Those of JAX's backends must be, or the suite would test the fallback. CI names more."""
    expected = {
        *jax.extend.backend.backends(),
        *os.environ.get("MIOPS_EXPECT_PLATFORMS", "cpu").split(","),
    }
    any_op = min(OPS)
    loaded = {name for name in ("cpu", "cuda", "rocm") if targets_in(lower_quietly(any_op, name))}
    assert expected <= loaded == set(jax_miops.kernel_platforms()), native.failures


@pytest.mark.parametrize("platform", jax_miops.kernel_platforms())
def test_every_module_offers_the_same_targets(platform):
    in_tables = set().union(*(op.targets | op.tangent_targets for op in OPS.values()))
    assert set(native.modules[platform].targets) == in_tables


@pytest.mark.parametrize("platform", jax_miops.kernel_platforms())
@pytest.mark.parametrize("name", OPS)
def test_each_op_lowers_to_its_kernels(name, platform):
    assert set(targets_in(lower(name, platform).as_text())) == OPS[name].targets


@pytest.mark.parametrize("platform", ["cuda", "rocm"])
def test_a_gpu_without_kernels_gets_the_reference_and_one_warning(platform, without_kernels):
    without_kernels(platform, "the loader's error")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        # Beam search's reference is a callback, which JAX lowers only for a device that it has.
        for name in OPS.keys() - {"ctc_beam"}:
            assert not targets_in(lower(name, platform).as_text())
    (warning,) = (str(each.message) for each in caught if "jax_miops" in str(each.message))
    assert re.search(f"the loader's error.*MIOPS_{platform.upper()}=ON pip install", warning)


def test_a_forced_kernel_on_a_gpu_without_kernels_is_an_error(without_kernels):
    without_kernels("rocm", "the loader's error")
    traced = jax.jit(lambda x: jax_miops.cat([x, x], implementation="kernel")).trace(jnp.ones(2))
    with pytest.raises(ValueError, match=r"no rocm kernels: the loader's error.*MIOPS_ROCM=ON"):
        traced.lower(lowering_platforms=("rocm",))


def test_other_platforms_get_the_reference_quietly():
    assert not targets_in(lower("ctc", "tpu").as_text())


def test_the_fallback_gives_the_same_results(without_kernels):
    def run():
        return [
            jax.jit(functools.partial(op.with_gradient, jax_miops))(*op.arguments)
            for op in OPS.values()
        ]

    with jax.default_device(jax.devices("cpu")[0]):
        expected = run()
        without_kernels("cpu", "a test")
        with pytest.warns(RuntimeWarning, match="a test"):
            assert_trees_close(run(), expected)


def test_a_broadcast_operand_is_never_written_out():
    def step(x, y):
        return jax.grad(jax_miops.soft_margin_loss)(x, y)

    memory = jax.jit(step).lower(jnp.ones((512, 512)), jnp.ones(512)).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 512 * 512


def each_mean(ops, x, y):
    return jax.vmap(jax.value_and_grad(ops.soft_margin_loss))(x, y)


def each_dropout(generator):
    def drop(ops, x):
        keys = jax.random.split(jax.random.key(0), len(x))
        return jax.vmap(lambda key, x: ops.dropout(key, x, 0.3, generator=generator))(keys, x)

    return drop


def losses(ops, x, y):
    return ops.soft_margin_loss(x, y, reduction="none")


def decode(ops, logits):
    return ops.ctc_greedy_decode(logits)


def join(ops, *parts):
    return ops.cat(parts, 1)


# Shapes that XLA's code takes, and the nearest that keep their kernel.
@pytest.mark.parametrize(
    ("device", "function", "for_xla", "for_kernel"),
    [
        ("gpu", each_mean, [(1024, 5)] * 2, [(1023, 5)] * 2),
        ("gpu", losses, [(7000, 50, 3), (7000, 1, 3)], [(7000, 50, 3), (7000, 1, 1)]),
        ("gpu", each_dropout("threefry"), [(1024, 33)], [(1024, 4097)]),
        ("gpu", each_dropout("philox"), [(1024, 7)], [(1024, 8)]),
        ("gpu", decode, [(1024, 128, 2)], [(1024, 129, 2)]),
        ("cpu", each_mean, [(1024, 1)] * 2, [(1024, 2)] * 2),
        ("cpu", each_dropout("philox"), [(1024, 7)], [(1024, 8)]),
        ("cpu", decode, [(1024, 1, 16)], [(1024, 2, 8)]),
        ("cpu", join, [(1024, 2), (1024, 3)], [(1024, 2), (1024, 127)]),
    ],
)
def test_shapes_on_which_xla_is_quicker_get_its_code(device, function, for_xla, for_kernel):
    for platform in jax_miops.kernel_platforms():
        is_quicker = (platform == "cpu") == (device == "cpu")
        for shapes in (for_xla, for_kernel) if is_quicker else ():
            arrays = [jax.ShapeDtypeStruct(shape, "float32") for shape in shapes]
            traced = jax.jit(functools.partial(function, jax_miops)).trace(*arrays)
            text = traced.lower(lowering_platforms=(platform,)).as_text()
            assert bool(targets_in(text)) == (shapes is for_kernel)
            forced = jax.jit(functools.partial(function, Forced("kernel"))).trace(*arrays)
            assert targets_in(forced.lower(lowering_platforms=(platform,)).as_text())
    arrays = [normal(seed, shape) for seed, shape in enumerate(for_xla)]
    runs = (jax.jit(functools.partial(function, ops)) for ops in (jax_miops, jax_miops.reference))
    assert_trees_close(*(run(*arrays) for run in runs))
