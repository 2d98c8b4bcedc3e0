"""How each model is tuned and fitted. Estimators load on use, so that a command pays for one."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import KFold

from marginfit.core.design import ArrayDesign
from marginfit.core.errors import InputError
from marginfit.core.folds import InterleavedFolds
from marginfit.core.types import Array
from marginfit.estimators.votes import best_temperature
from marginfit.workflow.baseline import Baseline
from marginfit.workflow.options import TableOptions
from marginfit.workflow.predictor import class_scores
from marginfit.workflow.rows import Rows
from marginfit.workflow.splits import FOLDS, Splits, bounded_sample, make_splits
from marginfit.workflow.target import NumberTarget
from marginfit.workflow.training import Training

# A linear SVM's best C hardly moves with more rows than this.
_LINEAR_TUNING_ROWS = 50_000
_MOST_EXACT_KERNEL_ROWS = 500_000
# Shuffled folds keep numbers for each row, which longer tables and streams should not pay for.
_MOST_SHUFFLED_ROWS = 200_000
# Fewer rows in memory are sooner encoded than their terms' moments are.
_LEAST_SURVEYED_ROWS = 4000
_DEGREE_RESULTS = ("degrees", "train_mse", "validation_mse")
_L1_RATIOS = (0.1, 0.5, 0.9)


class Tuned(NamedTuple):
    """A fitted estimator, the hyperparameters chosen for it, and how they were found."""

    estimator: Any
    settings: dict[str, Any] = {}  # noqa: RUF012
    search: dict[str, Any] | None = None
    notes: tuple[str, ...] = ()


def forget_names(estimator: Any) -> None:
    """From now on the encoding knows the columns' names, and the estimator gets bare matrices."""
    vars(estimator).pop("feature_names_in_", None)


def _labelled(training: Training, design: ArrayDesign) -> tuple[Any, Array, Array | None]:
    y = design.y[:, 0]
    return design.X, y.astype(np.intp) if training.has_classes else y, design.weight


def _tuning_sample(training: Training, size: int) -> tuple[ArrayDesign, Splits]:
    seed, keys = training.options.seed, training.fold_keys(training.sample)
    rows = bounded_sample(keys, size, seed)
    sample, splits = training.encode(training.sample.take(rows)), make_splits(keys.take(rows), seed)
    if training.has_classes:
        splits = [split for split in splits if np.ptp(sample.y[split[0]]) > 0]
    if not splits:
        raise InputError("No fold has two classes to train on. Check --group and --time.")
    return sample, splits


def _folds(training: Training) -> Any:
    options = training.options
    if (column := options.group or options.time) is not None:
        return make_splits(training.fold_keys(training.columns(column)), options.seed)
    if training.n_rows > _MOST_SHUFFLED_ROWS:
        return InterleavedFolds(FOLDS)
    return KFold(min(FOLDS, training.n_rows), shuffle=True, random_state=options.seed)


def surveyed_folds(n_folds: int, rows: Rows, options: TableOptions) -> int:
    """`n_folds` if a model can be fitted from moments that the survey takes, and otherwise 0."""
    n_rows = np.inf if rows.n_rows is None else rows.n_rows
    # Other folds than interleaved ones take a pass over the rows, which also gives their total.
    is_interleaved = n_rows > _MOST_SHUFFLED_ROWS and not (options.group or options.time)
    is_small = rows.table is not None and n_rows < _LEAST_SURVEYED_ROWS
    if options.degree is not None or is_small:
        return 0
    return n_folds if n_folds == 1 or is_interleaved else 0


def _fit_all_rows(training: Training, estimator: Any) -> None:
    design = training.design(many_passes=True)
    if isinstance(design, ArrayDesign):
        X, y, weight = _labelled(training, design)
        estimator.fit(X, y, sample_weight=weight)
    else:
        estimator.fit(design)


