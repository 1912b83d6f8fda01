import pytest
from harness import ROOT


@pytest.fixture
def example(monkeypatch):
    """Imports one of the example's modules, or skips without the libraries that it needs."""
    monkeypatch.syspath_prepend(ROOT / "examples")
    return pytest.importorskip
