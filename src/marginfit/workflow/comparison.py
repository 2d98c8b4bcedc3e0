"""Which models suit a table, and which of them to recommend."""

import sys
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from marginfit.core.errors import InputError
from marginfit.estimators.parameters import check_count
from marginfit.io.options import ReadOptions
from marginfit.workflow import findings
from marginfit.workflow.comparison_result import Comparison, ModelScores, best_and_simplest
from marginfit.workflow.cross_validation import Candidate, cross_validate
from marginfit.workflow.fitting import checked_profile, fit_profile
from marginfit.workflow.learning import Style
from marginfit.workflow.metrics import METRICS
from marginfit.workflow.options import TableOptions, as_texts, choose, flag, make_options
from marginfit.workflow.profile import Profile
from marginfit.workflow.registry import MODELS, special_options
from marginfit.workflow.sources import training_rows
from marginfit.workflow.splits import FOLDS, make_splits
from marginfit.workflow.target import ClassTarget
from marginfit.workflow.training import Training
from marginfit.workflow.wording import count

_POLYNOMIAL = "polynomial"
_NAMES = [*(name for name in MODELS if name not in ("median", "svm")), _POLYNOMIAL, "svm"]
_MOST_POLYNOMIAL_COLUMNS = 20
_MOST_LEAST_SQUARES_COLUMNS = 5000
_MOST_KERNEL_ROWS = 100_000
# The best of several cross-validated scores strays further by chance than a single one does.
_BEYOND_CHANCE = 3


def compare(
    data: Any,
    target: str | None = None,
    *,
    metric: str | None = None,
    models: Iterable[str] | None = None,
    folds: int = FOLDS,
    refit: bool = True,
    read: ReadOptions | None = None,
    verbose: bool = False,
    **options: Any,
) -> Comparison:
    """Score every suitable model on the same held-out folds, and recommend one.

    The encoding and the hyperparameters are learned anew inside each fold.

    Parameters
    ----------
    data, target, read, verbose, **options
        As in `fit_table`, but all models impute by default, so that they meet the same rows.
    metric : str, optional
        What decides: "rmse" (the default), "mae" or "r2"; for classes, "accuracy" (the default
        without `class_weight`), "balanced-accuracy" or "auc".
    models : list of str, optional
        The models to try beside the baseline: those of `fit_table`, and "polynomial".
    folds : int
    refit : bool
        Fit the recommended model on all rows, as the result's `model`.
    """
    settings = make_options({"target": target, **options})
    if inference := set(special_options(settings)) & {"cov", "cluster_by", "weight_kind"}:
        raise InputError(f"{flag(min(inference))} is for the summary of fit, not for compare.")
    n_folds = check_count("folds", folds, 2)
    metric = metric and choose("metric", metric.replace("_", "-"), METRICS)
    asked = [
        choose("models", n, _NAMES) for item in as_texts(models or ()) for n in item.split(",")
    ]
    rows, settings = training_rows(data, settings, read)
    if rows.table is None:
        raise InputError("compare needs the rows in memory. Raise --memory, or give it fewer rows.")
    profile = checked_profile(rows, settings, settings.missing or "impute")
    metric = _deciding_metric(metric, profile)
    whole = Training.prepare(rows, profile, Style(standardise=False))
    if whole.n_rows < 2 * n_folds:
        raise InputError(
            f"{n_folds} folds need {2 * n_folds} rows, and there are {whole.n_rows}. "
            "Give fewer --folds, or more rows."
        )
    candidates, skipped = _candidates(whole, asked, metric, n_folds)
    table, _ = profile.row_filter.apply(rows.table)
    splits = make_splits(whole.fold_keys(table), settings.seed, n_folds)

    results, failed = cross_validate(whole, table, candidates, splits, verbose)
    best, recommended, verdict = _recommend(results, metric, whole)
    comparison = Comparison(
        whole.encoding.target.name,
        profile.task,
        whole.n_rows,
        len(splits),
        metric,
        results,
        best,
        recommended,
        verdict,
        findings.data_findings(whole.encoding, whole.sample),
        [*whole.notes, *_method_notes(profile.options, results), *skipped, *failed],
    )
    if refit:
        _, model, own = next(each for each in candidates if each.name == recommended)
        has_bar = verbose and sys.stderr.isatty()
        comparison.model = fit_profile(rows, profile._replace(options=own), model, has_bar)
    return comparison


def _deciding_metric(metric: str | None, profile: Profile) -> str:
    suitable = [name for name, each in METRICS.items() if each.task == profile.task]
    if metric is None:
        return suitable[0] if profile.options.class_weight is None else "balanced-accuracy"
    if metric not in suitable:
        raise InputError(f"For {profile.task}, --metric must be one of {', '.join(suitable)}.")
    return metric


