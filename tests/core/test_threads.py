import multiprocessing
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import marginfit as mf
from marginfit.core.threads import checkpoint, interruptibly, map_tasks, thread_count, use_threads


def slopes(seed=0):
    rng = np.random.default_rng(seed)
    return mf.Ridge().fit(rng.random((20_000, 40)), rng.random(20_000)).coef_


def test_limits_are_respected():
    with threadpool_limits(1):
        assert thread_count() == 1
    with use_threads(1):
        assert set(map_tasks(lambda _: threading.get_ident(), range(9))) == {threading.get_ident()}
    assert map_tasks(lambda _: thread_count(), range(4)) == [1] * 4


def test_concurrent_fits_agree_and_leave_blas_as_it_was():
    expected, before = slopes(), threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(slopes, [0] * 16):
            assert (found == expected).all()
    assert threadpool_info() == before
    with threadpool_limits(1):
        assert {library["num_threads"] for library in threadpool_info()} == {1}


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
def test_a_fork_after_a_fit_can_fit():
    expected = slopes()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert (pool.apply_async(slopes).get(timeout=60) == expected).all()


def test_an_interrupt_stops_the_other_tasks():
    finished = []

    def task(index):
        if index == 0:
            raise KeyboardInterrupt
        for _ in range(2000):
            time.sleep(0.005)
            checkpoint()
        finished.append(index)

    with pytest.raises(KeyboardInterrupt):
        map_tasks(task, range(4))
    assert map_tasks(abs, [-1, -2, -3]) == [1, 2, 3]
    assert not finished


@pytest.mark.parametrize("n_tasks", [1, 2], ids=["alone", "in tasks"])
def test_ctrl_c_lands_while_a_long_call_goes_on(n_tasks):
    released, finished = threading.Event(), []

    def long_call(index):
        if index == 0:
            signal.raise_signal(signal.SIGINT)
        finished.append(released.wait(30))

    with pytest.raises(KeyboardInterrupt):
        map_tasks(lambda index: interruptibly(lambda: long_call(index)), range(n_tasks))
    assert not finished
    released.set()


def test_a_long_call_keeps_its_callers_settings_and_errors():
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        interruptibly(lambda: np.ones(1) / 0)


def test_a_long_call_runs_in_place_where_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert interruptibly(threading.get_ident) == threading.get_ident()
