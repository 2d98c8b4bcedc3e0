"""One thread pool, whose threads run single-threaded BLAS and `nogil` kernels."""

import atexit
import contextvars
import ctypes
import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from typing import Any, TypeVar

from joblib import cpu_count

from marginfit.core.blas_limits import blas_libraries, limit_to_one, set_limits

Item = TypeVar("Item")
Result = TypeVar("Result")

# About a tenth of a second of LAPACK.
_BRIEF_FLOPS = 1e9


class _ThreadState(threading.local):
    n_jobs: int | None = None
    # Set once this thread runs one of several parallel tasks: its own work is then serial.
    abandoned: threading.Event | None = None
    # Set inside `serial_blas`: the threads that BLAS was allowed outside it.
    allowed: int | None = None


class _Abandoned(BaseException):
    """Unwinds a task whose sibling failed or was interrupted."""


@cache
def _cores() -> int:
    return int(cpu_count())


class _Pool:
    """The workers, and a count of the threads that need the process's BLAS to be serial."""

    def __init__(self) -> None:
        self.executor = ThreadPoolExecutor(_cores(), "marginfit", self._start_worker)
        self.workers: list[int] = []
        self.avoided: int | None = None
        self.lock = threading.Lock()
        self.holders: set[int] = set()
        self.limits_before: list[int] = []

    def _start_worker(self) -> None:
        limit_to_one(blas_libraries(per_thread=True))
        self.workers.append(threading.get_native_id())
        self.avoided = None

    def avoid_callers_core(self) -> None:
        """Keep the workers off this thread's core.

        Linux likes to wake a thread on the core of the one that woke it, and takes milliseconds
        to move it away. Shorter tasks would then run one after the other.
        """
        if _current_core is not None and (core := _current_core()) != self.avoided:
            self.avoided = core
            with suppress(OSError):
                others = os.sched_getaffinity(0) - {core}
                for worker in self.workers:
                    os.sched_setaffinity(worker, others)

    def hold(self) -> None:
        with self.lock:
            if not self.holders:
                self.limits_before = limit_to_one(blas_libraries(per_thread=False))
            self.holders.add(threading.get_ident())

    def release(self) -> None:
        with self.lock:
            if self.holders == {threading.get_ident()}:
                set_limits(blas_libraries(per_thread=False), self.limits_before)
            self.holders.discard(threading.get_ident())

    def users_limits(self) -> list[int]:
        with self.lock:
            if self.holders:
                return self.limits_before
            return [library.num_threads for library in blas_libraries(per_thread=False)]


def _finish_orphans() -> None:
    """OpenBLAS can hang or crash if the process forks or exits in the middle of a call."""
    while _orphans:
        _orphans.pop().join()


@atexit.register
def _finish_orphans_at_exit() -> None:
    # A script that Ctrl-C ends is killed by the signal, which unloads no library.
    if hasattr(sys, "ps1") or not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        _finish_orphans()


def _rebuild_after_fork() -> None:
    global _pool
    if _pool.holders:
        set_limits(blas_libraries(per_thread=False), _pool.limits_before)
    _pool = _Pool()


_current_core = ctypes.PyDLL(None).sched_getcpu if sys.platform == "linux" else None
_state = _ThreadState()
_pool = _Pool()
# Threads whose caller was interrupted, and whose result nobody wants.
_orphans: list[threading.Thread] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_finish_orphans, after_in_child=_rebuild_after_fork)


def _allowed_threads() -> int:
    if _state.allowed is not None:
        return _state.allowed
    own = (library.num_threads for library in blas_libraries(per_thread=True))
    return min([_cores(), *_pool.users_limits(), *own])


def thread_count() -> int:
    """The threads that may be used here, after `n_jobs` and threadpoolctl or joblib limits."""
    if _state.abandoned is not None:
        return 1
    allowed = _allowed_threads()
    n_jobs = _state.n_jobs
    if n_jobs is None:
        return allowed
    return max(1, min(allowed, n_jobs if n_jobs > 0 else _cores() + 1 + n_jobs))


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS at one thread, so that its threads do not compete with the pool's.

    The first thread to arrive sets the limit, and the last to leave restores it. Entering again
    is free: put this around a loop that calls `map_tasks` many times.
    """
    if _state.allowed is not None or _state.abandoned is not None:
        yield
        return
    pool, allowed, own = _pool, _allowed_threads(), blas_libraries(per_thread=True)
    own_before = limit_to_one(own)
    try:
        _state.allowed = allowed
        pool.hold()
        yield
    finally:
        _state.allowed = None
        pool.release()
        set_limits(own, own_before)


def blas_for(size: int) -> AbstractContextManager[None]:
    """The BLAS threading that suits a job of passes over rows and factors of this size.

    Threaded BLAS pays only for large factors: after each call its threads spin for a while,
    on the cores that the pool needs next. Tiny factors never wake them.
    """
    return serial_blas() if 32 < size < 1500 else nullcontext()


@contextmanager
def use_threads(n_jobs: int | None) -> Iterator[None]:
    """Apply an estimator's `n_jobs` to this thread's work; None changes nothing."""
    if n_jobs is None:
        yield
        return
    previous, _state.n_jobs = _state.n_jobs, n_jobs
    try:
        if thread_count() < _allowed_threads():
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


def interruptibly(call: Callable[[], Result], flops: float = float("inf")) -> Result:
    """Return `call()`, one long call that frees the GIL, while Ctrl-C can still land.

    Unless it is brief, it runs on a thread of its own, which an interrupt leaves to finish
    unheeded. NumPy's linear algebra frees the GIL; most of SciPy's does not (see `lapack`).
    """
    is_main = threading.current_thread() is threading.main_thread()
    if flops < _BRIEF_FLOPS or not (is_main or _state.abandoned):
        return call()
    own = blas_libraries(per_thread=True)
    limits, context = [library.num_threads for library in own], contextvars.copy_context()
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            set_limits(own, limits)
            outcome.set_result(context.run(call))
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, name="marginfit-call", daemon=True)
    try:
        thread.start()
    except RuntimeError:  # The process is at its limit of threads, or is exiting.
        return call()
    try:
        # Not `join`: an interrupt there marks a thread that still runs as stopped.
        while not wait([outcome], 0.1).done:
            checkpoint()
    except BaseException:
        _orphans.append(thread)
        raise
    return outcome.result()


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
        _pool.avoid_callers_core()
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
