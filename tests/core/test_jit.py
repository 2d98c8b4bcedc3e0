import pytest

from marginfit.core import jit
from marginfit.solvers.lasso import dense, sparse


@pytest.mark.parametrize("module", [dense, sparse], ids=["by names", "as a module"])
def test_a_cache_name_changes_with_the_imported_vector_code(module, monkeypatch):
    before, source = jit._stamp(module.__name__), jit._source
    monkeypatch.setattr(jit, "_source", lambda name: source(name) + b"#" * name.endswith(".simd"))
    monkeypatch.setattr(jit, "_stamp", jit._stamp.__wrapped__)
    assert jit._stamp(module.__name__) != before
