"""Correct digits on NIST's linear regression sets, beside scikit-learn's."""

import json

import numpy as np
from sklearn.linear_model import LinearRegression

import marginfit as mf
from benchmarks.data import DATA


def digits(found, certified):
    exact = np.array(certified, dtype=float)
    errors = np.abs(found - exact)[exact != 0] / np.abs(exact[exact != 0])
    return f"{max(0.0, -np.log10(errors.max(initial=1e-15))):.1f}" if len(errors) else "-"


def main():
    print("| Set | `LinearRegression` | `PolynomialRegression` | scikit-learn |\n|---|---|---|---|")
    for name, known in json.loads((DATA / "nist" / "certified.json").read_text()).items():
        table = np.genfromtxt(DATA / "nist" / f"{name}.csv", delimiter=",", names=True)
        X = np.column_stack([table[column] for column in table.dtype.names if column != "y"])
        powers = np.hstack([X**power for power in range(1, known["degree"] + 1)])
        settings, cells = {"fit_intercept": known["intercept"]}, [name]
        for model in (
            mf.LinearRegression(**settings).fit(powers, table["y"]),
            mf.PolynomialRegression(known["degree"], **settings).fit(X, table["y"]),
            LinearRegression(**settings).fit(powers, table["y"]),
        ):
            coef = np.r_[model.intercept_, model.coef_] if known["intercept"] else model.coef_
            cells.append(digits(coef, known["coef"]))
            if hasattr(model, "summary"):
                cells[-1] += ", " + digits(model.summary().stderr, known["stderr"])
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
