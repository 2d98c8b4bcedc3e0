"""Cross-validated search over C and other parameters, with warm starts along C.

A model supplies only its path. Folds, scores and `cv_results_` are those of `GridSearchCV`.
"""

import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics import check_scoring, r2_score
from sklearn.model_selection import ParameterGrid, check_cv

from marginfit.core.errors import InputError
from marginfit.core.memory import require_memory
from marginfit.core.progress import progress
from marginfit.core.threads import map_tasks, thread_count
from marginfit.core.types import Array, Matrix
from marginfit.estimators.parameters import check_number


class Split(NamedTuple):
    """The row numbers on each side of one fold."""

    train: Array
    test: Array


# path(split, other parameters, Cs in rising order) yields, for each C, a fitted model or a
# `HeldOutClassifier` or `HeldOutRegressor`. Each is scored before the next is asked for.
Path = Callable[[Split, dict[str, Any], Array], Iterator[Any]]
Scorer = Callable[[Any, Matrix, Array, Array | None], float]


class HeldOutClassifier(ClassifierMixin, BaseEstimator):
    """Stands in for a fitted classifier whose answers on the held-out rows are known."""

    def __init__(self, classes: Array, labels: Array, scores: Array) -> None:
        self.classes = self.classes_ = classes
        self.labels, self.scores = labels, scores

    def predict(self, X: Any) -> Array:
        """The predicted classes of the held-out rows."""
        return self.labels

    def decision_function(self, X: Any) -> Array:
        """The decision values of the held-out rows."""
        return self.scores


class HeldOutRegressor(RegressorMixin, BaseEstimator):
    """Stands in for a fitted regressor whose answers on the held-out rows are known."""

    def __init__(self, predictions: Array) -> None:
        self.predictions = predictions

    def predict(self, X: Any) -> Array:
        """The predictions for the held-out rows."""
        return self.predictions


class Search(NamedTuple):
    """The outcome of a search, under the names that `GridSearchCV` gives its attributes."""

    cv_results: dict[str, Any]
    best_params: dict[str, Any]
    best_score: float
    best_index: int


def as_grid(name: str, values: Any, low: float, high: float, *, infinite: bool = False) -> Array:
    """Positive values as given or, for a count, that many from `low` to `high` on a log scale."""
    if isinstance(values, Integral) and not isinstance(values, bool) and int(values) > 0:
        count = int(values)
        return np.geomspace(low, high, count) if count > 1 else np.sqrt([low * high])
    if np.ndim(values) != 1 or len(values) == 0:
        raise InputError(
            f"The {name!r} parameter must be a positive count or a list of numbers. Got {values!r}."
        )
    return np.array([check_number(name, v, above=True, allow_infinity=infinite) for v in values])


def _accuracy(model: Any, X: Matrix, y: Array, weight: Array | None) -> float:
    if weight is not None and not weight.any():
        return np.nan
    return float(np.average(model.predict(X) == y, weights=weight))


def _r_squared(model: Any, X: Matrix, y: Array, weight: Array | None) -> float:
    if weight is not None and not weight.any():
        return np.nan
    return float(r2_score(y, model.predict(X), sample_weight=weight))


def choose_scorer(estimator: Any, weighted: bool) -> Scorer:
    """The estimator's `scoring` as a function of (model, X, y, weight)."""
    scoring = estimator.scoring
    if scoring is None:
        return _accuracy if is_classifier(estimator) else _r_squared
    if not (isinstance(scoring, str) or callable(scoring)):
        raise InputError(
            f"The 'scoring' parameter must be None, a name or a callable. Got {scoring!r}."
        )
    scorer = check_scoring(estimator, scoring)

    def score(model: Any, X: Matrix, y: Array, weight: Array | None) -> float:
        if weighted:
            try:
                return scorer(model, X, y, sample_weight=weight)
            except TypeError as error:
                if "sample_weight" not in str(error):
                    raise
            warnings.warn(f"The scoring {scorer} takes no sample_weight.", stacklevel=2)
        return scorer(model, X, y)

    return score


