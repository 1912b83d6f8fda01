import re
import sys
from pathlib import Path

from harness import ROOT, python

import jax_miops

NO_SIDE_EFFECTS = """
import sys, jax, jax_miops
assert not {"flax", "keras", "optax"} & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 3)  # This raises once a backend has started.
"""

NOT_BUILT = """
import sys, jax
sys.modules["jax_miops._cuda"] = None
import jax_miops
jax.jit(jax_miops.cat).trace([jax.numpy.ones(2)] * 2).lower(lowering_platforms=("cuda",))
"""


def test_importing_needs_only_jax_and_starts_no_backend():
    assert python("-c", NO_SIDE_EFFECTS).returncode == 0


def test_the_repository_root_finds_the_installed_kernels(monkeypatch):
    monkeypatch.chdir(ROOT)
    assert "cpu" in python("-c", "import jax_miops; print(jax_miops.kernel_platforms())").stdout


def test_the_warning_says_that_a_module_was_not_built():
    assert re.search("no cuda kernels.*they were not built", python("-c", NOT_BUILT).stderr)


def test_running_needs_no_compiler_and_no_vendor_library():
    script = "import jax_miops; print(jax_miops.ctc_loss([[0.0, 0.0]], [1]))"
    # The environment's own programs stay, since an editable install runs CMake at import.
    env = {"PATH": str(Path(sys.executable).parent), "JAX_PLATFORMS": "cpu"}
    assert python("-c", script, env=env).stdout.startswith("0.693")
    modules = [module for folder in jax_miops.__path__ for module in Path(folder).glob("_*.so")]
    assert modules
    for module in modules:
        assert not re.findall(rb"lib(MIOpen|\w+rand|\w+rtc|cudnn|cudart)\.so", module.read_bytes())
