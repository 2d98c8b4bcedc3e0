"""Fits at one alpha.

Cases with no kink and no bound go to the least-squares solver. It finds the shortest solution
where columns are dependent, which the active-set method does not promise.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from marginfit.core.certificate import Solution
from marginfit.core.design import ArrayDesign, Block, Design, MappedDesign
from marginfit.core.progress import Advance
from marginfit.core.threads import blas_for, map_tasks
from marginfit.core.types import Array
from marginfit.solvers.lasso.path import Settings, solve_path
from marginfit.solvers.lasso.penalty import Penalty
from marginfit.solvers.lasso.problems import problems_at
from marginfit.solvers.lasso.refinement import Rows
from marginfit.solvers.squares.problem import Squares
from marginfit.solvers.squares.solve import solve_squares


def is_unbounded(penalty: Penalty) -> bool:
    """Whether no coefficient has a bound."""
    return bool(np.isinf(penalty.lower).all() and np.isinf(penalty.upper).all())


def _is_smooth(penalty: Penalty, alpha: float) -> bool:
    """Whether the problem is plain least squares or plain ridge."""
    is_ridge = penalty.l1_ratio == 0 and not penalty.standardize and np.all(penalty.factor == 1)
    return bool(alpha == 0 or is_ridge) and is_unbounded(penalty)


def _narrowed(block: Block, columns: Array | slice, target: int) -> Block:
    y = np.ascontiguousarray(block.y[:, target : target + 1])
    return block._replace(X=block.X[:, columns], y=y)


def _weight_of(block: Block) -> float:
    return len(block.y) if block.weight is None else float(block.weight.sum())


def _solve_smooth(
    design: Design, target: int, alpha: float, centred: bool, columns: Array | None = None
) -> Solution:
    """Minimise Σ s r² / 2S + ½ alpha ‖w‖² over the given columns, or all."""
    which = slice(None) if columns is None else columns
    if isinstance(design, ArrayDesign):
        X = design.X if columns is None else design.X[:, columns]
        part: Design = ArrayDesign(X, design.y[:, target].copy(), design.weight)
        weight = _weight_of(Block(X, design.y, design.weight, 0))
    else:
        size = design.n_columns if columns is None else len(columns)
        part = MappedDesign(design, partial(_narrowed, columns=which, target=target), size)
        part.n_targets = 1
        weight = design.reduce(_weight_of)
    fit = solve_squares(part, Squares(alpha * weight, centred))
    coef = np.zeros(design.n_columns)
    coef[which] = fit.coef[0]
    certificate = replace(fit.certificate, objective=fit.certificate.objective / (2 * weight))
    return Solution(coef, float(fit.intercept[0]), certificate)


def refitted(design: Design, target: int, centred: bool, penalised: Solution) -> Solution:
    """Least squares on the columns that a solution chose, certified no better than that choice."""
    (columns,) = penalised.coef.nonzero()
    if len(columns) == 0:
        return penalised
    coef, intercept, own = _solve_smooth(design, target, 0.0, centred, columns)
    first = penalised.certificate
    gap, converged = max(first.gap or 0.0, own.gap or 0.0), first.converged and own.converged
    return Solution(
        coef, intercept, replace(first, objective=own.objective, gap=gap, converged=converged)
    )


def solve_single(
    design: Design, centred: bool, settings: Settings, alpha: float,
    starts: Sequence[Array | None], advance: Advance,
) -> list[Solution]:  # fmt: skip
    """The solution for each target, from its entry in `starts`."""
    targets = range(design.n_targets)
    if _is_smooth(settings.penalty, alpha):
        return [
            _solve_smooth(design, t, 0.0 if settings.relax else alpha, centred) for t in targets
        ]
    refits = settings.relax and is_unbounded(settings.penalty)
    own = settings._replace(relax=False) if refits else settings

    def solve(t: int) -> Solution:
        path = solve_path(problems[t], own, np.array([alpha]), starts[t], Rows(design, t), advance)
        return refitted(design, t, centred, path.solution_at(0)) if refits else path.solution_at(0)

    # Holding BLAS serial once is cheaper than each step doing so for itself.
    with blas_for(min(design.n_columns, 1000)):
        problems = problems_at(design, centred, settings.penalty, alpha)
        return map_tasks(solve, targets)
