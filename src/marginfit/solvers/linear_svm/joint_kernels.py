"""Kernels of the Crammer-Singer machine, in which each row spreads C over the classes."""

from typing import Any

import numpy as np
from numba import uint64

from marginfit.core.jit import inner, inner_fast, jit, jit_fast
from marginfit.core.types import Array
from marginfit.solvers.linear_svm.sweeps import shuffle

# A row that did not move leaves the sweeps once it is this many typical violations from moving.
_SHRINKING = 2.0


@inner
def _project(point: Array, C: float) -> None:
    """Move the point to the nearest one that is not negative and sums to C."""
    top = point[0]
    for value in point:
        top = max(top, value)
    level, kept = -C, len(point) + 1
    while True:  # The level rises, and entries drop out, until none does.
        total, count = -C, 0
        for value in point:
            if value - top > level:
                total, count = total + (value - top), count + 1
        if count >= kept or count == 0:
            break
        level, kept = total / count, count
    for c in range(len(point)):
        point[c] = max(point[c] - top - level, 0.0)


@jit
def project_rows(points: Array, C: float) -> None:
    """Project each row, in place."""
    for row in range(len(points)):
        _project(points[row], C)


@inner_fast
def _write_scores(csr: Any, row: int, label: int, model: Array, scores: Array) -> None:
    """The row's score for each class, plus one for the wrong classes."""
    values, columns, pointers = csr
    for c in range(len(scores)):
        scores[c] = model[-1, c] + (c != label)
    for place in range(pointers[row], pointers[row + uint64(1)]):
        value, column = values[place], columns[place]
        for c in range(len(scores)):
            scores[c] += value * model[column, c]


@jit_fast
def sweep_rows(
    csr: Any, labels: Array, weight: Array, norms: Array, C: float, stiffness: float,
    order: Array, shares: Array, model: Array, centre: Array, seed: Array, wanted_gap: float,
    most_visits: int,
) -> int:  # fmt: skip
    """Optimise the rows' shares one row at a time, in random orders; returns the visits.

    The intercepts, in the model's last row, are `stiffness` · Σβ beyond a centre that follows them.
    """
    values, columns, pointers = csr
    n_classes = model.shape[1]
    scores, point = np.empty(n_classes), np.empty(n_classes)
    count, visits, distance = len(order), 0, np.inf
    while count and visits < most_visits:
        shuffle(order[:count], seed)
        swept, count, moved, gap, violations = count, 0, 0, 0.0, 0.0
        for turn in range(swept):
            row = order[count] = order[turn]
            _write_scores(csr, row, labels[row], model, scores)
            curvature = weight[row] * (norms[row] + stiffness) + 1e-100
            top = second = -np.inf
            for c in range(n_classes):
                top, second = max(top, scores[c]), max(second, min(top, scores[c]))
            for c in range(n_classes):
                gap += weight[row] * shares[row, c] * (top - scores[c])
                point[c] = shares[row, c] + (scores[c] - top) / curvature
            _project(point, C)
            change = 0.0
            for c in range(n_classes):
                step, shares[row, c] = shares[row, c] - point[c], point[c]
                if step:
                    change, step = max(change, abs(step)), step * weight[row]
                    model[-1, c] += step * stiffness
                    for place in range(pointers[row], pointers[row + uint64(1)]):
                        model[columns[place], c] += step * values[place]
            moved, violations = moved + (change > 0), violations + (change * curvature) ** 2
            count += (change > 0) | (top - second <= distance)
        visits, distance = visits + swept, _SHRINKING * np.sqrt(violations / max(moved, 1))
        for c in range(n_classes):
            centre[c], model[-1, c] = model[-1, c], 2 * model[-1, c] - centre[c]
        if gap <= wanted_gap:
            break
    return visits
