"""Many small pairs of classes in one compiled call, where Python would cost more than they do."""

import itertools

import numpy as np

from marginfit.core.jit import jit
from marginfit.core.kernel_cache import gather_tile
from marginfit.core.kernel_gram import Gram
from marginfit.core.kernel_sweep import PANEL
from marginfit.core.threads import map_tasks
from marginfit.core.types import Array
from marginfit.solvers.kernel.machine import Task, class_pairs
from marginfit.solvers.kernel.smo import Dual, assess, optimise_tile

_SMALL_CLASS = 192
_GROUP_ROWS = 512
# Beside large classes, so few small ones are not worth compiling for.
_FEW_CLASSES = 5
# The columns of `outcomes`. A problem with no iterations has not been solved.
INTERCEPT, SQUARED_NORM, OBJECTIVE, GAP, ITERATIONS = range(5)


def solve_small_pairs(
    gram: Gram, task: Task, C: float, tol: float, coef: Array, outcomes: Array
) -> None:
    """Solve what is easy among the pairs of small classes, from `coef` and in place.

    Classes are gathered into groups, and all pairs between two groups share one kernel matrix.
    """
    assert task.starts is not None
    starts, bounds, sizes = task.starts, C * task.weight, np.diff(task.starts)
    small = sizes <= _SMALL_CLASS
    if not (small.all() or np.count_nonzero(small) > _FEW_CLASSES):
        return
    group = np.where(small, (np.cumsum(sizes * small) - 1) // _GROUP_ROWS, -1)
    positive, negative = class_pairs(task.n_classes)
    low, high = group[positive], group[negative]

    def solve(groups: tuple[int, int]) -> None:
        problems = np.flatnonzero((low == groups[0]) & (high == groups[1]))
        if len(problems):
            members = np.repeat((group == groups[0]) | (group == groups[1]), sizes)
            matrix, lines = gram.square(task.rows[members]), np.cumsum(members) - 1
            sides = positive[problems], negative[problems]
            _solve_pairs(matrix, lines, starts, problems, *sides, bounds, tol, coef, outcomes)

    map_tasks(solve, list(itertools.combinations_with_replacement(range(group.max() + 1), 2)))


@jit
def _solve_pairs(
    matrix: Array,
    matrix_rows: Array,
    starts: Array,
    problems: Array,
    positives: Array,
    negatives: Array,
    bounds: Array,
    tol: float,
    all_coef: Array,
    outcomes: Array,
) -> None:
    for index in range(len(problems)):
        positive, negative = positives[index], negatives[index]
        n_positive = starts[positive + 1] - starts[positive]
        size = n_positive + starts[negative + 1] - starts[negative]
        vectors, numbers = np.empty((5, size)), np.empty((4, size), np.intp)
        target, lower, upper = vectors[0], vectors[1], vectors[2]
        coef, residual = vectors[3], vectors[4]
        rows, sources, lines, places = numbers[0], numbers[1], numbers[2], numbers[3]
        for k in range(size):
            own, other = (positive, negative) if k < n_positive else (negative, positive)
            place = starts[own] + (k if k < n_positive else k - n_positive)
            rows[k], sources[k] = k, matrix_rows[place]
            lines[k], places[k] = other - (other > own), place
            target[k], coef[k] = 1.0 if k < n_positive else -1.0, all_coef[lines[k], place]
            lower[k], upper[k] = (
                min(target[k], 0) * bounds[place],
                max(target[k], 0) * bounds[place],
            )
        dual = Dual(target, lower, upper, 0.0, coef, residual)
        tile = np.empty((size, -(-size // PANEL) * PANEL))
        gather_tile(matrix, sources, sources, tile)

        stop, steps_left = 5 * tol, 1000 + 30 * size
        for iteration in range(8):
            for k in range(size):
                residual[k] = target[k]
            for j in range(size):
                weight = coef[j]
                if weight != 0:
                    for k in range(size):
                        residual[k] -= weight * tile[j, k]
            violation, intercept, gap, value, _ = assess(dual, rows)
            if violation <= 10 * tol and gap * (1 - tol) <= tol * value:
                outcome = outcomes[problems[index]]
                outcome[INTERCEPT], outcome[OBJECTIVE] = intercept, value + gap
                outcome[GAP], outcome[ITERATIONS] = max(gap, 0) / (value + gap), max(iteration, 1)
                for k in range(size):
                    outcome[SQUARED_NORM] += coef[k] * (target[k] - residual[k])
                break
            if steps_left == 0:
                break
            if iteration:
                stop = min(stop, violation * tol * value / gap / 2)
            steps_left -= optimise_tile(
                tile, dual, rows, intercept, violation, stop, steps_left, 1.0
            )
        for k in range(size):
            all_coef[lines[k], places[k]] = coef[k]
