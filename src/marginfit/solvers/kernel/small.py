"""Many small pairs of classes in one compiled call, where Python would cost more than they do."""

import itertools
from typing import Any

import numpy as np

from marginfit.core.jit import inner, jit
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

    Classes are gathered into groups, and all pairs between two groups share their kernel values.
    """
    assert task.starts is not None
    starts, bounds, sizes = task.starts, C * task.weight, np.diff(task.starts)
    small = sizes <= _SMALL_CLASS
    if not (small.all() or np.count_nonzero(small) > _FEW_CLASSES):
        return
    group = np.where(small, (np.cumsum(sizes * small) - 1) // _GROUP_ROWS, -1)
    positive, negative = class_pairs(task.n_classes)
    low, high = group[positive], group[negative]

    rows = [task.rows[np.repeat(group == g, sizes)] for g in range(group.max() + 1)]
    own = map_tasks(gram.square, rows)
    # Where each class starts among its group's rows.
    offsets = np.cumsum(sizes * small) - sizes - np.cumsum([0, *map(len, rows)])[group]

    def solve(groups: tuple[int, int]) -> None:
        g, h = groups
        if len(problems := np.flatnonzero((low == g) & (high == h))):
            blocks = own[g], own[h], own[g] if g == h else gram.tile(rows[g], rows[h])
            sides = positive[problems], negative[problems]
            _solve_pairs(*blocks, offsets, starts, problems, *sides, bounds, tol, coef, outcomes)

    map_tasks(solve, list(itertools.combinations_with_replacement(range(len(rows)), 2)))


@inner
def _copy_block(
    source: Array, top: int, left: int, shape: tuple[int, int], tile: Array, row: int, column: int
) -> None:
    for i in range(shape[0]):
        origin, line = source[top + i, left:], tile[row + i, column:]
        for j in range(shape[1]):
            line[j] = origin[j]


@jit
def _solve_pairs(
    first: Array,
    second: Array,
    between: Array,
    offsets: Array,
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
        n_negative = starts[negative + 1] - starts[negative]
        size = n_positive + n_negative
        vectors, numbers = np.empty((5, size)), np.empty((3, size), np.intp)
        target, lower, upper = vectors[0], vectors[1], vectors[2]
        coef, residual = vectors[3], vectors[4]
        rows, lines, places = numbers[0], numbers[1], numbers[2]
        for k in range(size):
            own, other = (positive, negative) if k < n_positive else (negative, positive)
            place = starts[own] + (k if k < n_positive else k - n_positive)
            rows[k], lines[k], places[k] = k, other - (other > own), place
            target[k], coef[k] = 1.0 if k < n_positive else -1.0, all_coef[lines[k], place]
            lower[k], upper[k] = (
                min(target[k], 0) * bounds[place],
                max(target[k], 0) * bounds[place],
            )
        dual = Dual(target, lower, upper, 0.0, coef, residual)
        tile = np.empty((size, -(-size // PANEL) * PANEL))
        a, b = offsets[positive], offsets[negative]
        corner: Any = np.intp(0)  # A literal would compile the callee once more.
        _copy_block(first, a, a, (n_positive, n_positive), tile, corner, corner)
        _copy_block(between, a, b, (n_positive, n_negative), tile, corner, n_positive)
        _copy_block(second, b, b, (n_negative, n_negative), tile, n_positive, n_positive)
        for k in range(size):
            for j in range(n_positive if k >= n_positive else 0):
                tile[k, j] = between[a + j, b + k - n_positive]
            for j in range(size, tile.shape[1]):
                tile[k, j] = 0.0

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
