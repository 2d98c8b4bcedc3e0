"""Iterative refinement, for solutions that a Gram matrix is too coarse to certify.

A Gram matrix knows the objective only to about ε (‖y‖ + Σ ‖xⱼ‖ |wⱼ|)². That exceeds `tol` when the
fit is nearly exact, or when large coefficients cancel. The residual and its correlations are then
measured on the rows, and the Gram matrix supplies only the small step from there.
"""

from typing import NamedTuple

import numpy as np

from marginfit.core.certificate import OBJECTIVE_FLOOR
from marginfit.core.design import Block, Design, merge_all
from marginfit.core.types import Array
from marginfit.solvers.lasso.active_set import GAP, NOISE, OBJECTIVE, ROUNDS, ActiveSet, Stopping
from marginfit.solvers.lasso.penalty import L1, L2, unpenalised
from marginfit.solvers.lasso.problems import Problem
from marginfit.solvers.lasso.screening import Stretch

_MOST_PASSES = 20
_FINEST = 1e-11
_PIECE_VALUES = 2**16


class Rows(NamedTuple):
    """The rows behind a problem."""

    design: Design
    target: int


def gap_scale(problem: Problem, records: Array) -> Array:
    """What certificates divide each absolute gap by."""
    return np.maximum(
        records[:, OBJECTIVE], max(0.5 * OBJECTIVE_FLOOR * problem.null_squares, 1e-300)
    )


def _residual_sums(
    block: Block, target: int, columns: Array, mean: Array, y_mean: float, coefs: Array
) -> tuple[float, Array, Array, Array]:
    """Σ s, and for each row of `coefs` Σ s r, Σ s r² and Σ s r x."""

    def of_piece(piece: Block) -> tuple[float, Array, Array, Array]:
        X = piece.X[:, columns]
        X = (X if isinstance(X, np.ndarray) else X.toarray()) - mean
        weight = np.ones(len(X)) if piece.weight is None else piece.weight
        residuals = (piece.y[:, target] - y_mean) - coefs @ X.T
        weighted = residuals * weight
        return weight.sum(), weighted.sum(axis=1), (weighted * residuals).sum(axis=1), weighted @ X

    return merge_all(map(of_piece, block.pieces(max(64, _PIECE_VALUES // max(1, len(columns))))))


def refine(
    problem: Problem, rows: Rows, terms: Array, relaxed: bool, alphas: Array, whole: Stretch,
    candidates: Array, stopping: Stopping,
) -> Stretch:  # fmt: skip
    """Refine the doubtful points of a path, on its own columns and the `candidates`.

    All points share each pass over the rows. A point is done when a pass lowers its objective by
    less than a tenth of `tol`; that last decrease counts towards its gap.
    """
    records, wanted = whole.records, max(0.1 * stopping.tol, _FINEST)
    (doubtful,) = (records[:, NOISE] > wanted * gap_scale(problem, records)).nonzero()
    if len(doubtful) == 0:
        return whole
    columns = np.union1d(whole.columns, candidates)
    solver = problem.restricted(columns, terms)
    if not isinstance(solver, ActiveSet):
        return whole
    coefs = np.zeros((len(alphas), len(columns)))
    coefs[:, columns.searchsorted(whole.columns)] = whole.coefs
    own, chosen = solver.terms, coefs != 0
    for _ in range(_MOST_PASSES):
        weight, totals, squares, pulls = rows.design.reduce(
            _residual_sums, rows.target, columns, problem.mean[columns], problem.y_mean,
            coefs[doubtful],
        )  # fmt: skip
        squares = np.maximum(squares / weight - problem.centred * (totals / weight) ** 2, 0.0)
        gains = np.empty(len(doubtful))
        for place, point in enumerate(doubtful):
            w, alpha = coefs[point], alphas[point : point + 1]
            solver.terms, solver.w[:] = unpenalised(own, chosen[point]) if relaxed else own, w
            cost = solver.terms[L1] @ np.abs(w) + 0.5 * solver.terms[L2] @ (w * w)
            before = 0.5 * squares[place] + alpha[0] * cost
            measured = pulls[place] / weight, squares[place]
            (w[:],), (record,) = solver.solve(alpha, stopping, measured)
            gains[place] = max(before - record[OBJECTIVE], 0.0)
            record[GAP] += gains[place]
            record[ROUNDS] += records[point, ROUNDS]
            records[point] = record
        gains += records[doubtful, NOISE]
        doubtful = doubtful[gains > wanted * gap_scale(problem, records[doubtful])]
        if len(doubtful) == 0:
            break
    used = coefs.any(axis=0)
    return Stretch(columns[used], coefs[:, used], records)
