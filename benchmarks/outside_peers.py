"""adelie and glmnet, which pin old NumPy and so run in an environment of their own.

`MARGINFIT_PEER_PYTHON` names its interpreter. That process runs this file, holds the data, and
fits on request, so that only the fit and one round trip through a pipe are timed.
"""

import atexit
import os
import pickle
import subprocess
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
from scipy import sparse

PYTHON = os.environ.get("MARGINFIT_PEER_PYTHON")


@cache
def _server():
    folder = tempfile.TemporaryDirectory()
    command = [PYTHON, "-W", "ignore", __file__, folder.name]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    atexit.register(lambda: (process.communicate(), folder.cleanup()))
    return process, Path(folder.name)


def _ask(request, **options):
    process, _ = _server()
    pickle.dump((request, options), process.stdin)
    process.stdin.flush()
    pickle.load(process.stdout)


def _last_coefs():
    _ask("save")
    return np.load(_server()[1] / "coefs.npy")


def _fit(name, **options):
    _ask(name, **options)
    return _last_coefs


def outside_peers(X, y, alphas, **options):
    """The peers for one problem, if there is an interpreter for them.

    Each returns a function that fetches its coefficients, one column for each alpha.
    """
    if not PYTHON:
        return {}
    folder, is_sparse = _server()[1], sparse.issparse(X)
    if is_sparse:
        sparse.save_npz(folder / "X.npz", sparse.csc_matrix(X), compressed=False)
    np.savez(folder / "problem.npz", y=y, alphas=alphas, **({} if is_sparse else {"X": X}))
    _ask("load")
    threads = os.cpu_count() if X.size > 10**6 and not is_sparse else 1
    peers = {"adelie": partial(_fit, "adelie", n_threads=threads, **options)}
    if options.pop("l1_ratio", 1) == 1:  # glmnet scales its ridge term by the spread of y.
        peers["glmnet"] = partial(_fit, "glmnet", **options)
    return peers


def _by_adelie(X, y, alphas, tol, n_threads, l1_ratio=1.0, fit_intercept=False):
    import adelie

    wrap = adelie.matrix.sparse if sparse.issparse(X) else adelie.matrix.dense
    return adelie.grpnet(
        wrap(X, n_threads=n_threads), adelie.glm.gaussian(y), alpha=l1_ratio, lmda_path=alphas,
        tol=tol, intercept=fit_intercept, early_exit=False, progress_bar=False, max_iters=10**8,
        n_threads=n_threads,
    ).betas.T  # fmt: skip


def _by_glmnet(X, y, alphas, tol, fit_intercept=False):
    import glmnet

    model = glmnet.ElasticNet(
        lambda_path=alphas, tol=tol, fit_intercept=fit_intercept, standardize=False, n_splits=0,
        max_iter=10**8,
    )  # fmt: skip
    return model.fit(X, y).coef_path_


def _serve(folder):
    import adelie  # noqa: F401  (so that no fit pays for the import)
    import glmnet  # noqa: F401

    problem = coefs = None
    while sys.stdin.buffer.peek(1):
        request, options = pickle.load(sys.stdin.buffer)
        if request == "load":
            with np.load(folder / "problem.npz") as arrays:
                X = arrays["X"] if "X" in arrays else sparse.load_npz(folder / "X.npz")
                problem = X, arrays["y"], arrays["alphas"]
        elif request == "save":
            np.save(folder / "coefs.npy", coefs.toarray() if sparse.issparse(coefs) else coefs)
        else:
            coefs = {"adelie": _by_adelie, "glmnet": _by_glmnet}[request](*problem, **options)
        pickle.dump(None, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
