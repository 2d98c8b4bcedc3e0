"""Epochs of one proximal gradient step each, on all rows.

A named schedule takes w ← shrink(w − η·gradient, η·l1). The automatic one works in a
preconditioned basis, finds its step by backtracking, and adds Nesterov's momentum. It rounds the
corner of a loss that has one, less and less as the steps settle.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from marginfit.core.design import Block
from marginfit.core.losses import Loss
from marginfit.core.products import linear_predictions
from marginfit.core.types import Array
from marginfit.solvers.descent import steps
from marginfit.solvers.descent.basis import Basis
from marginfit.solvers.descent.monitor import Monitor
from marginfit.solvers.descent.problem import block_losses, block_weight
from marginfit.solvers.descent.walk import Walk

_PIECE_VALUES = 2**18
# A step that gains less than this share of the rounding's bias has settled.
_SETTLED = 1e-3


class _Sums(NamedTuple):
    """Over all rows: of the rounded loss at the result and at the point ahead, and so on."""

    loss: Array
    rounded: Array
    rounded_ahead: Array
    gradient: Array  # At the point ahead, with the intercept's last.
    weight: float


@np.errstate(all="ignore")
def _block_sums(block: Block, loss: Loss, rounded: Loss, models: Array, positives: Array) -> _Sums:
    """`models` has the results and, unless they are the same, then the points ahead."""
    count = len(positives)
    gradient, totals = np.zeros((count, models.shape[1])), np.zeros((3, count))
    is_dense = not sparse.issparse(block.X)
    # A piece is still in the cache for its second product.
    for piece in block.pieces(
        max(64, _PIECE_VALUES // models.shape[1]) if is_dense else len(block.y)
    ):
        scores = linear_predictions(piece.X, models[:, :-1], models[:, -1])
        slopes = np.empty((len(scores), count))
        totals[2] += block_losses(piece, rounded, scores[:, -count:], positives, slopes)
        if len(models) > count:
            totals[0] += block_losses(piece, loss, scores[:, :count], positives)
            totals[1] += block_losses(piece, rounded, scores[:, :count], positives)
        gradient[:, :-1] += slopes.T @ piece.X
        gradient[:, -1] += slopes.sum(axis=0)
    return _Sums(totals[0], totals[1], totals[2], gradient, block_weight(block))


def _means(monitor: Monitor, rounded: Loss, *models: Array) -> _Sums:
    problem = monitor.problem
    sums = monitor.design.reduce(
        _block_sums, problem.loss, rounded, np.vstack(models), problem.positives
    )
    return _Sums._make(total / sums.weight for total in sums)


def _shrink(values: Array, limits: Any) -> Array:
    return values - values.clip(-limits, limits)


def plain_epochs(walk: Walk, monitor: Monitor) -> Iterator[None]:
    """Follow a named schedule, one epoch for each item drawn."""
    problem, plan = monitor.problem, monitor.plan
    coef, intercept = walk.vectors[:, steps.SUM], walk.scalars[:, steps.INTERCEPT]
    factors = np.ones(problem.n_models)
    means = _means(monitor, problem.loss, np.c_[coef, intercept])
    while True:
        called = plan.called_sizes(walk.steps_taken, 1)
        planned = called if len(called) else steps.scheduled(plan.formula, walk.steps_taken + 1.0)
        sizes = planned * factors * monitor.is_active
        moved = coef - sizes[:, None] * (means.gradient[:, :-1] + problem.l2 * coef)
        walk.jump(
            _shrink(moved, sizes[:, None] * problem.l1),
            intercept - sizes * means.gradient[:, -1] * problem.fit_intercept,
        )
        monitor.record(coef, intercept)
        means = _means(monitor, problem.loss, np.c_[coef, intercept])
        monitor.end_epoch(*walk.models(), means.rounded_ahead + problem.penalty(coef), sizes)
        monitor.stop_stalled(sizes, factors)
        yield


def accelerated_epochs(basis: Basis, monitor: Monitor, largest: float) -> Iterator[None]:
    """Follow the automatic schedule, one epoch for each item drawn."""
    problem, loss = monitor.problem, monitor.problem.loss
    unit = 1 / np.sqrt(basis.curvature)
    ridge, lasso = np.append(basis.ridge, 0.0), np.append(problem.l1 * basis.scale, 0.0)

    def in_user_units(points: Array) -> Array:
        coef = basis.coef(points[:, :-1])
        return np.column_stack((coef, unit * points[:, -1] - coef @ basis.centre))

    def in_basis(gradient: Array) -> Array:
        slopes = basis.gradient(gradient[:, :-1] - gradient[:, -1:] * basis.centre)
        return np.column_stack((slopes, unit * gradient[:, -1] * problem.fit_intercept))

    centred = monitor.intercept + monitor.coef @ basis.centre
    point = ahead = np.column_stack((basis.coordinates(monitor.coef), centred / unit))
    sizes, run = np.full(len(point), 1 / largest), np.zeros(len(point))
    rounded = loss._replace(softness=1 / basis.curvature)
    means = _means(monitor, rounded, in_user_units(ahead))
    height, gradient = means.rounded_ahead, in_basis(means.gradient)
    previous = np.full(len(point), np.inf)
    while True:
        step = sizes[:, None]
        trial = _shrink(ahead - step * gradient, step * lasso) / (1 + step * ridge)
        move = trial - ahead
        # Momentum restarts when it points uphill.
        run = np.where(np.vecdot(move, trial - point) < 0, 0, run)
        next_ahead = trial + (run / (run + 3))[:, None] * (trial - point)
        model = in_user_units(trial)
        means = _means(monitor, rounded, model, in_user_units(next_ahead))
        bound = height + np.vecdot(gradient + move / (2 * step), move)
        passed = means.rounded <= bound + 1e-12 * height
        point = np.where(passed[:, None], trial, point)
        ahead = np.where(passed[:, None], next_ahead, ahead)
        height = np.where(passed, means.rounded_ahead, height)
        gradient = np.where(passed[:, None], in_basis(means.gradient), gradient)
        run += passed

        coef, intercept = model[:, :-1], model[:, -1]
        penalty = problem.penalty(coef)
        monitor.record(coef, intercept)
        monitor.end_epoch(coef, intercept, means.loss + penalty, sizes)
        sizes *= np.where(passed, 1.25, 0.5) ** monitor.is_active
        gain, bias = previous - (means.rounded + penalty), means.loss - means.rounded
        previous = means.rounded + penalty
        is_biased = bias > 10 * monitor.tol * (means.loss + penalty)
        # The objective need not fall while the steps solve a problem that is still too round.
        was_too_long = ~passed & (np.vecdot(move, move) > monitor.tol * height * sizes)
        for k in np.flatnonzero(is_biased | was_too_long):
            monitor.training[k].stale = 0
        monitor.stop_stalled(sizes)
        is_settled = passed & (np.abs(gain) < _SETTLED * bias)
        if (waiting := is_biased & monitor.is_active).any() and is_settled[waiting].all():
            rounded = loss._replace(softness=max(loss.softness, rounded.softness / 4))
            means = _means(monitor, rounded, in_user_units(ahead))
            height, gradient = means.rounded_ahead, in_basis(means.gradient)
            sizes /= 2
        yield
