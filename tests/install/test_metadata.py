"""What pyproject.toml and the README ask pip for."""

import re
import tomllib

import pytest
from harness import ROOT
from packaging.requirements import Requirement

import jax_miops

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
EXTRAS = {
    name: [Requirement(line) for line in lines]
    for name, lines in PROJECT["project"]["optional-dependencies"].items()
}


def test_each_gpu_extra_asks_for_a_jax_that_has_that_extra():
    asked = {name: str(r) for name, needs in EXTRAS.items() for r in needs if r.name == "jax"}
    assert "jax>=0.10.2" in PROJECT["project"]["dependencies"]
    assert asked == {
        "cuda": "jax[cuda13]>=0.10.2",
        "rocm": "jax[rocm7-local]>=0.10.2",
        "rocm7": "jax[rocm7]>=0.12.1",
        "rocm10": "jax[rocm10]>=0.12.1",
    }


@pytest.mark.parametrize(
    ("python", "oldest"), [("3.11", "0.10.2"), ("3.14", "0.10.2"), ("3.15", "0.11.1")]
)
def test_each_python_builds_against_its_oldest_jaxlib(python, oldest):
    needs = map(Requirement, PROJECT["build-system"]["requires"])
    pins = [
        r for r in needs if r.name == "jaxlib" and r.marker.evaluate({"python_version": python})
    ]
    assert [str(pin.specifier) for pin in pins] == [f"=={oldest}"]


def test_the_readme_builds_no_gpu_kernels_for_a_jax_without_gpus():
    commands = re.findall(r"(?m)^python3 -m venv.*", (ROOT / "README.md").read_text())
    assert len(commands) == 2
    for command in commands:
        assert "MIOPS_CUDA=OFF MIOPS_ROCM=OFF .venv/bin/pip install" in command


@pytest.mark.parametrize("page", ["README.md", "docs/install.md", "docs/amd.md"])
def test_the_docs_name_only_extras_that_exist(page):
    named = re.findall(r'"\.\[([\w,]+)\]"', (ROOT / page).read_text())
    assert named
    assert set(",".join(named).split(",")) <= set(EXTRAS)


def test_the_version_has_one_source_and_a_changelog():
    assert "version" in PROJECT["project"]["dynamic"]
    assert f"\n## {jax_miops.__version__}\n" in (ROOT / "CHANGELOG.md").read_text()
