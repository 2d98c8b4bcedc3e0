"""From a file or a frame to a summary, a tuned model or predictions, beside the usual script."""

import atexit
import pickle
import subprocess
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

import marginfit as mf
from benchmarks import data
from benchmarks.harness import Case


def synthetic_table(n_rows, n_numbers=20, seed=0):
    """Numbers with six decimals, categories of 4 and 12 levels, and the target y."""
    X, y = data.regression(n_rows, n_numbers, seed=seed)
    rng = np.random.default_rng(seed)
    columns = {f"x{j}": X[:, j].round(6) for j in range(n_numbers)}
    for name, size in (("region", 4), ("product", 12)):
        codes = rng.integers(size, size=n_rows)
        columns[name] = pa.array([f"{name}{level}" for level in range(size)]).take(codes)
        y = y + 0.1 * codes
    return pa.table({**columns, "y": y.round(6)})


def statsmodels_summary(frame, target):
    import statsmodels.api as sm

    frame = frame.dropna()
    X = pd.get_dummies(frame.drop(columns=target), drop_first=True, dtype=float)
    fit = sm.OLS(frame[target], sm.add_constant(X)).fit()
    fit.summary()
    return fit.rsquared


def our_summary(source, target, **options):
    model = mf.fit_table(source, target, **options)
    str(model)
    return model.summary.r2


@cache
def csv_file(n_rows):
    folder = tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)
    path = Path(folder.name) / "table.csv"
    pyarrow.csv.write_csv(synthetic_table(n_rows), path)
    return path


def csv_to_summary(n_rows):
    path = csv_file(n_rows)
    peers = {
        f"pandas ({engine} reader) and statsmodels": lambda engine=engine: statsmodels_summary(
            pd.read_csv(path, engine=engine), "y"
        )
        for engine in ("c", "pyarrow")
    }
    return Case(partial(our_summary, path, "y"), peers, error=float)


def parquet_to_summary(name, target, drop=()):
    path = data.DATA / "regression" / f"{name}.parquet"

    def peer():
        return statsmodels_summary(pd.read_parquet(path).drop(columns=list(drop)), target)

    path.stat()
    ours = partial(our_summary, path, target, drop=drop)
    return Case(ours, {"pandas and statsmodels": peer}, error=float)


def pipeline(frame, estimator):
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    numbers = frame.select_dtypes("number").columns
    encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()), numbers),
        (OneHotEncoder(drop="first", sparse_output=False), frame.columns.difference(numbers)),
    )
    return make_pipeline(encoder, estimator)


def tuned_lasso(frame, target):
    from sklearn.linear_model import LassoCV
    from sklearn.model_selection import KFold

    X, y = frame.drop(columns=target), frame[target]
    lasso = LassoCV(
        eps=1e-4 if len(X) > X.shape[1] else 1e-2, cv=KFold(5, shuffle=True, random_state=0)
    )
    peers = {"scikit-learn pipeline": lambda: pipeline(X, lasso).fit(X, y)}
    return Case(partial(mf.fit_table, frame, target, "lasso"), peers)


def predictions(n_rows):
    from sklearn.linear_model import Ridge

    frame = synthetic_table(max(n_rows, 1000)).to_pandas()
    X, new = frame.drop(columns="y"), frame.drop(columns="y")[:n_rows]
    ours, peer = mf.fit_table(frame, "y", "ridge"), pipeline(X, Ridge()).fit(X, frame.y)
    return Case(partial(ours.predict, new), {"scikit-learn pipeline": partial(peer.predict, new)})


def real_frame(name):
    return pd.read_parquet(data.DATA / "regression" / f"{name}.parquet")


def frame_to_summary(n_rows):
    frame = synthetic_table(n_rows).to_pandas()
    peers = {"pandas and statsmodels": partial(statsmodels_summary, frame, "y")}
    return Case(partial(our_summary, frame, "y"), peers, error=float)


def tuned(model, n_rows):
    """The peers search no more settings than we do. Our classifiers are all calibrated."""
    from sklearn import linear_model, svm
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.model_selection import GridSearchCV

    frame = synthetic_table(n_rows).to_pandas()
    if model != "ridge":
        frame["y"] = np.where(frame["y"] > frame["y"].median(), "high", "low")
    X, costs = frame.drop(columns="y"), [0.1, 1, 10, 100]
    peer = {
        "ridge": linear_model.RidgeCV(np.geomspace(1e-3, 1e3 * n_rows, 50)),
        "sgd": CalibratedClassifierCV(linear_model.SGDClassifier(), ensemble=False),
        "linear-svm": GridSearchCV(svm.LinearSVC(), {"C": costs}),
        "svm": GridSearchCV(svm.SVC(), {"C": costs, "gamma": [0.003, 0.03, 0.3]}),
    }[model]
    peers = {"scikit-learn pipeline": lambda: pipeline(X, peer).fit(X, frame["y"])}
    return Case(partial(mf.fit_table, frame, "y", model), peers)


