"""One thread pool, whose threads run single-threaded BLAS and `nogil` kernels."""

import itertools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS before the controller looks for it)
from joblib import cpu_count
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


class _ThreadState(threading.local):
    n_jobs: int | None = None
    # Set once this thread runs one of several parallel tasks: its own work is then serial.
    abandoned: threading.Event | None = None


class _Pool:
    """The workers, and who holds BLAS at one thread."""

    def __init__(self) -> None:
        self.executor = ThreadPoolExecutor(_cores(), "marginfit", _limit_this_thread)
        self.blas_owner = threading.Lock()
        self.blas_threads_before: int | None = None
        self.blas_limiter: Any = None


class _Abandoned(BaseException):
    """Unwinds a task whose sibling failed or was interrupted."""


@cache
def _cores() -> int:
    return int(cpu_count())


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def _limit_this_thread() -> None:
    # These builds keep a limit for each thread, which `serial_blas` cannot reach.
    for library in _blas().lib_controllers:
        if library.internal_api == "mkl" or getattr(library, "threading_layer", "") == "openmp":
            library.set_num_threads(1)


def _rebuild_after_fork() -> None:
    global _pool
    if _pool.blas_limiter is not None:
        _pool.blas_limiter.__exit__(None, None, None)
    _pool = _Pool()


_state = _ThreadState()
_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_rebuild_after_fork)


def _blas_threads() -> int:
    before = _pool.blas_threads_before
    return before or min((lib.num_threads for lib in _blas().lib_controllers), default=_cores())


def thread_count() -> int:
    """The threads that may be used here, after `n_jobs` and threadpoolctl or joblib limits."""
    if _state.abandoned is not None:
        return 1
    allowed = min(_cores(), _blas_threads())
    n_jobs = _state.n_jobs
    if n_jobs is None:
        return allowed
    return max(1, min(allowed, n_jobs if n_jobs > 0 else _cores() + 1 + n_jobs))


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS at one thread, so that its threads do not compete with the pool's.

    The limit is global, so only the first thread to arrive sets and restores it. Entering
    again is cheap: put this around a loop that calls `map_tasks` many times.
    """
    pool = _pool
    if not pool.blas_owner.acquire(blocking=False):
        yield
        return
    try:
        pool.blas_threads_before = _blas_threads()
        with _blas().limit(limits=1) as pool.blas_limiter:
            yield
    finally:
        pool.blas_threads_before = pool.blas_limiter = None
        pool.blas_owner.release()


@contextmanager
def use_threads(n_jobs: int | None) -> Iterator[None]:
    """Apply an estimator's `n_jobs` to this thread's work; None changes nothing."""
    if n_jobs is None:
        yield
        return
    previous, _state.n_jobs = _state.n_jobs, n_jobs
    try:
        if thread_count() < _blas_threads():
            with serial_blas():
                yield
        else:
            yield
    finally:
        _state.n_jobs = previous


def checkpoint() -> None:
    """Stop this task if a sibling failed or met Ctrl-C. Long tasks call this often."""
    if _state.abandoned is not None and _state.abandoned.is_set():
        raise _Abandoned


def map_tasks(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return `[function(item) for item in items]`, computed by the caller and the pool.

    Calls made from inside a task are serial. Handing work over costs about 50 microseconds.
    """
    threads = min(thread_count(), len(items)) if len(items) > 1 else 1
    results: list[Any] = [None] * len(items)
    if threads == 1:
        for index, item in enumerate(items):
            checkpoint()
            results[index] = function(item)
        return results

    tickets = itertools.count()
    abandoned = threading.Event()

    def work() -> None:
        _state.abandoned = abandoned
        try:
            while (index := next(tickets)) < len(items):
                checkpoint()
                results[index] = function(items[index])
        except _Abandoned:
            pass
        except BaseException:
            abandoned.set()
            raise
        finally:
            _state.abandoned = None

    with serial_blas():
        helpers = [_pool.executor.submit(work) for _ in range(threads - 1)]
        try:
            work()
            for helper in helpers:
                if not helper.cancel():
                    helper.result()
        finally:
            abandoned.set()
    return results


def split_range(length: int, parts: int) -> list[slice]:
    """Cut `range(length)` into at most `parts` consecutive slices of nearly equal length."""
    parts = max(1, min(parts, length))
    edges = [length * part // parts for part in range(parts + 1)]
    return [slice(start, stop) for start, stop in itertools.pairwise(edges)]
