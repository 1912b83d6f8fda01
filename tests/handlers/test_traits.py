"""What the built handlers tell XLA about themselves. Asking needs no GPU."""

import importlib
import os

import pytest


@pytest.mark.parametrize(
    ("platform", "expected"), [("cpu", False), ("cuda", True), ("rocm", False)]
)
def test_only_cuda_calls_go_into_graphs(platform, expected):
    """HIP 7.2 crashes on a graph with many such calls, and without graphs CUDA is slower."""
    name = f"jax_miops._{platform}"
    if platform in os.environ.get("MIOPS_EXPECT_PLATFORMS", "cpu").split(","):
        module = importlib.import_module(name)
    else:
        module = pytest.importorskip(name, exc_type=ImportError)
    traits = {module.metadata(target)["command_buffer_compatible"] for target in module.targets}
    assert traits == {expected}
