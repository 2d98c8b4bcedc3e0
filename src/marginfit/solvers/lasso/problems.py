"""One target's problem, held as moments or as columns, whichever is cheaper."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse

from marginfit.core.design import ArrayDesign, Block, Design
from marginfit.core.memory import require_memory
from marginfit.core.moments import Moments
from marginfit.core.short_moments import quick_moments
from marginfit.core.threads import serial_blas
from marginfit.core.types import Array
from marginfit.solvers.lasso.active_set import ActiveSet, Stopping
from marginfit.solvers.lasso.columns import GROUP, Columns
from marginfit.solvers.lasso.dense import DenseColumns
from marginfit.solvers.lasso.descent import Descent
from marginfit.solvers.lasso.penalty import EPSILON, L1, Penalty
from marginfit.solvers.lasso.screening import Screening, Stretch
from marginfit.solvers.lasso.sparse import SparseColumns
from marginfit.solvers.lasso.working_set import WorkingSet

_NARROW = 100
_ALWAYS_PAYS = 450  # Up to here, the whole Gram matrix costs less than a few checks of a part.
_SMALL_GRAM = 1000
_WIDEST_GRAM = 5000
_POINTS_PER_REPORT = 25
# For one alpha, by storage: the columns between which either form of problem can be the cheaper,
# and the share of columns that want to move at the start from which it is the moments.
_UNDECIDED = {
    "dense": (range(120, 1000), 0.5),
    "csr": (range(48, 500), 0.15),
    "csc": (range(48, 500), 0.5),
}
# Up to about this many dense columns, the moments cost no more than the other form's passes.
_PASSES_IN_COLUMNS = 150


class Problem(ABC):
    """The smooth part of the objective, with weights that sum to one.

    `mean` and `y_mean` are what centring subtracts, which is zero without an intercept. `norm`
    is each column's size after that, and `spread` its standard deviation.
    """

    name: str
    centred: bool
    mean: Array
    y_mean: float
    norm: Array
    spread: Array
    null_squares: float

    @property
    @abstractmethod
    def correlation(self) -> Array:
        """XᵀSy."""

    @abstractmethod
    def follow(
        self, terms: Array, alphas: Array, stopping: Stopping, start: Array | None = None
    ) -> Iterator[Stretch]:
        """Solve for decreasing `alphas`, from the coefficients `start` or from zero."""

    @abstractmethod
    def pulls(self, columns: Array, w: Array) -> Array:
        """XᵀSr over all columns, where only `columns` have the coefficients w."""

    @abstractmethod
    def pulls_of_targets(self, columns: Array, W: Array) -> Array:
        """`pulls` for all the design's targets at once, with one row of W for each."""

    @abstractmethod
    def products(self, columns: Array) -> Array:
        """XᵀSX over the given columns."""

    @abstractmethod
    def restricted(self, columns: Array, terms: Array) -> ActiveSet | Descent:
        """A solver that uses only the given columns."""


class MomentsProblem(Problem):
    """A problem given by the Gram matrix of all its columns."""

    name = "active set on moments"

    def __init__(self, moments: Moments, second: Array, centred: bool, target: int) -> None:
        """`second` is the moments' second moments per unit of weight, which targets share."""
        self.centred = centred
        p, mean = moments.n_columns, moments.mean
        self._gram, self._correlation = second, second[p + target, :p]
        self.null_squares = max(float(second[p + target, p + target]), 0.0)
        variance = second if centred else moments.second_moments() / moments.weight
        self.spread = np.sqrt(np.maximum(variance.diagonal()[:p], 0.0))
        # Merging can leave a trace of variance in a constant column.
        self.spread[self.spread <= EPSILON * np.abs(mean[:p])] = 0.0
        self.norm = self.spread if centred else np.sqrt(np.maximum(second.diagonal()[:p], 0.0))
        self.mean = mean[:p] if centred else np.zeros(p)
        self.y_mean = float(mean[p + target]) if centred else 0.0

    @property
    def correlation(self) -> Array:
        return self._correlation

    def follow(
        self, terms: Array, alphas: Array, stopping: Stopping, start: Array | None = None
    ) -> Iterator[Stretch]:
        solver = ActiveSet(self._gram, self._correlation, terms, self.null_squares)
        if start is not None:
            solver.w[:] = start
        columns = np.arange(len(self.mean))
        for point in range(0, len(alphas), _POINTS_PER_REPORT):
            batch = alphas[point : point + _POINTS_PER_REPORT]
            yield Stretch(columns, *solver.solve(batch, stopping))

    def pulls(self, columns: Array, w: Array) -> Array:
        return self._correlation - w @ self._gram[columns, : len(self.mean)]

    def pulls_of_targets(self, columns: Array, W: Array) -> Array:
        p = len(self.mean)
        return self._gram[p:, :p] - W @ self._gram[columns, :p]

    def products(self, columns: Array) -> Array:
        return np.ascontiguousarray(self._gram[np.ix_(columns, columns)])

    def restricted(self, columns: Array, terms: Array) -> ActiveSet:
        gram, terms = self.products(columns), terms.take(columns, axis=1)
        return ActiveSet(gram, self._correlation[columns], terms, self.null_squares)


