"""`compare` and `fit_table` on the reference tables: python -m benchmarks.table_sweep [REGEX]."""

import re
import sys
import time
from functools import partial

import numpy as np
import pandas as pd

import marginfit as mf
from benchmarks.data import DATA


def compare(name, target, **options):
    result = mf.compare(DATA / name, target, refit=False, **options)
    scores = {each.name: each.mean(result.metric) for each in result.results}
    chosen = result.recommended
    return f"{chosen}: {result.metric} {scores[chosen]:.4g}, baseline {scores['baseline']:.4g}"


def fit_and_score(name, target, **options):
    suffix = ".svm.gz" if target is None else ".parquet"
    model = mf.fit_table(DATA / "classification" / f"{name}{suffix}", target, **options)
    scores = model.score(DATA / "classification" / f"{name}_test{suffix}")
    return f"on the test file, {scores.sentence()}"


def shuffled(name, target, n_rows, repeats):
    frame, wins = pd.read_parquet(DATA / name), 0
    for seed in range(repeats):
        rows = frame.sample(n_rows, random_state=seed)
        rows[target] = np.random.default_rng(seed).permutation(rows[target].to_numpy())
        wins += mf.compare(rows, target, refit=False).recommended == "baseline"
    return f"baseline in {wins} of {repeats} shuffles of {n_rows} rows"


RUNS = {
    "compare diamonds": partial(compare, "regression/diamonds.parquet", "price"),
    "compare california_housing": partial(
        compare, "regression/california_housing.parquet", "median_house_value"
    ),
    "compare riboflavin": partial(compare, "regression/riboflavin.parquet", "y"),
    "compare adult": partial(compare, "classification/adult.parquet", "income"),
    "fit adult": partial(fit_and_score, "adult", "income"),
    "fit usps": partial(fit_and_score, "usps", "digit", task="classification"),
    "fit svmguide1": partial(fit_and_score, "svmguide1", None),
    "shuffled diamonds": partial(shuffled, "regression/diamonds.parquet", "price", 200, 10),
    "shuffled magic": partial(shuffled, "classification/magic.parquet", "class", 200, 20),
}

if __name__ == "__main__":
    print("| Run | Seconds | Result |\n|---|---|---|")
    for title, run in RUNS.items():
        if re.search(sys.argv[1] if sys.argv[1:] else "", title):
            start = time.perf_counter()
            outcome = run()
            print(f"| {title} | {time.perf_counter() - start:.1f} | {outcome} |", flush=True)
