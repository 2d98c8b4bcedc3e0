"""From a table to a fitted `TableModel`."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from marginfit.core.errors import DependentColumnsWarning, InputError
from marginfit.io.options import ReadOptions
from marginfit.workflow import findings
from marginfit.workflow.learning import learn_encoding
from marginfit.workflow.metrics import ClassTally, ErrorTally
from marginfit.workflow.options import TASKS, TableOptions, choose, make_options
from marginfit.workflow.predictor import Predictor
from marginfit.workflow.profile import Profile, profile_rows, require_references, task_of
from marginfit.workflow.registry import (
    DEFAULT_MODEL,
    FEATURELESS,
    MODELS,
    require_own_options,
    special_options,
)
from marginfit.workflow.rows import Rows
from marginfit.workflow.sources import training_rows
from marginfit.workflow.splits import group_codes
from marginfit.workflow.table_model import Scores, TableModel
from marginfit.workflow.target import NumberTarget, learn_classes
from marginfit.workflow.training import Training
from marginfit.workflow.tuning import fit_temperature, forget_names, surveyed_folds

_LINEAR_CALIBRATION_ROWS = 20_000


def fit_table(
    data: Any,
    target: str | None = None,
    model: str | None = None,
    *,
    read: ReadOptions | None = None,
    verbose: bool = False,
    **options: Any,
) -> TableModel:
    """Encode a table, and tune and fit a model of one of its columns.

    Parameters
    ----------
    data : data frame, Arrow table, dict of columns, or the name of a file
    target : str
        The column to predict.
    model : str, optional
        "ols", "ridge", "lasso", "elastic-net", "linear-svm", "sgd", "svm" or "baseline". The
        default is "svm" for classes and "ols" for amounts, or "lasso" if the table is wide.
    read : ReadOptions, optional
        How to read a file.
    verbose : bool
        Show the progress of long work.
    **options
        The fields of `TableOptions`, such as `drop`, `log`, `missing` and `weights`.
    """
    name = None if model is None else choose("model", model, MODELS)
    settings = make_options({"target": target, **options})
    if name is not None:
        require_own_options(name, settings)
    rows, settings = training_rows(data, settings, read)
    if name is None:
        # The task decides the model, and the model what becomes of incomplete rows.
        name = DEFAULT_MODEL[task_of(rows, settings)]
        require_own_options(name, settings)
    if name == "svm" and rows.table is None and settings.landmarks is None:
        raise InputError(
            "An exact kernel SVM needs the rows in memory. Approximate it with --landmarks 1000, "
            "or use --model linear-svm."
        )
    entry = MODELS[name]
    n_folds = surveyed_folds(entry.n_folds, rows, settings)
    profile = checked_profile(
        rows, settings, settings.missing or entry.missing, entry.tasks, n_folds
    )
    if profile.task not in entry.tasks:
        raise InputError(f"--model {name} predicts amounts. For classes, choose svm or linear-svm.")
    if name == "ols" and (obstacle := _obstacle_to_least_squares(profile)):
        if model is not None or special_options(settings):
            raise InputError(f"{obstacle} Choose --model lasso or ridge, or fewer --features.")
        name = "lasso"
        profile = checked_profile(rows, settings, settings.missing or MODELS[name].missing)
        profile.notes.insert(0, f"{obstacle} The lasso was fitted instead.")
    return fit_profile(rows, profile, name, verbose)


def _obstacle_to_least_squares(profile: Profile) -> str | None:
    encoding, _ = learn_encoding(profile, MODELS["ols"].style)
    width, n_rows = len(encoding.names), profile.found.n_rows
    if width >= n_rows:
        return f"Least squares cannot estimate {width:,} slopes from {n_rows:,} usable rows."
    if encoding.sparse is not None:
        return f"A least-squares summary does not suit {width:,} sparse columns."
    return None


def checked_profile(
    rows: Rows,
    options: TableOptions,
    missing: str,
    tasks: tuple[str, ...] = TASKS,
    n_folds: int = 0,
) -> Profile:
    """The profile of all the rows, against which the options that name levels are checked."""
    profile = profile_rows(rows, options, missing, tasks, n_folds)
    if not profile.names:
        raise InputError(" ".join(["No column is left to predict from.", *profile.notes]))
    require_references(profile)
    target, weights = str(options.target), options.class_weight
    if weights is not None and profile.task == "regression":
        raise InputError(f"--class-weight is for classes, but {target!r} holds amounts.")
    if isinstance(weights, dict):
        classes = learn_classes(
            target, rows.schema.field(target).type, profile.found.levels[target]
        )
        weights = {classes.level_of(label): weight for label, weight in weights.items()}
    return profile._replace(options=replace(options, task=profile.task, class_weight=weights))


def fit_profile(rows: Rows, profile: Profile, name: str, verbose: bool) -> TableModel:
    """Fit a model on surveyed rows, with its summary, calibration and findings."""
    entry, options = MODELS[name], profile.options
    if name in FEATURELESS:
        profile = without_features(profile)
    training = Training.prepare(rows, profile, entry.style_for(options))
    encoding = training.encoding
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DependentColumnsWarning)  # The summary names them.
        estimator, settings, search, notes = entry.fit(training, verbose)
    model = TableModel(
        name, options, encoding, estimator, training.n_rows, profile.left_out, settings, search
    )
    model.notes = [*training.notes, *notes]
    if name == "ols":
        model.summary = _summary(training, estimator)
    forget_names(estimator)
    if training.has_classes:
        most_rows = options.tune_rows if name == "svm" else _LINEAR_CALIBRATION_ROWS
        model.temperature = fit_temperature(training, estimator, most_rows)
        if options.class_weight is not None:
            model.notes.append("Classes were reweighted, and their probabilities are too.")
    model.findings = findings.data_findings(encoding, training.sample)
    _judge(model, training.sample)
    return model


def without_features(profile: Profile) -> Profile:
    """The profile for a model that needs only the target."""
    return profile._replace(names=[], options=replace(profile.options, interact=()))


def _summary(training: Training, estimator: Any) -> Any:
    options, encoding = training.options, training.encoding
    about = {"weight_kind": options.weight_kind, "target": encoding.target.label}
    if options.cov in (None, "classical"):
        return estimator.summary(terms=encoding.terms(), **about)
    groups = None
    if options.cluster_by is not None:
        groups = group_codes(training.columns(options.cluster_by), options.cluster_by)
    return estimator.summary(
        training.design(), cov=options.cov, groups=groups, terms=encoding.terms(), **about
    )


def _judge(model: TableModel, sample: pa.Table) -> None:
    """Score the model on a sample of its own rows, and look for what is wrong with it."""
    encoding, target = model.encoding, model.encoding.target
    predictor = Predictor(encoding, model.estimator, model.temperature, {})
    predicted = np.concatenate(Rows.of(sample).reduce(predictor.answers_unchecked))
    y, weight = target.read(sample, encoding.na), encoding.weight(sample)
    tally: ErrorTally | ClassTally
    if isinstance(target, NumberTarget):
        tally = ErrorTally.of(y, predicted, weight, target.low)
        model.findings += findings.sign_findings(target, predicted, model.n_rows)
        if model.summary is not None and model.summary.df_residual > 0:
            model.findings += findings.interval_findings(target, predictor, sample, predicted)
    else:
        tally = ClassTally.of(y, predicted, weight)
    model.training_scores = Scores.of(tally, encoding)
