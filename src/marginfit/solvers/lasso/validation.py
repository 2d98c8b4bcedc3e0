"""Cross-validation of paths. On moments, all folds and all alphas cost one pass over the rows."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from marginfit.core.certificate import Certificate
from marginfit.core.design import ArrayDesign, Design
from marginfit.core.errors import InputError
from marginfit.core.folds import index_splits, split_moments
from marginfit.core.moments import Moments
from marginfit.core.progress import Advance
from marginfit.core.threads import thread_count
from marginfit.core.types import Array
from marginfit.solvers.lasso.columns import require_room_for_columns
from marginfit.solvers.lasso.path import Path, Settings, solve_path
from marginfit.solvers.lasso.problems import (
    Problem,
    in_memory,
    problems_from_columns,
    problems_from_moments,
    suits_moments,
)

# Moments are kept for every fold, so they suit fewer columns than they do for one path.
_SOLUTIONS_PER_SEARCH = 5


class Fold(NamedTuple):
    """How to build one split's training problem, and to score a path on its held-out rows."""

    problems: Callable[[], list[Problem]]
    errors: Callable[[Path], Array]


class Trial(NamedTuple):
    """What is kept of one path on one fold."""

    errors: Array
    columns: Array
    kept: Array  # For each alpha, which of `columns` are not zero.
    certificate: Certificate


def _errors_from_moments(held_out: Moments, path: Path) -> Array:
    return held_out.residual_sums(path.coef, path.intercepts) / held_out.weight


def _errors_from_rows(design: ArrayDesign, rows: Array, path: Path) -> Array:
    X = design.by_columns
    used = X[:, path.columns][rows] if design.is_sparse else X[np.ix_(rows, path.columns)]
    residuals = design.y[rows] - path.intercepts - used @ path.values.T
    weight = None if design.weight is None else design.weight[rows]
    return np.average(residuals**2, axis=0, weights=weight)


def folds_of(design: Design, centred: bool, cv: Any, groups: Any) -> tuple[Problem, list[Fold]]:
    """The problem on all rows, and the folds of any scikit-learn `cv`."""
    if suits_moments(design, _SOLUTIONS_PER_SEARCH):
        total, sides = split_moments(design, cv, groups)
        return problems_from_moments(total, centred)[0], [
            Fold(
                partial(problems_from_moments, train, centred), partial(_errors_from_moments, test)
            )
            for train, test in sides
        ]
    rows = in_memory(design)
    require_room_for_columns(rows, 1 + min(thread_count(), _SOLUTIONS_PER_SEARCH))
    rows = ArrayDesign(rows.by_columns, rows.y, rows.weight, rows.column_names)
    (whole,) = problems_from_columns(rows, rows.weight, centred)
    weight = np.ones(rows.n_rows) if rows.weight is None else rows.weight

    def training_problems(train: Array) -> list[Problem]:
        # Held-out rows get a weight of zero, so that X is not copied.
        counts = np.bincount(train % rows.n_rows, minlength=rows.n_rows)
        return problems_from_columns(rows, weight * counts, centred)

    folds = []
    for index, (train, test) in enumerate(index_splits(rows, cv, groups)):
        if not (weight[train].any() and weight[test].any()):
            raise InputError(
                f"Split {index} has no rows of positive weight on one side. "
                "Shuffle the rows, or use fewer folds."
            )
        folds.append(
            Fold(partial(training_problems, train), partial(_errors_from_rows, rows, test))
        )
    return whole, folds


def try_fold(fold: Fold, grids: Sequence[tuple[Settings, Array]], advance: Advance) -> list[Trial]:
    """Follow one path for each pair of settings and alphas, and score it."""
    (problem,) = fold.problems()
    trials = []
    for settings, alphas in grids:
        path = solve_path(problem, settings, alphas, advance=advance)
        kept = path.values != 0
        trials.append(Trial(fold.errors(path), path.columns, kept, path.worst_certificate()))
    return trials


def selection_frequency(trials: Sequence[Trial], point: int, n_columns: int) -> Array:
    """The share of folds that keep each column at the alpha of `point`."""
    chosen = np.concatenate([trial.columns[trial.kept[point]] for trial in trials])
    return np.bincount(chosen, minlength=n_columns) / len(trials)
