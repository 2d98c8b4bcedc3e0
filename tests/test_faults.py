"""Each family of estimator beside threads, forks, other processes, Ctrl-C and a memory cap."""

import multiprocessing
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.base import clone, is_classifier

import marginfit as mf

FAMILIES = [
    mf.RidgeCV(),
    mf.PolynomialRegression(),
    mf.LassoCV(alphas=10),
    mf.SGDClassifier(random_state=0),
    mf.LinearSVC(),
    mf.SVC(),
]
each_family = pytest.mark.parametrize("estimator", FAMILIES, ids=repr)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and Linux's limits")


def problem(estimator):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1500, 12))
    y = X[:, 0] + rng.standard_normal(len(X))
    return X, np.digitize(y, [-1, 1]) if is_classifier(estimator) else y


def certificate(estimator):
    return clone(estimator).fit(*problem(estimator)).certificate_


def run(program, given=None):
    """Run a program in a new process, in which `given` has that name."""
    start = "import pickle, sys; given = pickle.load(sys.stdin.buffer)\n"
    command = [sys.executable, "-c", start + program]
    return subprocess.run(command, input=pickle.dumps(given), capture_output=True, timeout=240)


@each_family
def test_concurrent_fits_agree(estimator):
    expected = certificate(estimator)
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(certificate, [estimator] * 6):
            # BLAS has one thread count for the process, so other fits can reorder its sums.
            assert found.objective == pytest.approx(expected.objective, rel=1e-12)
            assert found.converged == expected.converged


@on_linux
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_after_fits_gets_the_same_fits():
    expected = list(map(certificate, FAMILIES))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.map_async(certificate, FAMILIES).get(timeout=120) == expected


COMPILED = """
from numba.core import event
with event.install_recorder("numba:compile") as recorder:
    for estimator, X, y in given:
        estimator.fit(X, y).predict(X)
print(sorted({each.data["dispatcher"].__name__ for _, each in recorder.buffer}), end="")
"""


def test_a_later_process_compiles_nothing():
    jobs = [(estimator, *problem(estimator)) for estimator in FAMILIES]
    run(COMPILED, jobs)
    later = run(COMPILED, jobs)
    assert later.stdout == b"[]", later.stderr


INTERRUPTED = """
import os, signal, time
from marginfit.core.threads import interruptibly
interruptibly(lambda: (os.kill(os.getpid(), signal.SIGINT), time.sleep(600)))
"""


@on_linux
def test_ctrl_c_ends_a_script_without_waiting_for_a_long_call():
    assert run(INTERRUPTED).returncode == -signal.SIGINT


CAPPED = """
import resource, numpy as np, psutil, marginfit as mf
X, y = np.zeros((6000, 6000), np.float32), np.arange(6000) % 2
X[:2] = np.eye(2, 6000)
cap = psutil.Process().memory_info().vms + 300 * 10**6
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for job in given:
    try:
        job.fit(X, y) if hasattr(job, "fit") else job(X)
    except mf.TooLargeError as error:
        print(error)
"""


@on_linux
def test_oversized_jobs_are_refused_with_their_size():
    jobs = [mf.LinearRegression(), mf.RidgeCV(), mf.PolynomialRegression(), mf.SVC()]
    jobs += [mf.SVR(), mf.pearson, mf.collinearity]
    capped = run(CAPPED, jobs)
    assert capped.stdout.count(b"B of memory, and") == len(jobs), capped.stderr
