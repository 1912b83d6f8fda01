import importlib.util
import os
import shlex
import sys
from importlib.metadata import version
from pathlib import Path

# Test processes share a GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ["KERAS_BACKEND"] = "jax"
# The tests' programs are small, so compiling each in many pieces only takes longer.
# The older emitters compile far sooner too, but later versions of XLA refuse their flag.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_cpu_parallel_codegen_split_count=1"
    + (" --xla_cpu_use_fusion_emitters=false" if version("jaxlib") == "0.10.2" else ""),
)

import jax
import pytest

jax.config.update("jax_num_cpu_devices", 8)
# On a CPU, optimising a test's program takes longer than running it.
jax.config.update("jax_disable_most_optimizations", jax.default_backend() == "cpu")
pytest.register_assert_rewrite("harness")

# A folder that tests/emulator built, whose module then runs in place of the CPU kernels.
if folder := os.environ.get("MIOPS_TEST_KERNELS"):
    spec = importlib.util.spec_from_file_location("jax_miops._cpu", f"{folder}/_cpu.so")
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])


# A build of some ops runs their own tests, and their part of the common ones.
if OPS := os.environ.get("MIOPS_OPS", "").replace(",", " ").split():
    _others = {table.parent.name for table in Path(__file__).parent.glob("*/table.py")} - {*OPS}
    # These run whole programs, which call every op.
    _programs = ("benchmarks", "docs", "driver", "examples", "import")
    collect_ignore = [
        *_others,
        "install",
        "speech_example",
        *(f"test_{name}.py" for name in _programs),
    ]
    if not {"ctc_align", "ctc_beam"} & {*OPS}:
        collect_ignore.append("text")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call():
        from jax_miops._core.native import LeftOutError  # Not before the stand-in is in place.

        try:
            return (yield)
        except LeftOutError:
            pytest.skip("MIOPS_OPS leaves its op out")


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
def speech_benchmark(monkeypatch):
    """Imports one of the benchmarks' modules that read real speech, or skips without that."""
    from harness import ROOT, outside_folder  # Not before the stand-in is in place.

    outside_folder()
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


@pytest.fixture
def one_device():
    """Traces as on a machine with one device, although the tests give the CPU eight."""
    with jax.set_mesh(jax.sharding.Mesh(jax.devices()[:1], "only")):
        yield


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs a command in an empty folder, checks its status, and returns what it printed."""
    from jax_miops.driver.main import main  # Not before the stand-in is in place.

    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        actual = main(shlex.split(line))
        out, err = capsys.readouterr()
        assert actual == status, out + err
        assert not (out if status == 2 else err)
        return out + err

    return run
