"""Whole paths: the grid of alphas, the solutions along it, and their certificates."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from marginfit.core.certificate import Certificate, Solution, scaled_gap
from marginfit.core.memory import require_memory
from marginfit.core.progress import Advance, silent
from marginfit.core.types import Array
from marginfit.solvers.lasso.active_set import GAP, NOISE, OBJECTIVE, ROUNDS, Stopping
from marginfit.solvers.lasso.penalty import L1, L2, LOWER, ROUNDING, UPPER, Penalty, unpenalised
from marginfit.solvers.lasso.problems import Problem
from marginfit.solvers.lasso.refinement import Rows, gap_scale, refine
from marginfit.solvers.lasso.screening import Stretch
from marginfit.solvers.squares.problem import require_finite_fit

_SMALLEST_GRID = 1e-15
# Keeps every coefficient at exactly zero at the top of the grid, whatever the rounding.
_TOP_MARGIN = 1 + 2.0**-40
_RIDGE_TOP = 1e3
_ONE_ALPHA = np.ones(1)


@dataclass(frozen=True, eq=False)
class Path:
    """The solutions for a sequence of penalties, in the user's units.

    Attributes
    ----------
    alphas : ndarray of shape (n_alphas,)
        The penalties, in decreasing order.
    columns : ndarray of shape (n_used,)
        The indices of the columns whose coefficient is not zero throughout.
    values : ndarray of shape (n_alphas, n_used)
        Their coefficients. `coef` spreads them over all `n_columns`.
    intercepts, objectives, gaps, iterations, converged : ndarray of shape (n_alphas,)
        Each solution's intercept, and the fields of its certificate.
    """

    alphas: Array
    n_columns: int
    columns: Array
    values: Array
    intercepts: Array
    objectives: Array
    gaps: Array
    iterations: Array
    converged: Array
    solver: str

    @property
    def coef(self) -> Array:
        """All coefficients, of shape (n_alphas, n_columns)."""
        size = 8 * self.n_columns * len(self.alphas)
        require_memory(size, "A dense table of the path's coefficients", "Use fewer alphas.")
        coef = np.zeros((self.n_columns, len(self.alphas)))
        coef[self.columns] = self.values.T
        return coef.T

    def solution_at(self, point: int) -> Solution:
        """The coefficients, intercept and certificate for `alphas[point]`."""
        coef = np.zeros(self.n_columns)
        coef[self.columns] = self.values[point]
        return Solution(coef, self.intercepts[point], self._certificate_at(point))

    def _certificate_at(self, point: int) -> Certificate:
        return Certificate(
            float(self.objectives[point]),
            float(self.gaps[point]),
            bool(self.converged[point]),
            int(self.iterations[point]),
            self.solver,
        )

    def worst_certificate(self) -> Certificate:
        """That of the unconverged point with the largest gap, or else of any largest gap."""
        return self._certificate_at(int(np.lexsort((self.gaps, ~self.converged))[-1]))


class Settings(NamedTuple):
    """All that defines a path besides the data and the alphas."""

    penalty: Penalty
    stopping: Stopping
    relax: bool = False


def alpha_grid(
    problem: Problem, settings: Settings, count: int, eps: float, pull: Array | None = None
) -> Array:
    """`count` alphas, from the least that zeroes all penalised columns down to `eps` of it.

    No alpha zeroes a ridge. Its grid starts where all columns shrink a thousandfold, and is a
    million times as long. `pull` stands for the columns' correlations with the target.
    """
    terms = settings.penalty.terms(problem.spread, problem.norm)
    if settings.penalty.l1_ratio == 0:
        used = terms[L2] > 0
        top = _RIDGE_TOP * np.max(problem.norm[used] ** 2 / terms[L2, used], initial=0.0)
        eps /= _RIDGE_TOP**2
    else:
        pull, used = problem.correlation if pull is None else pull, terms[L1] > 0
        if not used.all():
            without = terms.copy()
            without[LOWER:, used] = 0.0
            (null,) = problem.follow(without, _ONE_ALPHA, settings.stopping)
            pull = problem.pulls(null.columns, null.coefs[0])
            # If those columns fit y exactly, keep the whole grid above the pulls' rounding.
            reach = (
                np.sqrt(problem.null_squares) + np.abs(null.coefs[0]) @ problem.norm[null.columns]
            )
            noise = 100 * ROUNDING * reach * problem.norm
            if (np.abs(pull) <= noise)[used & (problem.norm > 0)].all():
                pull = np.copysign(noise / eps, pull)
        used &= np.where(pull > 0, terms[UPPER], terms[LOWER]) != 0
        top = _TOP_MARGIN * np.max(np.abs(pull[used]) / terms[L1, used], initial=0.0)
    if top == 0:
        return np.full(count, _SMALLEST_GRID)
    return np.sort(top * eps ** np.linspace(0.0, 1.0, count))[::-1].copy()


def _joined(stretches: list[Stretch]) -> Stretch:
    """One stretch over the columns that are used anywhere, in order."""
    if len(stretches) == 1 and len(stretches[0].coefs) == 1:
        columns, coefs, records = stretches[0]
        places = coefs[0].nonzero()[0]
        places = places[columns[places].argsort()]
        return Stretch(columns[places], coefs.take(places, axis=1), records)
    used = [stretch.coefs.any(axis=0) for stretch in stretches]
    names = [stretch.columns[places] for stretch, places in zip(stretches, used, strict=True)]
    columns = np.unique(np.concatenate(names))
    records = np.concatenate([stretch.records for stretch in stretches])
    coefs, point = np.zeros((len(records), len(columns))), 0
    for stretch, places, own in zip(stretches, used, names, strict=True):
        rows = slice(point, point := point + len(stretch.coefs))
        coefs[rows, columns.searchsorted(own)] = stretch.coefs[:, places]
    return Stretch(columns, coefs, records)


def _relax(problem: Problem, terms: Array, whole: Stretch, stopping: Stopping) -> None:
    """Refit each point's columns without the penalty, in place."""
    solver = problem.restricted(whole.columns, terms)
    own = solver.terms
    for coef, record in zip(whole.coefs, whole.records, strict=True):
        solver.terms, solver.w[:] = unpenalised(own, coef != 0), coef
        (coef[:],), (refit,) = solver.solve(_ONE_ALPHA, stopping)
        # The refit is certified only as far as the choice of its columns is.
        inherited = record[GAP] / record[OBJECTIVE] if record[GAP] else 0.0
        refit[GAP] = max(refit[GAP], inherited * refit[OBJECTIVE])
        refit[ROUNDS] += record[ROUNDS]
        record[:] = refit


