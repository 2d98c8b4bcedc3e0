"""Learning from one batch of rows at a time, with nothing known of those to come."""

import math
from dataclasses import dataclass

import numpy as np

from marginfit.core.certificate import Certificate, Solution
from marginfit.core.design import ArrayDesign
from marginfit.core.errors import InputError
from marginfit.core.jit import jit_bare
from marginfit.core.types import Array
from marginfit.solvers.descent import steps
from marginfit.solvers.descent.basis import (
    ColumnSums,
    largest_curvature,
    sample_rows,
    standard_basis,
    start_point,
)
from marginfit.solvers.descent.feed import Feed
from marginfit.solvers.descent.monitor import has_blown_up
from marginfit.solvers.descent.problem import (
    OVERFLOW,
    DescentHistory,
    Plan,
    Problem,
    block_losses,
    block_weight,
    divergence,
    frozen,
    mean_losses,
)
from marginfit.solvers.descent.rows import in_row_order, stored_as, whole_block
from marginfit.solvers.descent.stochastic import natural_step
from marginfit.solvers.descent.walk import Walk

# The automatic schedule renews its basis and step each time the rows grow by this factor.
_GROWTH = 1.15
# Its step is the one for this many times the rows so far.
_HORIZON = 4
# A few rows are a noisy judge, so they must be far worse than the zero model to show divergence.
_WORSE = 1e3


@dataclass(eq=False)
class DescentState:
    """What the next batch needs to know of the earlier ones."""

    seed: int
    steps_taken: int = 0
    rows: int = 0  # Those of positive weight.
    weight: float = 0.0
    zero_loss: float = 0.0  # The zero model's worst mean loss: the scale of divergence.
    sums: ColumnSums | None = None
    # A walk holds while its settings do, and the models it gave have not been edited.
    walk: Walk | None = None
    settings: tuple[float, ...] = ()
    fingerprint: int = 0
    tuned_at: tuple[int, int] = (0, 0)  # The rows and batch size of the walk's step.

    @property
    def is_writable(self) -> bool:
        """False where the state comes from a memory-mapped file."""
        can_walk = self.walk is None or self.walk.cells.flags.writeable
        return can_walk and (self.sums is None or self.sums.table.flags.writeable)

    def keep(self, walk: Walk | None, problem: Problem, plan: Plan, *models: Array) -> None:
        """Remember a walk that has led to `models`."""
        self.walk, self.settings = walk, _settings(problem, plan)
        self.fingerprint = 0 if walk is None else _fingerprint(*models)

    def take_walk(self, problem: Problem, plan: Plan, *models: Array) -> Walk | None:
        """Hand over the walk, if it still holds. A failure then leaves none behind."""
        walk, self.walk = self.walk, None
        if walk is None or self.settings != _settings(problem, plan):
            return None
        return walk if self.fingerprint == _fingerprint(*models) else None


def _fingerprint(coef: Array, intercept: Array) -> int:
    """A checksum, which for wide models costs far less than keeping and comparing a copy."""
    return int(_mix(frozen(coef).view(np.uint32)) - 3 * _mix(frozen(intercept).view(np.uint32)))


@jit_bare
def _mix(words: Array) -> np.uint64:
    total = np.uint64(0)
    for i in range(len(words)):
        total += np.uint64(words[i]) * np.uint64(np.uint32(2 * i + 0x9E3779B1))
    return total


def _settings(problem: Problem, plan: Plan) -> tuple[float, ...]:
    return (*problem.loss, *problem[1:], plan.is_auto, plan.average_from)