def _unsuitable(name: str, whole: Training, n_folds: int) -> str | None:
    """Why a model is not tried unless it is asked for."""
    width, numeric = whole.lazy.n_columns, len(whole.encoding.expandable_columns())
    train_rows = whole.n_rows * (n_folds - 1) // n_folds
    is_wide = width + 1 >= min(train_rows, _MOST_LEAST_SQUARES_COLUMNS)
    if name == "ols" and (is_wide or whole.encoding.sparse):
        return f"{count(width, 'column')} are too many for {count(train_rows, 'row')}"
    expands = whole.options.degree is not None or 0 < numeric <= _MOST_POLYNOMIAL_COLUMNS
    if name == _POLYNOMIAL and not expands:
        return f"it suits 1 to {_MOST_POLYNOMIAL_COLUMNS} numeric columns, not {numeric:,}"
    if name == "svm" and whole.options.landmarks is None and whole.n_rows > _MOST_KERNEL_ROWS:
        return f"it is slow beyond {_MOST_KERNEL_ROWS:,} rows, unless you give --landmarks"
    return None


def _candidates(
    whole: Training, asked: list[str], metric: str, n_folds: int
) -> tuple[list[Candidate], list[str]]:
    given = whole.options
    candidates, notes = [], []
    for name in (name for name in _NAMES if not asked or name in ("baseline", *asked)):
        model = "ridge" if name == _POLYNOMIAL else name
        if whole.profile.task not in MODELS[model].tasks:
            if name in asked:
                raise InputError(f"--models names {name}, which does not predict classes.")
        elif name not in asked and (reason := _unsuitable(name, whole, n_folds)):
            notes.append(f"Did not try {name}: {reason}.")
        else:
            degree = (given.degree or "auto") if name == _POLYNOMIAL else None
            candidates.append(Candidate(name, model, replace(given, degree=degree)))
    if given.degree is not None and all(each.name != _POLYNOMIAL for each in candidates):
        raise InputError(
            "In compare, --degree is that of the model polynomial, which predicts amounts. "
            "Name it in --models, or leave --degree out."
        )
    # The median is the constant with the least absolute error.
    if metric == "mae":
        candidates[0] = candidates[0]._replace(model="median")
    return candidates, notes


def _chance_auc(target: ClassTarget) -> float:
    """The mean AUC that scores unrelated to the classes seldom exceed."""
    sizes = np.array(target.counts)
    errors = np.sqrt((sizes.sum() + 1) / (12 * sizes * (sizes.sum() - sizes)))
    return float(0.5 + _BEYOND_CHANCE * np.sqrt(np.mean(errors**2) / (len(sizes) - 1)))


def _recommend(results: list[ModelScores], metric: str, whole: Training) -> tuple[str, str, str]:
    best, simplest = best_and_simplest(results, metric)
    title, target = METRICS[metric].title, whole.encoding.target
    if isinstance(target, ClassTarget):
        top_auc = np.fmax.reduce([each.mean("auc") for each in results])
        if top_auc <= _chance_auc(target):
            reason = "no model tells the classes apart better than chance could"
            return best, "baseline", f"Recommended: baseline, because {reason}."
        if simplest == "baseline" and top_auc > 0.5:
            return best, simplest, (
                f"Recommended: baseline, because no model has a clearly better {title}. Models do "
                f"rank the rows (AUC {top_auc:.3f}): try --class-weight balanced or --metric auc."
            )  # fmt: skip
    if simplest == "baseline":
        reason = f"because no model beats its {title} by more than a standard error"
    elif simplest == best:
        reason = f"whose {title} is best; no simpler model is within one standard error"
    else:
        reason = f"the simplest model whose {title} is within one standard error of {best}'s"
    return best, simplest, f"Recommended: {simplest}, {reason}."


def _method_notes(options: TableOptions, results: list[ModelScores]) -> list[str]:
    if options.time is not None:
        folds = f"Each fold trains on the rows before it in {options.time!r}"
    elif options.group is not None:
        folds = f"Folds keep each {options.group!r} together"
    else:
        folds = "Folds are shuffled" + (options.task == "classification") * " and stratified"
    notes = [f"{folds}. Each learns its own encoding, scaling and hyperparameters."]
    tried = [each.name for each in results]
    if _POLYNOMIAL in tried:
        notes.append(f"polynomial is --model ridge --degree {options.degree or 'auto'}.")
    if "svm" in tried:
        notes.append(f"svm is tuned on at most {options.tune_rows:,} rows, and fitted on all.")
    return notes
