"""What the active set for w ≥ 0 needs of a problem, from its moments or from its rows."""

from collections.abc import Callable

import numpy as np

from marginfit.core import double_double as dd
from marginfit.core.design import ArrayDesign
from marginfit.core.moments import Moments
from marginfit.core.products import column_products, linear_predictions
from marginfit.core.types import Array
from marginfit.solvers.squares.centred import Centred
from marginfit.solvers.squares.centred_sparse import centre
from marginfit.solvers.squares.factor import penalised_gram
from marginfit.solvers.squares.nonnegative import Subproblems, guess_free
from marginfit.solvers.squares.problem import Squares, SquaresFit
from marginfit.solvers.squares.tall import solve_moments

_MOST_COPIED = 2**22


def moment_subproblems(moments: Moments, problem: Squares, target: int) -> Subproblems:
    """Those of one target of precise moments."""
    n_columns, only = moments.n_columns, np.array([target])
    own = moments.select(np.arange(n_columns), only) if moments.n_targets > 1 else moments
    gram, _ = penalised_gram(own, problem.alpha, problem.fit_intercept)
    matrix, cross = gram[0, :-1, :-1], gram[0, -1, :-1]
    norms = np.sqrt(np.abs(matrix.diagonal()))
    room = moments.rows - problem.fit_intercept + n_columns * bool(problem.alpha)
    return Subproblems(
        lambda columns: solve_moments(moments.select(columns, only), problem),
        lambda coef: dd.product(dd.widen(np.append(-coef, 1.0)[None]), gram)[0, 0, :-1],
        norms,
        float(gram[0, -1, -1]),
        float(own.mean[-1]) if problem.fit_intercept else 0.0,
        guess_free(lambda some: matrix[some][:, some], lambda w: cross - matrix @ w, norms, room),
    )


def _guess_from_copy(rows: Centred, alpha: float) -> Array | None:
    if rows.n_rows * rows.n_columns > _MOST_COPIED:
        return None
    A, y = np.ascontiguousarray(rows.dense().T), rows.targets[0]

    def products(some: Array) -> Array:
        return column_products(A[some].T) + alpha * np.eye(len(some))

    room = (2 if alpha else 1) * (rows.n_rows - rows.fit_intercept)
    return guess_free(products, lambda w: A @ (y - w @ A) - alpha * w, np.sqrt(rows.squares), room)


def array_subproblems(
    design: ArrayDesign, problem: Squares, solve: Callable[[ArrayDesign, Squares], SquaresFit]
) -> Subproblems:
    """Those of a design with one target, whose subsets of columns go to `solve`."""
    rows = centre(design, problem.fit_intercept)
    X = design.by_columns
    rows.pull_back(rows.targets)  # Measures the columns.

    def descent(coef: Array) -> Array:
        fitted = linear_predictions(rows.design.X, coef, -(coef @ rows.mean)) * rows.root
        return rows.slopes(rows.targets - fitted)[0] - problem.alpha * coef

    return Subproblems(
        lambda columns: solve(ArrayDesign(X[:, columns], design.y, design.weight), problem),
        descent,
        np.sqrt(rows.squares + problem.alpha),
        float(rows.null_objectives[0]),
        float(rows.target_mean[0]),
        _guess_from_copy(rows, problem.alpha),
    )