def inspection(n_rows):
    frame = synthetic_table(n_rows).to_pandas()

    def peer():
        numbers = frame.select_dtypes("number")
        vif = np.linalg.inv(numbers.drop(columns="y").corr()).diagonal()
        ranked = numbers.corrwith(frame["y"], method="spearman")
        return frame.describe(include="all"), numbers.corr(), ranked, vif

    return Case(lambda: str(mf.inspect_table(frame, "y")), {"pandas": peer})


# What a user would write in place of each command. The arguments are the table and a model.
READ = "import pickle, sys, pandas as pd; f = pd.read_csv(sys.argv[1], engine='pyarrow'); "
LOAD = READ + "m = pickle.load(open(sys.argv[2], 'rb')); "
SCRIPTS = {
    "fit": READ + "import statsmodels.api as sm; y = f.pop('y'); "
    "X = sm.add_constant(pd.get_dummies(f, drop_first=True, dtype=float)); "
    "print(sm.OLS(y, X).fit().summary())",
    "predict": LOAD + "pd.Series(m.predict(f)).to_csv(sys.stdout, index=False)",
    "score": LOAD + "print(m.score(f, f.y))",
    "inspect": READ + "import numpy as np; n = f.select_dtypes('number'); "
    "print(f.describe(include='all'), n.corr(), n.corrwith(f.y, method='spearman'), "
    "np.linalg.inv(n.drop(columns='y').corr()).diagonal())",
}
MARGINFIT = "from marginfit.cli.main import main; main()"


def process(code, *arguments):
    return partial(
        subprocess.run, [sys.executable, "-c", code, *arguments], capture_output=True, check=True
    )


def command(name, n_rows):
    """A whole process, with its imports."""
    from sklearn.linear_model import LinearRegression

    path, frame = csv_file(n_rows), synthetic_table(1000).to_pandas()
    ours, theirs, X = path.with_suffix(".mfit"), path.with_suffix(".pkl"), frame.drop(columns="y")
    mf.save(mf.fit_table(frame, "y"), ours)
    theirs.write_bytes(pickle.dumps(pipeline(X, LinearRegression()).fit(X, frame["y"])))
    arguments = (path, "--target", "y") if name in ("fit", "inspect") else (ours, path)
    peers = {"a pandas script": process(SCRIPTS[name], path, theirs)}
    return Case(process(MARGINFIT, name, *arguments), peers)


CASES = {
    "1 GB CSV to a summary": partial(csv_to_summary, 4_600_000),
    "20 MB CSV to a summary": partial(csv_to_summary, 92_000),
    "1 MB CSV to a summary": partial(csv_to_summary, 4600),
    "500-row CSV to a summary": partial(csv_to_summary, 500),
    "500-row frame to a summary": partial(frame_to_summary, 500),
    "50,000-row frame to a summary": partial(frame_to_summary, 50_000),
    "flights to a summary": partial(
        parquet_to_summary, "flights", "arr_delay", ("tailnum", "time_hour")
    ),
    "diamonds to a summary": partial(parquet_to_summary, "diamonds", "price"),
    "tuned lasso, 500-row frame": lambda: tuned_lasso(synthetic_table(500).to_pandas(), "y"),
    "tuned lasso, 500,000-row frame": lambda: tuned_lasso(
        synthetic_table(500_000).to_pandas(), "y"
    ),
    "tuned lasso, riboflavin": lambda: tuned_lasso(real_frame("riboflavin"), "y"),
    **{
        f"tuned {model}, {n_rows:,}-row frame": partial(tuned, model, n_rows)
        for model, sizes in {
            "ridge": (500, 300_000),
            "sgd": (500, 50_000),
            "linear-svm": (500, 20_000),
            "svm": (500,),
        }.items()
        for n_rows in sizes
    },
    "inspect, 500-row frame": partial(inspection, 500),
    "inspect, 200,000-row frame": partial(inspection, 200_000),
    "predict, 1,000,000-row frame": partial(predictions, 1_000_000),
    "predict, one row": partial(predictions, 1),
    **{f"marginfit {name}, 500-row CSV": partial(command, name, 500) for name in SCRIPTS},
    "marginfit fit, 200 MB CSV": partial(command, "fit", 920_000),
    "marginfit predict, 200 MB CSV": partial(command, "predict", 920_000),
    "marginfit --help": lambda: Case(process(MARGINFIT, "--help"), {}),
}
