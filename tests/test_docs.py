import doctest
import re

import jax
import jax.numpy as jnp
import pytest
from harness import ROOT, python

import jax_miops.linen
import jax_miops.nnx
import jax_miops.optax

PUBLIC = [
    getattr(jax_miops, name) for name in jax_miops.__all__ if name.islower() and name != "reference"
]
PUBLIC += [jax_miops.optax.ctc_loss, jax_miops.linen.Dropout, jax_miops.nnx.Dropout]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("function", PUBLIC, ids=lambda f: f"{f.__module__}.{f.__name__}")
def test_docstring_examples(function):
    names = {"jax": jax, "jnp": jnp, "jax_miops": jax_miops}
    examples = doctest.DocTestParser().get_doctest(
        function.__doc__, names, function.__name__, None, 0
    )
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert attempted > 0 == failed


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text()], ids=lambda p: p.name
)
def test_code_samples_run(page):
    samples = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert (
        python(
            "-c", "\n".join(samples), env={"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "8"}
        ).returncode
        == 0
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
