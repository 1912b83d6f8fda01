import shutil

from harness import ROOT, python

NO_SIDE_EFFECTS = """
import sys, jax, jax_miops
assert not {"flax", "optax"} & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 3)  # This raises once a backend has started.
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
