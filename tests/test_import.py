import re
import shutil
from pathlib import Path

from harness import ROOT, python

import jax_miops

NO_SIDE_EFFECTS = """
import sys, jax, jax_miops
assert not {"flax", "optax"} & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 3)  # This raises once a backend has started.
"""

NOT_BUILT = """
import sys, jax
sys.modules["jax_miops._cuda"] = None
import jax_miops
jax.jit(jax_miops.cat).trace([jax.numpy.ones(2)] * 2).lower(lowering_platforms=("cuda",))
"""

TOO_NEW = """
import jax, jaxlib
jaxlib.__version__ = "0.9.0"
try:
    import jax_miops
except ImportError as error:
    print(error)
print(jax.numpy.ones(3).sum())
"""


def test_importing_needs_only_jax_and_starts_no_backend():
    assert python("-c", NO_SIDE_EFFECTS).returncode == 0


def test_the_repository_root_finds_the_installed_kernels(monkeypatch):
    monkeypatch.chdir(ROOT)
    assert "cpu" in python("-c", "import jax_miops; print(jax_miops.kernel_platforms())").stdout


def test_a_build_that_is_too_new_is_refused_and_jax_still_works():
    message, total = python("-c", TOO_NEW).stdout.splitlines()
    assert "newer than the installed 0.9.0" in message
    assert "pip install" in message
    assert total == "3.0"


def test_a_gpu_module_that_cannot_load_leaves_the_cpu_working(tmp_path, monkeypatch):
    package = tmp_path / "jax_miops"
    shutil.copytree(ROOT / "jax_miops", package, ignore=shutil.ignore_patterns("*.so"))
    (package / "_rocm.so").write_text("not a library")
    monkeypatch.chdir(tmp_path)
    script = "import jax_miops as m; print(m.cat([[1], [2]]), m._native.failures['rocm'])"
    assert python("-c", script).stdout.startswith(f"[1 2] {package}/_rocm.so")


def test_the_warning_says_that_a_module_was_not_built():
    assert re.search("no cuda kernels.*they were not built", python("-c", NOT_BUILT).stderr)


def test_running_needs_no_compiler_and_no_vendor_library():
    script = "import jax_miops; print(jax_miops.ctc_loss([[0.0, 0.0]], [1]))"
    assert python("-c", script, env={"PATH": "", "JAX_PLATFORMS": "cpu"}).stdout.startswith("0.693")
    modules = [module for folder in jax_miops.__path__ for module in Path(folder).glob("_*.so")]
    assert modules
    for module in modules:
        assert not re.findall(rb"lib(MIOpen|\w+rand|\w+rtc|cudnn|cudart)\.so", module.read_bytes())
