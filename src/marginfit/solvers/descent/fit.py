"""Gradient descent on a whole design.

Minimises Σ s·loss / Σ s + l1·‖w‖₁ + ½·l2·‖w‖². A model stops when its objective, or its loss on
held-out rows, has not fallen by `tol` in `patience` epochs. Under the automatic schedule, and on
held-out rows, `tol` is relative. Wide data may take the steps, and the rule, of `dual`.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from marginfit.core.certificate import Certificate, Solution
from marginfit.core.design import ArrayDesign, Block, Design
from marginfit.core.errors import InputError
from marginfit.core.progress import Advance, silent
from marginfit.core.threads import serial_blas
from marginfit.core.types import Array
from marginfit.solvers.descent import basis as bases
from marginfit.solvers.descent import full_batch, steps
from marginfit.solvers.descent.dual import dual_steps, suits_dual_steps
from marginfit.solvers.descent.monitor import Monitor
from marginfit.solvers.descent.online import DescentState
from marginfit.solvers.descent.problem import (
    DescentHistory,
    Plan,
    Problem,
    block_losses,
    block_weight,
    mean_losses,
)
from marginfit.solvers.descent.rows import hold_out, weighty_batches, whole_block
from marginfit.solvers.descent.stochastic import Epochs, natural_step, passes_per_epoch
from marginfit.solvers.descent.walk import Walk

_MOST_EPOCHS = 1000
# Without a stopping rule, the automatic schedule still needs to know what progress is.
_DEFAULT_TOL = 1e-3
# A full-batch epoch is a single step, so it is asked for less, and more are allowed.
_FULL_BATCH_TOL, _FULL_BATCH_EPOCHS = 0.01, 10_000
# Whiten unless an epoch shrinks the error along the flattest direction by e to this power.
_FEWEST_E_FOLDS = 10.0


@np.errstate(all="ignore")
@serial_blas()  # The products between steps are too small to share out.
def descend(
    design: Design,
    problem: Problem,
    plan: Plan,
    seed: int,
    start: tuple[Array, Array] | None = None,
    validation_fraction: float | None = None,
    advance: Advance = silent,
) -> tuple[Solution, DescentHistory, DescentState]:
    """Fit all models of the problem; the state lets `online.learn` go on from there."""
    first = next(weighty_batches(design), None)
    if first is None:
        raise InputError("There are no rows with positive weight.")
    design, held_out = first if isinstance(design, ArrayDesign) else design, None
    if validation_fraction is not None:
        design, held_out = hold_out(design, validation_fraction, seed, problem.first_positive >= 0)
        first = next(weighty_batches(design))

    state, basis, largest = DescentState(seed), None, 1.0
    if plan.is_auto:
        state.sums = sums = bases.column_sums(design, whole_block(first))
        state.rows, state.weight = sums.rows, sums.weight
    else:
        state.rows, state.weight, zero = design.reduce(_zero_model, problem)
        state.zero_loss = float(zero.sum()) / state.weight
    is_wide = design is first and held_out is None and suits_dual_steps(first, problem, plan)
    if is_wide and start is None and (found := dual_steps(first, problem, plan)):
        solution, history, n_passes = found
        state.steps_taken = n_passes * state.rows
        return solution, history, state
    is_full = plan.batch_size is None or (plan.batch_size >= state.rows and not plan.replace)
    is_full &= plan.schedule not in ("pa1", "pa2")
    if plan.is_auto:
        basis, largest = _choose_basis(design, first, sums, problem, plan, is_full)
    start = start or bases.start_point(problem, plan, design.n_columns, basis, seed)
    reference = np.zeros(problem.n_models) if plan.is_auto else zero / state.weight
    if plan.is_auto or start[0].any() or start[1].any():
        losses = mean_losses(design, problem.loss, *start, problem.positives, is_start=True)
        reference = np.maximum(reference, losses + problem.penalty(start[0]))

    tol, most_epochs = _DEFAULT_TOL if plan.tol is None else plan.tol, _MOST_EPOCHS
    if plan.is_auto and is_full:
        tol, most_epochs = tol * _FULL_BATCH_TOL, _FULL_BATCH_EPOCHS
    monitor = Monitor((design, held_out), problem, plan, start, reference, tol)
    average_from = steps.RAMP if plan.is_auto else plan.average_from
    by_column = first.is_sparse and basis is not None and basis.rotation is None
    walk = Walk.start(*start, basis, average_from, by_column)
    epochs: Iterator[None]
    if not is_full:
        passes = Epochs(walk, monitor, state.rows, state.weight, seed)
        epochs = passes.plain() if basis is None else passes.automatic(basis, largest)
    elif basis is None:
        epochs = full_batch.plain_epochs(walk, monitor)
    else:
        epochs = full_batch.accelerated_epochs(basis, monitor, largest)
    for _ in islice(epochs, plan.max_iter or most_epochs):
        advance()
        if not len(monitor.active):
            break

    coef, intercept, objective = monitor.coef, monitor.intercept, monitor.objective
    if not plan.is_auto:
        objective = mean_losses(design, problem.loss, coef, intercept, problem.positives)
        monitor.require_bounded(objective)
        objective += problem.penalty(coef)
    history = monitor.history()
    state.steps_taken = max(walk.steps_taken, len(history.loss))
    state.keep(None if plan.is_auto or held_out else walk, problem, plan, coef, intercept)
    kind = "full-batch" if is_full else "stochastic" if plan.batch_size == 1 else "mini-batch"
    certificate = Certificate(
        float(objective.sum()), None, not len(monitor.active), len(history.loss), f"{kind} descent"
    )
    return Solution(coef, intercept, certificate), history, state


def _zero_model(block: Block, problem: Problem) -> tuple[int, float, Array]:
    """The rows of positive weight, their weight, and the losses of scoring them all zero."""
    scores = np.zeros((len(block.y), problem.n_models))
    rows = len(block.y) if block.weight is None else int(np.count_nonzero(block.weight))
    return rows, block_weight(block), block_losses(block, problem.loss, scores, problem.positives)


def _choose_basis(
    design: Design,
    first: ArrayDesign,
    sums: bases.ColumnSums,
    problem: Problem,
    plan: Plan,
    is_full: bool,
) -> tuple[bases.Basis, float]:
    """The basis, whitened if an epoch could not cross the flattest direction, and its curvature."""
    basis = bases.standard_basis(sums, problem, sums.is_sparse and not is_full)
    size = plan.batch_size or sums.rows
    may_whiten = bases.may_whiten(sums, problem)
    if size == 1 and not may_whiten:
        return basis, 1.0
    if may_whiten and is_full:
        return bases.whitened_basis(design, sums, problem), 1.0
    sample = bases.sample_rows(first, basis)
    largest = 1.0 if size == 1 else bases.largest_curvature(sample, basis)
    if may_whiten:
        epoch_steps = passes_per_epoch(basis, sums.rows, size) * sums.rows / size
        travel = epoch_steps * natural_step(basis, largest, size, epoch_steps * size)
        if travel * bases.smallest_curvature(sample, basis, problem) < _FEWEST_E_FOLDS:
            return bases.whitened_basis(design, sums, problem), 1.0
    return basis, largest
