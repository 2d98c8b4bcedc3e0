"""Epochs of stochastic or mini-batch steps.

The automatic schedule takes implicit steps in a preconditioned basis, which no outlier can throw
off, and an epoch's result is the average of its iterates. The step grows while noise is small
beside progress. From the first epoch without progress on, it shrinks after each such epoch.
"""

from collections.abc import Iterator
from itertools import count

import numpy as np

from marginfit.core.design import ArrayDesign
from marginfit.core.types import Array
from marginfit.solvers.descent import steps
from marginfit.solvers.descent.basis import Basis
from marginfit.solvers.descent.feed import Feed
from marginfit.solvers.descent.monitor import Monitor
from marginfit.solvers.descent.rows import weighty_batches
from marginfit.solvers.descent.walk import Walk

_BOLDNESS = 40.0
_GROW, _SHRINK = 3.0, 0.4
_SLOWEST_DECAY = 0.75
_NOISE_PER_PROGRESS = 10.0
# An epoch this much worse than the start is taken again, from the best model so far.
_LOST = 10.0
_FEWEST_STEPS = 1024
_MOST_REPEATED_VALUES = 2**21
_ADVANCES_PER_DOUBLING = 4
_MEMORY_EPOCHS = 2.0


def passes_per_epoch(basis: Basis, n_rows: int, batch_size: int, doublings: int = 0) -> int:
    """The automatic schedule repeats small data, so that an epoch is long enough to judge.

    A fit that still advances after many epochs is a hard one, and its epochs grow longer.
    """
    passes = -(-_FEWEST_STEPS * batch_size // n_rows) << doublings
    values = n_rows * (32 + int(basis.presence.sum()))  # A row has a fixed cost too.
    return max(1, min(passes, _MOST_REPEATED_VALUES // values))


def natural_step(basis: Basis, largest: float, batch_size: int, n_rows: float) -> float:
    """The step that balances noise against progress, when `n_rows` are to be met.

    Implicit steps keep one row from overshooting, but not the rows of a batch together: those
    are held back by `largest`, the Hessian's largest eigenvalue.
    """
    noise = np.sqrt(n_rows * basis.trace / _BOLDNESS) / batch_size
    return float(1 / (largest * (1 - 1 / batch_size) + noise))


class Epochs:
    """Passes over the training rows, of which `n_rows` have a positive weight, `weight` in all."""

    def __init__(self, walk: Walk, monitor: Monitor, n_rows: int, weight: float, seed: int) -> None:
        self.walk, self.monitor, self.seed = walk, monitor, seed
        self.n_rows, self.weight_unit = n_rows, n_rows / weight
        # Rows in memory keep their feed, and so what it has laid out.
        self.kept = list(self._feeds()) if isinstance(monitor.design, ArrayDesign) else []

    def _feeds(self) -> Iterator[Feed]:
        return (Feed(batch, self.walk.basis) for batch in weighty_batches(self.monitor.design))

    def _take(self, passes: int) -> tuple[Array, float]:
        """One epoch. Returns the mean loss of the rows as they were met, and the last step size."""
        walk, monitor = self.walk, self.monitor
        problem, plan = monitor.problem, monitor.plan
        models = monitor.active
        outer, inner = (1, passes) if self.kept else (passes, 1)
        record = (lambda: monitor.record(*walk.models(False))) if plan.record_path else None
        walk.scalars[:, steps.LOSS] = 0.0
        for _ in range(outer):
            for feed in self.kept or self._feeds():
                last = walk.sweep(
                    feed, problem, plan, models, self.weight_unit, self.seed, inner, record
                )
        return walk.scalars[:, steps.LOSS] / (passes * self.n_rows), last

    def plain(self) -> Iterator[None]:
        """Follow a named schedule, one epoch for each item drawn."""
        walk, monitor = self.walk, self.monitor
        factors = walk.scalars[:, steps.STEP]
        while True:
            running, last = self._take(1)
            objective = running + monitor.problem.penalty(walk.models(averaged=False)[0])
            monitor.end_epoch(*walk.models(), objective, last * factors)
            monitor.stop_stalled(last * factors, factors)
            yield

    def automatic(self, basis: Basis, largest: float) -> Iterator[None]:
        """Follow the automatic schedule, one epoch for each item drawn."""
        walk, monitor, n_rows = self.walk, self.monitor, self.n_rows
        problem, size = monitor.problem, monitor.plan.batch_size or n_rows
        longest = 1 / (largest * (1 - 1 / size)) if size > 1 else np.inf
        previous, may_grow = monitor.reference, [True] * problem.n_models
        is_judged = monitor.plan.tol is not None
        passes, advances = passes_per_epoch(basis, n_rows, size) if is_judged else 1, 0
        first = natural_step(basis, largest, size, passes * n_rows)
        if not is_judged:
            # Where the penalty rules, a step that forgets within an epoch is all noise.
            first /= max(1.0, first * n_rows / size * float(np.median(basis.ridge)))
        sizes = np.full(len(previous), first)
        for epoch in count():
            # Epochs that never stop or lengthen need steps that can still add up to a distance.
            shortest = 0.0 if is_judged else first / (1 + epoch) ** _SLOWEST_DECAY
            walk.set_steps(sizes, problem, size, _MEMORY_EPOCHS * passes * n_rows / size)
            running, _ = self._take(passes)
            walk.average_from = 0.0  # Only the first epoch has a start to forget.
            coef, intercept = walk.models()
            losses = monitor.losses(monitor.design, coef, intercept)
            objective = losses + problem.penalty(coef)
            monitor.end_epoch(coef, intercept, objective, sizes)
            for k in monitor.active.tolist():
                noise, progress = running[k] - losses[k], previous[k] - objective[k]
                own = monitor.training[k]
                if (
                    own.stale >= monitor.plan.patience
                    and is_judged
                    and progress > own.tol * objective[k]
                ):
                    own.stale -= 1  # It has yet to regain its best, but it is on its way.
                elif own.stale:
                    may_grow[k] = False
                    sizes[k] = max(_SHRINK * sizes[k], min(sizes[k], shortest))
                elif may_grow[k] and epoch > 0 and noise < _NOISE_PER_PROGRESS * progress:
                    sizes[k] = min(_GROW * sizes[k], longest)
                if not objective[k] <= _LOST * monitor.reference[k]:
                    walk.restart(k, monitor.coef, monitor.intercept)
                    monitor.judge[k].stale = 0
            if is_judged and not all(monitor.training[k].stale for k in monitor.active.tolist()):
                advances += 1
                passes = passes_per_epoch(basis, n_rows, size, advances // _ADVANCES_PER_DOUBLING)
            monitor.stop_stalled(sizes)
            previous = objective
            yield