def _fit_regression(training: Training, estimator: Any, verbose: bool) -> Tuned:
    """Fit on the columns as they are or, with a degree, on their monomials."""
    if training.options.degree is None:
        tuned = Tuned(estimator.fit(training.design()))
        inner = estimator
    else:
        tuned = _fit_polynomial(training, estimator, verbose)
        inner = tuned.estimator.estimator_
    # Lists of row numbers have no place in a saved model.
    for each in (estimator, inner, tuned.estimator):
        if isinstance(getattr(each, "cv", None), list):
            vars(each)["cv"] = None
    settings = dict(tuned.settings)
    if hasattr(inner, "alpha_"):
        settings["alpha"] = float(inner.alpha_)
    if "l1_ratio" in estimator.get_params():
        settings["l1_ratio"] = float(inner.l1_ratio_)
    return tuned._replace(settings=settings)


def _fit_polynomial(training: Training, estimator: Any, verbose: bool) -> Tuned:
    from marginfit.estimators.polynomial import PolynomialRegression
    from marginfit.estimators.polynomial_cv import PolynomialRegressionCV

    if not (columns := training.encoding.expandable_columns()):
        raise InputError("--degree expands numeric columns, and there is none with three values.")
    if isinstance(degree := training.options.degree, int):
        polynomial = PolynomialRegression(degree, estimator, columns=columns)
        return Tuned(polynomial.fit(training.design()), {"degree": degree})
    # Least squares scores every degree in one pass, where a penalty would need nested folds.
    search = PolynomialRegressionCV(cv=_folds(training), columns=columns, verbose=verbose)
    fitted: Any = search.set_params(rule="1se").fit(training.design())
    if hasattr(estimator, "cv"):
        fitted = PolynomialRegression(search.degree_, estimator, columns=columns)
        fitted.fit(training.design())
    results = {name: getattr(search, f"{name}_") for name in _DEGREE_RESULTS}
    note = (
        f"Chose the degree by cross-validating least squares from 1 to {search.degrees_[-1]}: "
        "it is the lowest within one standard error of the best."
    )
    return Tuned(fitted, {"degree": search.degree_}, results, (note,))


def fit_baseline(training: Training, verbose: bool, median: bool = False) -> Tuned:
    """The mean (or median) of the target, or the shares of its classes."""
    if not isinstance(target := training.encoding.target, NumberTarget):
        totals = np.array([*(training.lazy.class_totals or {}).values()])
        return Tuned(Baseline(np.log(totals / totals.sum())))
    table = training.columns(*dict.fromkeys(filter(None, [target.name, training.encoding.weights])))
    values, weight = target.read(table, training.options.na), training.encoding.weight(table)
    if median:
        level = np.quantile(values, 0.5, weights=weight, method="inverted_cdf")
    else:
        level = np.average(values, weights=weight)
    return Tuned(Baseline(target.encode(np.array([level]))))


def fit_least_squares(training: Training, verbose: bool) -> Tuned:
    from marginfit.estimators.least_squares import LinearRegression

    return _fit_regression(training, LinearRegression(), verbose)


def fit_ridge(training: Training, verbose: bool) -> Tuned:
    from marginfit.estimators.ridge_cv import RidgeCV

    options = training.options
    # Leave-one-out is exact, but would split groups, look ahead in time, or take another pass.
    is_plain = not (options.group or options.time) and training.n_rows <= _MOST_SHUFFLED_ROWS
    cv = None if is_plain else _folds(training)
    width = training.lazy.n_columns
    alphas = np.geomspace(1e-3, 1e3 * max(training.n_rows, width), 50)
    return _fit_regression(training, RidgeCV(alphas, cv=cv), verbose)


def _path_depth(training: Training) -> float:
    """As glmnet does, stop a wide path before it interpolates."""
    return 1e-4 if training.n_rows > training.lazy.n_columns else 1e-2


def fit_lasso(training: Training, verbose: bool) -> Tuned:
    from marginfit.estimators.lasso_cv import LassoCV

    lasso = LassoCV(cv=_folds(training), eps=_path_depth(training), verbose=verbose)
    return _fit_regression(training, lasso, verbose)


