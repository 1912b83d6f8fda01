import importlib.util
import os
import sys

# Test processes share a GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import pytest

jax.config.update("jax_num_cpu_devices", 8)
pytest.register_assert_rewrite("harness")

# A folder that tests/emulator built, whose module then runs in place of the CPU kernels.
if folder := os.environ.get("MIOPS_TEST_KERNELS"):
    spec = importlib.util.spec_from_file_location("jax_miops._cpu", f"{folder}/_cpu.so")
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])


@pytest.fixture(params=["float32", "bfloat16", "float16", "float64"])
def dtype(request):
    with jax.enable_x64(request.param == "float64"):
        yield jax.numpy.dtype(request.param)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def nnx():
    """Flax's NNX imports JAX's private modules, so it can lag behind the newest JAX."""
    module = pytest.importorskip("flax.nnx", exc_type=ImportError)
    importlib.import_module("jax_miops.nnx")
    return module


@pytest.fixture
def one_device():
    """Traces as on a machine with one device, although the tests give the CPU eight."""
    with jax.set_mesh(jax.sharding.Mesh(jax.devices()[:1], "only")):
        yield
