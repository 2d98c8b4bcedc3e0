"""How long each estimator's first fit takes with nothing compiled, and in the next process."""

import os
import re
import subprocess
import sys
import tempfile

from sklearn.base import BaseEstimator

import marginfit as mf

NAMES = [name for name in mf.__all__ if BaseEstimator in getattr(getattr(mf, name), "__mro__", ())]
FIT = """
import sys, time, numpy as np, marginfit as mf
from scipy import sparse
from sklearn.base import is_classifier

rng, model = np.random.default_rng(0), getattr(mf, sys.argv[1])()
X = rng.standard_normal((400, 12))
if sys.argv[2] == "sparse":
    X = sparse.random_array((400, 12 if "Poly" in sys.argv[1] else 3000), density=0.02, rng=rng)
y = X @ rng.standard_normal(X.shape[1]) * 30 + rng.standard_normal(400)
start = time.perf_counter()
model.fit(X, y > 0 if is_classifier(model) else y / 10)
print(time.perf_counter() - start)
"""


def seconds(name, form, cache):
    command = [sys.executable, "-W", "ignore", "-c", FIT, name, form]
    return float(subprocess.check_output(command, env=os.environ | {"NUMBA_CACHE_DIR": cache}))


def main(pattern=""):
    print("| Estimator | Dense | Next process | Sparse | Next process |\n|---|---|---|---|---|")
    for name in filter(re.compile(pattern).search, NAMES):
        times = []
        for form in ("dense", "sparse"):
            with tempfile.TemporaryDirectory() as cache:
                times += [f"{seconds(name, form, cache):.1f} s" for _ in range(2)]
        print(f"| {name} | {' | '.join(times)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
