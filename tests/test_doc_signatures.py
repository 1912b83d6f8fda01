"""Every `name(arguments)` in the docs that names something of ours agrees with the code.

A signature, which has a bare `*`, stands alone or is a named tuple's, must be the code's exactly.
Anything else is a call, whose arguments must bind.
"""

import ast
import functools
import inspect
import operator
import re

import pytest
from harness import ROOT

import jax_miops

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
# What the docs call an instance of each class, and the methods that their tables name alone.
NAMES = {
    "decoder": "Decoder.__call__",
    "lm": "LanguageModel",
    "vocabulary": "Vocabulary",
    **{method: f"Vocabulary.{method}" for method in ("decode", "encode", "words")},
}


def resolve(name):
    """Our function or class of that name, or None if the name is not ours."""
    first, *rest = name.removeprefix("jax_miops.").split(".")
    if first == "stream":
        found = inspect.signature(jax_miops.Decoder.stream, eval_str=True).return_annotation
    elif name.startswith("jax_miops.") and first in ("keras", "linen", "nnx", "optax"):
        found = pytest.importorskip(f"jax_miops.{first}", exc_type=ImportError)
    elif first in NAMES:
        path = NAMES[first].removesuffix(".__call__") if rest else NAMES[first]
        found = operator.attrgetter(path)(jax_miops)
    elif first in jax_miops.__all__ or name.startswith("jax_miops."):
        found = getattr(jax_miops, first)
    else:
        return None
    return functools.reduce(getattr, rest, found)


def signature_of(found):
    parameters = inspect.signature(found).parameters.values()
    return inspect.Signature(
        [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    )


def check(name, arguments, is_alone=False):
    found = resolve(name)
    if found is None:
        return
    actual = signature_of(found)
    if is_alone or hasattr(found, "_fields") or re.search(r"(^|, )\*,", arguments):
        documented = inspect.signature(eval(f"lambda {arguments}: 0", {}))
        assert str(documented) == str(actual)
        return
    call = ast.parse(f"f({arguments})", mode="eval").body
    given = [
        each
        for each in call.args
        if ast.unparse(each) != "..." and not isinstance(each, ast.Starred)
    ]
    keywords = {each.arg: each.value for each in call.keywords if each.arg}
    is_whole = len(given) == len(call.args) and bool(given)
    (actual.bind if is_whole else actual.bind_partial)(*given, **keywords)


def mentions():
    for page in PAGES:
        prose = re.sub(r"(?s)```.*?```", "", page.read_text())
        for found in re.finditer(r"`([\w.]+)\(([^`]*)\)`", prose):
            is_alone = f"\n\n{found[0]}\n\n" in prose
            arguments = " ".join(found[2].split())
            yield pytest.param(found[1], arguments, is_alone, id=f"{page.name}:{found[1]}")


@pytest.mark.parametrize(("name", "arguments", "is_alone"), list(mentions()))
def test_the_docs_agree_with_the_code(name, arguments, is_alone):
    check(name, arguments, is_alone)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("ctc_spans", "path, log_probs, *, blank=1"),
        ("ctc_spans", "log_probs, path, *, blank=0"),
        ("ctc_spans", "path, log_probs, blanc=0"),
        ("ctc_spans", "path"),
        ("vocabulary.write", "text"),
        ("jax_miops.ctc_lost", "x"),
    ],
)
def test_a_wrong_one_would_be_noticed(name, arguments):
    with pytest.raises((AssertionError, AttributeError, TypeError)):
        check(name, arguments)
