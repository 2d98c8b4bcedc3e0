"""Epochs of stochastic or mini-batch steps.

The automatic schedule takes implicit steps in a preconditioned basis, which no outlier can throw
off. An epoch's result is the average of its iterates. The step halves after each epoch whose
result has not improved on the best by `tol`, and doubles while noise is small beside progress.
"""

from collections.abc import Iterator

import numpy as np

from marginfit.core.design import ArrayDesign
from marginfit.core.types import Array
from marginfit.solvers.descent import steps
from marginfit.solvers.descent.basis import Basis
from marginfit.solvers.descent.monitor import Monitor
from marginfit.solvers.descent.rows import weighty_batches
from marginfit.solvers.descent.walk import Walk

T = dict(g=1.0, grow=0.0, t0=1e4, down=0.5, cut=0, up=2.0, mem=2.0, fewest=512)
_FEWEST_STEPS = 512
_MOST_REPEATED_ROWS = 2**16
_MEMORY_EPOCHS = 2.0


def passes_per_epoch(n_rows: int, batch_size: int) -> int:
    """The automatic schedule repeats small data, so that an epoch is long enough to judge."""
    return max(1, min(-(-T["fewest"] * batch_size // n_rows), _MOST_REPEATED_ROWS // n_rows))


def natural_step(basis: Basis, largest: float, batch_size: int) -> float:
    """The reciprocal of a batch's curvature: the trace for one row, `largest` for all."""
    return 1 / (largest + (basis.trace - largest) / batch_size)


def stochastic_epochs(
    walk: Walk, monitor: Monitor, n_rows: int, weight: float, seed: int, largest: float
) -> Iterator[None]:
    """Take one epoch for each item drawn."""
    problem, plan, design = monitor.problem, monitor.plan, monitor.design
    size = plan.batch_size or n_rows
    passes = passes_per_epoch(n_rows, size) if plan.is_auto and plan.tol is not None else 1
    outer, inner = (1, passes) if isinstance(design, ArrayDesign) else (passes, 1)
    epoch_steps = passes * n_rows / size
    factors = np.ones(problem.n_models)
    if walk.basis is not None:
        factors *= (
            T["g"] * natural_step(walk.basis, largest, size) / np.sqrt(1 + epoch_steps / T["t0"])
        )
    record = (lambda: monitor.record(*walk.models(averaged=False))) if plan.record_path else None
    previous = monitor.reference
    may_grow = np.ones(problem.n_models, bool)

    while True:
        if plan.is_auto:
            walk.set_steps(factors, problem, size, T["mem"] * epoch_steps)
        walk.scalars[:, steps.STEP], walk.scalars[:, steps.LOSS] = factors, 0.0
        models = np.flatnonzero(monitor.active)
        for _ in range(outer):
            for batch in weighty_batches(design):
                last = walk.sweep(
                    batch, problem, plan, models, n_rows / weight, seed, inner, record
                )
        coef, intercept = walk.models()
        running = walk.scalars[:, steps.LOSS] / (passes * n_rows)
        if plan.is_auto:
            objective = monitor.objectives(coef, intercept)
            walk.average_from = 0.0
        else:
            objective = running + problem.penalty(walk.models(averaged=False)[0])
        stalled = monitor.end_epoch(coef, intercept, objective, last * factors)
        factors *= monitor.stop_stalled(last * factors)
        if plan.is_auto:
            noise = running + problem.penalty(coef) - objective
            may_grow &= ~stalled
            factors *= np.where(
                stalled,
                T["down"],
                np.where(
                    may_grow & (noise < T["grow"] * (previous - objective)) & (T["grow"] > 0),
                    T["up"],
                    1.0,
                ),
            )
            previous = objective
        yield
