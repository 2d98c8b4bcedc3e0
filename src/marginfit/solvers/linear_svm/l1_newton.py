"""The squared hinge with the penalty ‖w‖₁, by proximal Newton steps.

On the rows that fall short of the margin, the objective is a weighted lasso. Each step solves
that lasso and searches the line towards its solution. For wide data C rises in stages, which
keeps the lassos' supports small. The method stops when the gap is within `tol`.
"""

from functools import partial

import numpy as np

from marginfit.core.certificate import Certificate
from marginfit.core.design import ArrayDesign, BatchDesign, Block, Design, MappedDesign
from marginfit.core.progress import Advance, silent
from marginfit.core.threads import checkpoint
from marginfit.core.types import Array
from marginfit.solvers.lasso.active_set import Stopping
from marginfit.solvers.lasso.path import Settings
from marginfit.solvers.lasso.penalty import Penalty
from marginfit.solvers.lasso.single import solve_single
from marginfit.solvers.linear_svm.l1_gap import Shortfalls, certify
from marginfit.solvers.linear_svm.survey import row_weights
from marginfit.solvers.margin_problem import (
    ROUNDING_FLOOR,
    SMALLEST_TOL,
    MarginProblem,
    MarginSolution,
)

_STEPS = 2.0 ** -np.append(np.arange(0, 4, 0.25), np.arange(4, 32))
_GROWTH, _STAGE_GAIN, _PATIENCE = 4.0, 0.02, 4
_MOST_LASSO_ROUNDS, _MOST_MOMENT_COLUMNS = 1000, 500


def _shortfall(block: Block, positive: int, model: Array) -> tuple[Array, Array]:
    """Each row's sign, and 1 − y·f."""
    sign = (block.y[:, 0] == positive) * 2.0 - 1.0
    return sign, 1 - sign * (block.X @ model[:-1] + model[-1])


def _sum_shortfalls(block: Block, positive: int, model: Array) -> Shortfalls:
    (sign, u), weight = _shortfall(block, positive, model), row_weights(block)
    sides = np.array([sign > 0, sign < 0]) * (weight * np.maximum(u, 0.0))
    return Shortfalls(float(weight @ (u >= 0)), sides @ block.X, sides.sum(axis=1), sides @ u)


def _losses_along(block: Block, positive: int, model: Array, direction: Array) -> Array:
    """Σ s·u² at each of the steps."""
    (sign, u), weight = _shortfall(block, positive, model), row_weights(block)
    fall = sign * (block.X @ direction[:-1] + direction[-1])
    starts, ends = u > 0, u > fall
    steady, crossing = weight * (starts & ends), np.flatnonzero(starts != ends)
    losses = steady @ u**2 - 2 * (steady @ (u * fall)) * _STEPS + steady @ fall**2 * _STEPS**2
    for rows in np.array_split(crossing, len(crossing) // 4096 + 1):
        losses += np.maximum(u[rows] - np.outer(_STEPS, fall[rows]), 0.0) ** 2 @ weight[rows]
    return losses


def _as_regression(positive: int, model: Array, block: Block) -> Block:
    sign, u = _shortfall(block, positive, model)
    return block._replace(y=sign[:, None], weight=row_weights(block) * (u >= 0))


def _block_duals(block: Block, positive: int, model: Array, factors: Array) -> list[Array]:
    sign, u = _shortfall(block, positive, model)
    return [sign * np.where(sign > 0, *factors) * row_weights(block) * np.maximum(u, 0.0)]


def _lasso_rows(design: Design, positive: int, model: Array) -> Design:
    """The regression of the signs on the rows that fall short."""
    if not isinstance(design, ArrayDesign):
        return MappedDesign(design, partial(_as_regression, positive, model), design.n_columns)
    block = _as_regression(positive, model, Block(design.X, design.y, design.weight, 0))
    whole, short = ArrayDesign(block.X, block.y, block.weight), np.flatnonzero(row_weights(block))
    if not design.is_sparse:
        return whole.take(short) if 5 * len(short) < design.n_rows else whole
    taken = whole.take(short)
    if design.n_columns > _MOST_MOMENT_COLUMNS:
        return taken
    # As a stream they are summed into moments, which is quicker than storing them by column.
    return BatchDesign(lambda: [taken], taken.n_rows, taken.n_columns)


def solve_l1_by_newton(
    design: Design,
    problem: MarginProblem,
    tol: float,
    max_iter: int | None,
    start: MarginSolution | None,
    with_dual: bool,
    advance: Advance,
) -> MarginSolution:
    """Solve a problem with `l1`, on a design known to be finite."""
    positive, C, centred = problem.positive or 0, problem.C, problem.fit_intercept
    model = np.zeros(design.n_columns + 1)
    if start is not None:
        model[:-1], model[-1] = start.coef, start.intercept * centred
    settings = Settings(Penalty(1.0), Stopping(1e-2 * max(tol, SMALLEST_TOL), _MOST_LASSO_ROUNDS))
    steps, idle, lowest, stage = 0, 0, np.inf, C
    while True:
        checkpoint()
        sums = design.reduce(_sum_shortfalls, positive, model)
        penalty, loss = float(np.abs(model[:-1]).sum()), float(sums.squares.sum())
        objective, gap, factors, excess = certify(sums, model[:-1], problem)
        advance(0, gap)
        idle = idle + 1 if stage == C and objective > lowest * (1 - 1e-14) else 0
        lowest = min(lowest, objective) if stage == C else np.inf
        if gap <= tol or idle >= _PATIENCE or steps == max_iter:
            break
        if steps == 0 and start is None and 20 * design.n_columns > design.n_rows:
            stage = min(C, _GROWTH * C / excess)

        direction = -model
        if sums.weight:
            rows, alpha = _lasso_rows(design, positive, model), 0.5 / (stage * sums.weight)
            (lasso,) = solve_single(rows, centred, settings, alpha, [model[:-1].copy()], silent)
            direction += np.append(lasso.coef, lasso.intercept)
        used = np.flatnonzero((model[:-1] != 0) | (direction[:-1] != 0))
        values = np.abs(model[used] + np.outer(_STEPS, direction[used])).sum(axis=1)
        values += stage * design.reduce(_losses_along, positive, model, direction)
        best = np.argmax(values <= values.min() * (1 + 1e-12))
        model, steps = model + _STEPS[best] * direction, steps + 1
        if values[best] > (1 - _STAGE_GAIN) * (penalty + stage * loss):
            stage = min(C, _GROWTH * stage)

    converged = gap <= max(tol, ROUNDING_FLOOR if idle >= _PATIENCE else 0.0)
    certificate = Certificate(objective, gap, converged, steps, "proximal Newton")
    duals = np.concatenate(
        design.reduce(_block_duals, positive, model, factors) if with_dual else [np.empty(0)]
    )
    support = np.flatnonzero(duals)
    return MarginSolution(model[:-1], float(model[-1]), certificate, support, duals[support])