class ColumnsProblem(Problem):
    """A problem whose columns are read only as they are needed."""

    name = "working sets"

    def __init__(self, columns: Columns, target: int) -> None:
        self._columns, self._index, self._target = columns, target, columns.targets[target]
        self.mean, self.norm, self.spread = columns.mean, columns.norm, columns.spread
        self.y_mean, self.centred = float(columns.y_mean[target]), columns.centred
        self.null_squares = float(self._target @ self._target)

    @cached_property
    def correlation(self) -> Array:
        if self._index == 0:
            return self._columns.first_correlation
        return self._columns.pulls(self._target[None])[0]

    def follow(
        self, terms: Array, alphas: Array, stopping: Stopping, start: Array | None = None
    ) -> Iterator[Stretch]:
        screening = Screening(self._columns, self._target, terms, stopping)
        with serial_blas():  # Its idle threads would spin, and take the cores from the pool.
            yield from screening.follow(alphas, self.correlation, start)

    def pulls(self, columns: Array, w: Array) -> Array:
        residual = self._target - self._columns.take(columns).times(w)
        return self._columns.pulls(residual[None])[0]

    def pulls_of_targets(self, columns: Array, W: Array) -> Array:
        used = np.flatnonzero(W.any(axis=0))
        fitted = self._columns.take(columns[used]).times(W.take(used, axis=1))
        residuals = self._columns.targets - fitted
        tops = range(0, len(W), GROUP)
        return np.concatenate([self._columns.pulls(residuals[top : top + GROUP]) for top in tops])

    def products(self, columns: Array) -> Array:
        return np.ascontiguousarray(self._columns.take(columns).products(np.arange(len(columns))))

    def restricted(self, columns: Array, terms: Array) -> ActiveSet | Descent:
        return WorkingSet(self._columns, self._target, terms, columns, prefers_gram=True).solver


def problems_from_moments(moments: Moments, centred: bool) -> list[Problem]:
    """One problem for each target."""
    second = np.ascontiguousarray(moments.second_moments(centred)) / moments.weight
    return [MomentsProblem(moments, second, centred, t) for t in range(moments.n_targets)]


def problems_from_columns(
    design: ArrayDesign, weight: Array | None, centred: bool
) -> list[Problem]:
    """One problem for each target, under `weight` instead of the design's own."""
    with serial_blas():
        columns = (SparseColumns if design.is_sparse else DenseColumns)(design, weight, centred)
    return [ColumnsProblem(columns, target) for target in range(design.n_targets)]


def suits_moments(design: Design, solutions: int) -> bool:
    """Whether the Gram matrix of all columns pays for itself over this many solutions."""
    p = design.n_columns
    if not isinstance(design, ArrayDesign):
        return p <= _SMALL_GRAM or p <= min(design.n_rows, _WIDEST_GRAM)
    widest = _SMALL_GRAM if design.is_sparse else _WIDEST_GRAM
    paid_for = (_NARROW if design.is_sparse else _ALWAYS_PAYS) * solutions
    return p <= _NARROW or p <= min(design.n_rows, widest, paid_for)


def _copy_of(block: Block) -> list[Block]:
    weight = np.ones(len(block.y)) if block.weight is None else block.weight.copy()
    return [Block(block.X.copy(), block.y.copy(), weight, block.start)]


def _bytes_of(block: Block) -> int:
    return 12 * block.X.nnz if sparse.issparse(block.X) else block.X.nbytes


def in_memory(design: Design) -> ArrayDesign:
    """The design's rows as arrays, for a problem too wide for its Gram matrix."""
    if isinstance(design, ArrayDesign):
        return design
    require_memory(
        2 * design.reduce(_bytes_of),
        f"A lasso on {design.n_columns:,} columns holds its rows, which",
        "Use fewer rows or columns.",
    )
    matrices, targets, weights, _ = zip(*design.reduce(_copy_of), strict=True)
    is_sparse = any(map(sparse.issparse, matrices))
    X = sparse.vstack(list(map(sparse.csr_array, matrices))) if is_sparse else np.vstack(matrices)
    return ArrayDesign(X, np.vstack(targets), np.concatenate(weights), design.column_names)


def problems_of(design: Design, centred: bool, solutions: int) -> list[Problem]:
    """One problem for each target, each of which will be solved for `solutions` alphas."""
    if suits_moments(design, solutions * design.n_targets):
        return problems_from_moments(quick_moments(design, "working"), centred)
    design = in_memory(design)
    return problems_from_columns(design, design.weight, centred)


def problems_at(design: Design, centred: bool, penalty: Penalty, alpha: float) -> list[Problem]:
    """`problems_of` for one alpha, whose size tells how much of the Gram matrix will be needed."""
    if not isinstance(design, ArrayDesign) or design.n_targets > 1:
        return problems_of(design, centred, 1)
    widths, share = _UNDECIDED[design.X.format if design.is_sparse else "dense"]
    if design.n_columns not in widths or design.n_columns > design.n_rows:
        return problems_of(design, centred, 1)
    if not design.is_sparse:
        share = max(share, 1 - (_PASSES_IN_COLUMNS / design.n_columns) ** 1.5)
    (problem,) = problems_from_columns(design, design.weight, centred)
    thresholds = alpha * penalty.terms(problem.spread, problem.norm)[L1]
    if np.count_nonzero(np.abs(problem.correlation) > thresholds) < share * design.n_columns:
        return [problem]
    return problems_from_moments(quick_moments(design, "working"), centred)
