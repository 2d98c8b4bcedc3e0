import errno
import gc

import pytest
from numba.core import caching

from marginfit.core import jit
from marginfit.solvers.lasso import dense, sparse


@pytest.mark.parametrize("module", [dense, sparse], ids=["by names", "as a module"])
def test_a_cache_name_changes_with_the_imported_vector_code(module, monkeypatch):
    before, source = jit._stamp(module.__name__), jit._source
    monkeypatch.setattr(jit, "_source", lambda name: source(name) + b"#" * name.endswith(".simd"))
    monkeypatch.setattr(jit, "_stamp", jit._stamp.__wrapped__)
    assert jit._stamp(module.__name__) != before


def test_a_kernel_runs_where_it_cannot_be_cached():
    names = {"__name__": jit.__name__}
    exec("def double(x): return 2 * x", names)  # Without a file, it has no cache folder.
    assert jit.jit(names["double"])(4) == 8


@pytest.mark.parametrize("is_collecting", [True, False])
def test_compiling_leaves_the_collector_as_it_was(is_collecting):
    seen = []
    (gc.enable if is_collecting else gc.disable)()
    try:
        jit._compile_aside(lambda _: seen.append(gc.isenabled()), None)
        assert (seen, gc.isenabled()) == ([False], is_collecting)
    finally:
        gc.enable()


def test_a_full_disk_costs_only_the_cache(monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def triple(x):
        return 3 * x

    triple.__module__ = jit.__name__
    monkeypatch.setattr(caching.IndexDataCacheFile, "save", fail)
    assert jit.jit(triple)(4) == 12
