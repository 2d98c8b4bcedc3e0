"""A kernel machine as a whole: one problem for regression, or one for each pair of classes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from marginfit.core.certificate import Certificate
from marginfit.core.threads import map_tasks, thread_count
from marginfit.core.types import Array, Matrix
from marginfit.solvers.kernel.dual import Stopping

Result = TypeVar("Result")
# One problem of more rows than this keeps all threads busy by itself.
_LARGE_PAIR = 8000


@cache
def class_pairs(n_classes: int) -> tuple[Array, Array]:
    """The positive and the negative class of each problem, in scikit-learn's order and signs."""
    first, second = np.triu_indices(n_classes, 1)
    return (second, first) if n_classes == 2 else (first, second)


class Task(NamedTuple):
    """The training rows that weigh something, with their targets and weights.

    For classes the rows are grouped by class, and class c lies from `starts[c]` to `starts[c + 1]`.
    """

    rows: Array
    target: Array
    weight: Array
    starts: Array | None
    epsilon: float = 0.0

    @property
    def n_classes(self) -> int:
        """Two for regression, whose results have the same shapes."""
        return 2 if self.starts is None else len(self.starts) - 1

    @property
    def n_problems(self) -> int:
        """The number of dual problems."""
        return self.n_classes * (self.n_classes - 1) // 2

    def problem(self, index: int) -> tuple[Array, Array, Array]:
        """For the rows of one problem: their lines and places in `Machine.coef`, and targets."""
        if self.starts is None:
            return np.zeros(len(self.rows), np.intp), np.arange(len(self.rows)), self.target
        positive, negative = (int(side[index]) for side in class_pairs(self.n_classes))
        first, second = sorted((positive, negative))
        spans = [np.arange(self.starts[c], self.starts[c + 1]) for c in (first, second)]
        sizes, sign = [len(span) for span in spans], 1.0 if first == positive else -1.0
        lines, target = np.repeat([second - 1, first], sizes), np.repeat([sign, -sign], sizes)
        return lines, np.concatenate(spans), target

    def bounds(self, C: float, places: Array, target: Array) -> tuple[Array, Array]:
        """The lower and upper bounds of the coefficients in one problem."""
        bounds = C * self.weight[places]
        if self.starts is None:
            return -bounds, bounds
        return np.where(target < 0, -bounds, 0.0), np.where(target > 0, bounds, 0.0)

    def subset(self, kept: Array) -> "Task":
        """The rows that `kept` flags. A class may not become empty."""
        starts = self.starts
        if starts is not None:
            starts = np.concatenate([[0], np.cumsum(kept)])[starts]
        return Task(self.rows[kept], self.target[kept], self.weight[kept], starts, self.epsilon)

    def map_problems(self, solve: Callable[[int], Result], indices: Sequence[int]) -> list[Result]:
        """Solve side by side, unless the problems are few, and large enough for all threads."""
        few = len(indices) < 3 * thread_count()
        if few and 2 * len(self.rows) > _LARGE_PAIR * self.n_classes:
            return [solve(index) for index in indices]
        return map_tasks(solve, indices)


def make_task(rows: Array, y: Array, weight: Array | None, epsilon: float | None) -> Task:
    """The task on `rows` of y. If `epsilon` is None, y holds class codes, which may have gaps."""
    if weight is not None:
        rows = rows[weight[rows] > 0]
    starts = None
    if epsilon is None:
        codes = y[rows].astype(np.intp)
        rows = rows[np.argsort(codes, kind="stable")]
        counts = np.bincount(codes)
        starts = np.concatenate([[0], np.cumsum(counts[counts > 0])])
    weights = np.ones(len(rows)) if weight is None else weight[rows]
    return Task(rows, y[rows], weights, starts, epsilon or 0.0)


class Machine(NamedTuple):
    """The solutions of a task's problems.

    `coef` has LIBSVM's layout: a column for each row of the task, and a line for each other class
    that the row meets. Linear solvers also give `weights`, a row for each problem.
    """

    task: Task | None  # None if the rows were not in memory.
    C: float
    coef: Array
    intercepts: Array
    squared_norms: Array
    iterations: Array
    certificate: Certificate
    weights: Array | None = None
    # Whatever else the trainer needs for a warm start.
    state: Any = None


class Trainer(ABC):
    """Fits machines to rows of one data set, and scores other rows of it."""

    @abstractmethod
    def solve(
        self, task: Task, C: float, stopping: Stopping, start: Machine | None = None
    ) -> Machine:
        """Solve the task. `start` may be for another C, and for more rows of the same classes."""

    @abstractmethod
    def scores(self, machine: Machine, rows: Array) -> Array:
        """The decision value of each of `rows` in each problem."""


def pair_scores(tile: Array, coef: Array, starts: Array) -> Array:
    """Each problem's Σ βK, from a tile whose columns are grouped by class, and may be padded."""
    n_classes = len(starts) - 1
    edges = starts.tolist()
    if len(tile) == 1 and len(set(edges)) == len(edges):  # One call, if no class is empty.
        parts = np.add.reduceat(coef * tile[:, : edges[-1]], edges[:-1], axis=1).T[:, :, None]
    else:
        parts = np.empty((n_classes, n_classes - 1, len(tile)))
        for part, start, stop in zip(parts, edges, edges[1:], strict=False):
            np.matmul(coef[:, start:stop], tile[:, start:stop].T, out=part)
    first, second = class_pairs(n_classes)
    return (parts[first, second - 1] + parts[second, first]).T


def pair_slopes(vectors: Matrix, coef: Array, starts: Array) -> Matrix:
    """Each problem's Σ βx, from support vectors that are grouped by class; sparse if they are."""
    if isinstance(vectors, np.ndarray):
        return coef @ vectors if len(coef) == 1 else pair_scores(vectors.T, coef, starts).T
    if len(coef) == 1:
        return sparse.csr_array(coef) @ vectors
    n_classes = len(starts) - 1
    pair_of, (first, second) = np.empty((n_classes, n_classes), np.intp), class_pairs(n_classes)
    pair_of[first, second] = pair_of[second, first] = np.arange(len(first))
    lines, places = np.nonzero(coef)
    own = starts.searchsorted(places, "right") - 1
    entries = coef[lines, places], (pair_of[own, lines + (lines >= own)], places)
    return sparse.csr_array(entries, (len(first), coef.shape[1])) @ vectors