def solve_path(
    problem: Problem,
    settings: Settings,
    alphas: Array,
    start: Array | None = None,
    rows: Rows | None = None,
    advance: Advance = silent,
) -> Path:
    """The path over decreasing `alphas`, from the coefficients `start` or from zero."""
    stopping = settings.stopping
    terms = settings.penalty.terms(problem.spread, problem.norm)
    if start is not None:
        start = np.clip(start, terms[LOWER], terms[UPPER])
    stretches = []
    for stretch in problem.follow(terms, alphas, stopping, start):
        stretches.append(stretch)
        last = stretch.records[-1]
        advance(len(stretch.coefs), scaled_gap(last[GAP], last[OBJECTIVE], 0.0))
    whole = _joined(stretches)
    if settings.relax:
        _relax(problem, terms, whole, stopping)
    if rows is not None:
        candidates = stretches[-1].columns
        whole = refine(problem, rows, terms, settings.relax, alphas, whole, candidates, stopping)
    columns, values, records = whole
    require_finite_fit(np.isfinite(records[:, OBJECTIVE].sum() + values.sum()))
    scale = gap_scale(problem, records)
    return Path(
        alphas,
        len(problem.mean),
        columns,
        values,
        problem.y_mean - values @ problem.mean[columns],
        records[:, OBJECTIVE].copy(),
        (records[:, GAP] + records[:, NOISE]) / scale,
        records[:, ROUNDS].astype(np.int64),
        records[:, GAP] <= stopping.tol * scale + 16 * records[:, NOISE],
        problem.name,
    )