@np.errstate(all="ignore")
def learn(
    batch: ArrayDesign,
    problem: Problem,
    plan: Plan,
    state: DescentState,
    start: tuple[Array, Array] | None,
) -> tuple[Solution, DescentHistory]:
    """One pass over the batch, from the models `start`. Updates `state`, unless the data is bad.

    The automatic schedule standardises by the rows met so far, lets its step fall as 1/√t, and
    reports an average of the iterates that weighs step t by t².
    """
    batch = _like_earlier(batch, state.sums)
    block = whole_block(batch)
    stored = block.X.data if batch.is_sparse else block.X
    if not math.isfinite(np.vdot(stored, stored) + np.vdot(block.y, block.y)):
        batch.require_finite()
        if stored.dtype == np.float64:
            raise InputError(OVERFLOW)
    rows = batch.n_rows if batch.weight is None else int(np.count_nonzero(batch.weight))
    if plan.batch_size is None or plan.batch_size > rows:
        plan = plan._replace(batch_size=rows)
    walk = None if start is None else state.take_walk(problem, plan, *start)
    state.rows += rows
    state.weight += (weight := block_weight(block))
    if plan.is_auto:
        walk = _tuned(walk, batch, problem, plan, state, start)
    elif walk is None:
        start = start or start_point(problem, plan, batch.n_columns, None, state.seed)
        walk = Walk.start(*start, None, plan.average_from)
    walk.steps_taken = state.steps_taken
    path = [walk.models(averaged=False)] if plan.record_path else []
    record = (lambda: path.append(walk.models(averaged=False))) if path else None
    models = np.arange(problem.n_models)
    feed, weight_unit = Feed(batch, walk.basis), state.rows / state.weight
    last = walk.sweep(feed, problem, plan, models, weight_unit, state.seed, 1, record)

    coef, intercept = walk.models()
    losses = mean_losses(batch, problem.loss, coef, intercept, problem.positives).tolist()
    objective = sum(losses) + sum(problem.penalty(coef).tolist())
    history = DescentHistory(
        np.array([objective]),
        np.array([last * max(walk.scalars[:, steps.STEP].tolist())]),
        None,
        *map(np.array, zip(*path, strict=True)),
    )
    limit = np.inf
    if not plan.is_auto:
        scores = np.zeros((batch.n_rows, problem.n_models))
        zero = sum(block_losses(block, problem.loss, scores, problem.positives).tolist())
        state.zero_loss = max(state.zero_loss, zero / weight)
        limit = _WORSE * state.zero_loss
    if not math.isfinite(objective) or has_blown_up(problem, max(losses), limit):
        raise divergence(batch, problem, plan, history)
    state.steps_taken = walk.steps_taken
    state.keep(walk, problem, plan, coef, intercept)
    return Solution(
        coef, intercept, Certificate(objective, None, False, 1, "online descent")
    ), history


def _like_earlier(batch: ArrayDesign, sums: ColumnSums | None) -> ArrayDesign:
    """The batch in row order, and dense or sparse as the basis expects."""
    if sums is not None and sums.is_sparse != batch.is_sparse:
        batch = stored_as(batch, sums.is_sparse)
    return in_row_order(batch)


def _tuned(
    walk: Walk | None,
    batch: ArrayDesign,
    problem: Problem,
    plan: Plan,
    state: DescentState,
    start: tuple[Array, Array] | None,
) -> Walk:
    """The automatic schedule's walk, in a basis and at a step that suit the rows so far."""
    block, size = whole_block(batch), plan.batch_size or 1
    state.sums = state.sums or ColumnSums.empty(block)
    state.sums.add(block)
    if walk is not None and state.rows < _GROWTH * state.tuned_at[0] and size == state.tuned_at[1]:
        return walk
    basis = standard_basis(state.sums, problem, batch.is_sparse)
    start = start or start_point(problem, plan, batch.n_columns, basis, state.seed)
    if walk is None:
        walk = Walk.start(*start, basis, steps.RAMP)
    else:
        walk.place(*walk.models(averaged=False), basis)
    largest = 1.0 if size == 1 else largest_curvature(sample_rows(batch, basis), basis)
    total_steps = state.steps_taken + batch.n_rows / size
    step = natural_step(basis, largest, size, _HORIZON * state.rows)
    walk.set_steps(np.full(problem.n_models, step), problem, size, total_steps)
    walk.resume_average(*start, state.steps_taken**3 / 3)
    state.tuned_at = state.rows, size
    return walk
