"""Which code each platform gets. Lowering needs no GPU, so this covers every loaded module."""

import functools
import os
import re
import warnings

import jax
import jax.numpy as jnp
import pytest
from harness import targets_in
from op_table import OPS, assert_trees_close

import jax_miops
from jax_miops import _native, _primitive

TARGETS = {
    "soft_margin": {"miops_soft_margin", "miops_soft_margin_bwd"},
    "cat": {"miops_cat", "miops_cat_bwd"},
    "dropout": {"miops_dropout", "miops_dropout_bwd"},
    "dropout_threefry": {"miops_dropout", "miops_dropout_bwd"},
    "dropout_xorwow": {"miops_dropout_mask", "miops_dropout_mask_bwd"},
    "dropout_fused": {"miops_dropout_mask"},
    "ctc": {"miops_ctc", "miops_ctc_bwd"},
    "ctc_align": {"miops_ctc_align"},
}


def lower(name, platform):
    step = jax.jit(functools.partial(OPS[name].with_gradient, jax_miops))
    return step.trace(*OPS[name].arguments).lower(lowering_platforms=(platform,))


@pytest.fixture
def without_kernels(monkeypatch):
    def remove(platform, reason):
        monkeypatch.delitem(_native.modules, platform, raising=False)
        monkeypatch.setitem(_native.failures, platform, reason)
        _primitive._warn_of_fallback.cache_clear()
        jax.clear_caches()

    yield remove
    jax.clear_caches()


def test_the_expected_platforms_are_loaded():
    expected = os.environ.get("MIOPS_EXPECT_PLATFORMS", "cpu").split(",")
    assert set(expected) <= set(jax_miops.kernel_platforms()), _native.failures


@pytest.mark.parametrize("platform", jax_miops.kernel_platforms())
def test_every_module_offers_the_same_targets(platform):
    assert set(_native.modules[platform].targets) == set().union(*TARGETS.values())


@pytest.mark.parametrize("platform", jax_miops.kernel_platforms())
@pytest.mark.parametrize("name", TARGETS)
def test_each_op_lowers_to_its_kernels(name, platform):
    assert set(targets_in(lower(name, platform).as_text())) == TARGETS[name]


@pytest.mark.parametrize("platform", ["cuda", "rocm"])
def test_a_gpu_without_kernels_gets_the_reference_and_one_warning(platform, without_kernels):
    without_kernels(platform, "the loader's error")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert not [
            target for name in OPS for target in targets_in(lower(name, platform).as_text())
        ]
    (warning,) = (str(each.message) for each in caught if "jax_miops" in str(each.message))
    assert re.search(f"the loader's error.*MIOPS_{platform.upper()}=ON pip install", warning)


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
