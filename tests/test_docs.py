import doctest
import pkgutil
import re

import jax
import jax.numpy as jnp
import pytest
from harness import ROOT, python

import jax_miops

PUBLIC = [name for name in jax_miops.__all__ if name.islower() and name != "reference"]
PUBLIC += [
    "Decoder",
    "Vocabulary",
    "optax.ctc_loss",
    "linen.Dropout",
    "linen.RNN",
    "nnx.Dropout",
    "nnx.RNN",
    "keras.ctc_loss",
    "keras.CTC",
]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("name", PUBLIC)
def test_docstring_examples(name, request):
    if "nnx" in name:
        request.getfixturevalue("nnx")
    if "keras" in name:
        pytest.importorskip("keras")
    text = pkgutil.resolve_name(f"jax_miops.{name}").__doc__
    names = {"jax": jax, "jnp": jnp, "jax_miops": jax_miops}
    examples = doctest.DocTestParser().get_doctest(text, names, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert attempted > 0 == failed


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text()], ids=lambda p: p.name
)
def test_code_samples_run(page, request):
    script = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    if "import nnx" in script:
        request.getfixturevalue("nnx")
    if "import keras" in script:
        pytest.importorskip("keras")
    env = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "8"}
    assert python("-c", script, env=env).returncode == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