def fit_elastic_net(training: Training, verbose: bool) -> Tuned:
    from marginfit.estimators.lasso_cv import ElasticNetCV

    net = ElasticNetCV(
        l1_ratio=_L1_RATIOS, cv=_folds(training), eps=_path_depth(training), verbose=verbose
    )
    return _fit_regression(training, net, verbose)


def fit_sgd(training: Training, verbose: bool) -> Tuned:
    from marginfit.estimators.sgd import SGDClassifier, SGDRegressor

    options = training.options
    kind = SGDClassifier if training.has_classes else SGDRegressor
    size = 1 if options.batch_size is None else options.batch_size or None
    estimator = kind(batch_size=size, random_state=options.seed, verbose=verbose)
    _fit_all_rows(training, estimator)
    return Tuned(estimator, {"batch size": size or training.n_rows, "epochs": estimator.n_iter_})


def _search_then_fit(training: Training, search: Any, final: Any, most_rows: int) -> Tuned:
    sample, splits = _tuning_sample(training, most_rows)
    X, y, weight = _labelled(training, sample)
    search.set_params(cv=splits).fit(X, y, sample_weight=weight)
    chosen = [name for name in ("C", "gamma") if hasattr(search, f"{name}_")]
    settings = {name: float(getattr(search, f"{name}_")) for name in chosen}
    _fit_all_rows(training, final.set_params(**settings))
    score = "accuracy" if training.has_classes else "R²"
    rows = "all" if sample.n_rows == training.n_rows else f"{sample.n_rows:,} of the"
    note = (
        f"Chose {' and '.join(chosen)} by {len(splits)}-fold cross-validation on {rows} "
        f"{training.n_rows:,} rows, where the best {score} was {search.best_score_:.3f}."
    )
    return Tuned(final, settings, search.cv_results_, (note,))


def fit_linear_svm(training: Training, verbose: bool) -> Tuned:
    from marginfit.estimators.linear_svm import LinearSVC, LinearSVR
    from marginfit.estimators.linear_svm_cv import LinearSVCCV, LinearSVRCV

    search, final = (LinearSVCCV, LinearSVC) if training.has_classes else (LinearSVRCV, LinearSVR)
    return _search_then_fit(training, search(verbose=verbose), final(), _LINEAR_TUNING_ROWS)


def fit_svm(training: Training, verbose: bool) -> Tuned:
    from marginfit.estimators.kernel_cv import SVCCV, SVRCV
    from marginfit.estimators.svc import SVC
    from marginfit.estimators.svr import SVR

    options = training.options
    if options.landmarks is None and training.n_rows > _MOST_EXACT_KERNEL_ROWS:
        raise InputError(
            f"An exact kernel SVM takes up to {_MOST_EXACT_KERNEL_ROWS:,} rows, and there are "
            f"{training.n_rows:,}. Approximate it with --landmarks 1000, or use --model linear-svm."
        )
    search, final = (SVCCV, SVC) if training.has_classes else (SVRCV, SVR)
    estimator = final(n_components=options.landmarks, verbose=verbose)
    if training.has_classes:
        estimator.set_params(decision_function_shape="ovo")
    return _search_then_fit(training, search(verbose=verbose), estimator, options.tune_rows)


def fit_temperature(training: Training, estimator: Any, most_rows: int) -> float:
    """What to divide class scores by, so that their softmax is calibrated on held-out rows."""
    if isinstance(estimator, Baseline):
        return 1.0
    sample, splits = _tuning_sample(training, most_rows)
    n_classes = len(estimator.classes_)
    scores = []
    for train, test in splits:
        X, y, weight = _labelled(training, sample.take(train))
        model = clone(estimator).set_params(verbose=False).fit(X, y, sample_weight=weight)
        scores.append(class_scores(model, sample.X[test], n_classes))
    _, codes, weight = _labelled(training, sample.take(np.concatenate([t for _, t in splits])))
    logits = np.vstack(scores)
    logits -= logits.max(axis=1, keepdims=True)
    return best_temperature(logits, codes, np.ones(len(codes)) if weight is None else weight)