def search(
    estimator: Any,
    X: Matrix,
    y: Array,
    path: Path,
    Cs: Array,
    others: Mapping[str, Sequence[Any]] | None = None,
    *,
    sample_weight: Array | None = None,
    groups: Any = None,
    parallel: bool = False,
) -> Search:
    """Score every combination of `Cs` and `others` by the estimator's `cv` and `scoring`.

    X is dense or CSR; y and `sample_weight` are checked, but without class codes or weights.
    Unless `parallel`, paths run in turn, all folds of one setting before the next setting, so
    that a path may start from the last one. Where a path raises `InputError`, as for a hard
    margin that does not exist, its remaining scores are NaN.
    """
    splitter = check_cv(estimator.cv, y, classifier=is_classifier(estimator))
    splits = [Split(np.asarray(a), np.asarray(b)) for a, b in splitter.split(X, y, groups)]
    if not splits:
        raise InputError("The 'cv' parameter gave no folds.")
    held_bytes = 12 * X.size * max(len(split.test) for split in splits) // X.shape[0]
    lanes = min(thread_count(), len(splits)) if parallel else 1
    require_memory(lanes * held_bytes, "Holding out folds of these rows", "Search on a sample.")
    scorer = choose_scorer(estimator, sample_weight is not None)
    settings = list(ParameterGrid(dict(others or {})))
    order = np.argsort(Cs, kind="stable")
    shape = (len(Cs), len(settings), len(splits))
    scores, fit_times, score_times = np.full(shape, np.nan), np.zeros(shape), np.zeros(shape)

    def follow(task: tuple[int, ...]) -> InputError | None:
        setting, fold = task
        test = splits[fold].test
        held_out = X[test], y[test], None if sample_weight is None else sample_weight[test]
        clock = time.perf_counter()
        try:
            models = path(splits[fold], settings[setting], Cs[order])
            for position, model in zip(order, models, strict=True):
                cell, fitted = (position, setting, fold), time.perf_counter()
                scores[cell] = scorer(model, *held_out)
                fit_times[cell], clock = fitted - clock, time.perf_counter()
                score_times[cell] = clock - fitted
                advance()
        except InputError as error:
            return error
        return None

    tasks = list(np.ndindex(shape[1:]))
    with progress(estimator.verbose, "Cross-validating", scores.size) as advance:
        outcomes = map_tasks(follow, tasks) if parallel else [follow(task) for task in tasks]
    if errors := [error for error in outcomes if error is not None]:
        if np.isnan(scores.mean(axis=2)).all():
            raise errors[0]
        warnings.warn(f"Some fits failed, and score NaN. {errors[0]}", FitFailedWarning, 3)

    candidates = [{"C": C, **setting} for C in Cs.tolist() for setting in settings]
    tables = (table.reshape(len(candidates), -1) for table in (scores, fit_times, score_times))
    results = _tabulate(candidates, *tables)
    best = int(results["rank_test_score"].argmin())
    return Search(results, candidates[best], float(results["mean_test_score"][best]), best)


def _tabulate(
    candidates: list[dict[str, Any]], scores: Array, fit_times: Array, score_times: Array
) -> dict[str, Any]:
    def spread(name: str, table: Array) -> dict[str, Array]:
        return {f"mean_{name}": table.mean(axis=1), f"std_{name}": table.std(axis=1)}

    results: dict[str, Any] = spread("fit_time", fit_times) | spread("score_time", score_times)
    for name in candidates[0]:
        results[f"param_{name}"] = np.array([candidate[name] for candidate in candidates])
    results["params"] = candidates
    results |= {f"split{fold}_test_score": row.copy() for fold, row in enumerate(scores.T)}
    results |= spread("test_score", scores)
    losses = -np.nan_to_num(results["mean_test_score"], nan=-np.inf)
    results["rank_test_score"] = (np.searchsorted(np.sort(losses), losses) + 1).astype(np.int32)
    return results
