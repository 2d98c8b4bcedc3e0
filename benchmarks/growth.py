"""What ten times the rows cost each estimator, in time and in memory beside the input."""

from functools import partial

import numpy as np

import marginfit as mf
from benchmarks import data
from benchmarks.harness import best_times, peak_bytes

N_COLUMNS = 40
LINEAR = [
    mf.LinearRegression(),
    mf.Ridge(),
    mf.RidgeCV(),
    mf.Lasso(0.02),
    mf.LassoCV(),
    mf.ElasticNetCV(),
    mf.SGDRegressor(random_state=0),
    mf.SGDClassifier(random_state=0),
    mf.LinearSVC(),
    mf.LinearSVR(),
]
# Each entry is a name, a call, the smaller number of rows, and the power of it that time needs.
WORK = [(type(model).__name__, model.fit, 50_000, 1) for model in LINEAR] + [
    ("LinearSVCCV", mf.LinearSVCCV().fit, 5000, 1),
    ("PolynomialRegression", mf.PolynomialRegression().fit, 5000, 1),
    ("SVC", mf.SVC().fit, 2000, 2),
    ("SVR", mf.SVR().fit, 2000, 2),
    ("SVC, Nyström", mf.SVC(n_components=200).fit, 10_000, 1),
    ("pearson", lambda X, y: mf.pearson(X), 50_000, 1),
    ("spearman", lambda X, y: mf.spearman(X), 50_000, 1),
    ("collinearity", lambda X, y: mf.collinearity(X), 50_000, 1),
]


def main():
    X, y = data.regression(500_000, N_COLUMNS, seed=10)
    y /= y.std()
    print("| Work | Rows | Time | Growth | Its order | Memory | Growth | Share of X |")
    print("|---|---|---|---|---|---|---|---|")
    for name, call, n_rows, power in WORK:
        target = np.sign(y) if "SVC" in name or "Classifier" in name else y
        runs = [partial(call, X[:n], target[:n]) for n in (n_rows, 10 * n_rows)]
        runs[0]()
        (short, _), (long, _) = best_times(runs)
        small, large = map(peak_bytes, runs)
        print(
            f"| {name} | {10 * n_rows:,} | {long * 1e3:,.0f} ms | {long / short:.1f}× | "
            f"{10**power}× | {large / 1e6:.1f} MB | {large / small:.1f}× | "
            f"{large / X[: 10 * n_rows].nbytes:.0%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
