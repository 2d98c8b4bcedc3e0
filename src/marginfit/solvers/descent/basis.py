"""The coordinates in which the automatic schedule steps, where all directions are alike.

The change of coordinates covers the penalty too, so the objective remains the user's.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from marginfit.core.design import ArrayDesign, Block, Design
from marginfit.core.errors import InputError
from marginfit.core.jit import jit_fast
from marginfit.core.losses import REGRESSION
from marginfit.core.moments import moments_of
from marginfit.core.types import Array
from marginfit.solvers.descent.problem import OVERFLOW, Plan, Problem, frozen

_STORED, _WEIGHT, _FIRST, _SECOND = range(4)
_SAMPLE_VALUES = 2**17
_MOST_WHITENED = 128
# Smaller eigenvalues of a correlation matrix are rounding, and mark dependent columns.
_NULL = 1e-13


@dataclass(eq=False)
class ColumnSums:
    """Sums over the stored values of each column of [X y], counted from `origin`."""

    origin: Array
    table: Array
    is_sparse: bool

    @classmethod
    def empty(cls, block: Block) -> "ColumnSums":
        """No sums yet, about the block's heaviest row."""
        row = 0 if block.weight is None else int(block.weight.argmax())
        is_sparse = not isinstance(block.X, np.ndarray)
        x = block.X[row : row + 1].toarray()[0] if is_sparse else block.X[row]
        return cls(np.append(x, block.y[row]), _no_sums(len(x) + 1, is_sparse), is_sparse)

    def add(self, block: Block) -> None:
        """Take in more rows."""
        X, y, weight = block.X, frozen(block.y), frozen(block.weight)
        if not isinstance(X, np.ndarray):
            stored = frozen(X.data), frozen(X.indices), frozen(X.indptr)
            _add_rows(*stored, y, weight, self.origin, self.table)
        else:
            _add_rows(frozen(X), None, None, y, weight, self.origin, self.table)

    @property
    def rows(self) -> int:
        """The number of rows of positive weight."""
        return int(self.table[_STORED, -1])

    @property
    def weight(self) -> float:
        return float(self.table[_WEIGHT, -1])


def _no_sums(n_columns: int, is_sparse: bool) -> Array:
    # A sparse row touches few columns, so the sums of each should share a cache line.
    return np.zeros((4, n_columns), order="F" if is_sparse else "C")


def _block_table(block: Block, origin: Array) -> Array:
    is_sparse = not isinstance(block.X, np.ndarray)
    sums = ColumnSums(origin, _no_sums(len(origin), is_sparse), is_sparse)
    sums.add(block)
    return sums.table


def column_sums(design: Design, first: Block) -> ColumnSums:
    """The sums of a whole design, in one pass; `first` is some of its rows."""
    sums = ColumnSums.empty(first)
    sums.table = design.reduce(_block_table, sums.origin)
    if not np.isfinite(sums.table).all():
        design.require_finite()
        raise InputError(OVERFLOW)
    return sums


@jit_fast
def _add_rows(
    values: Array,
    indices: Array | None,
    indptr: Array | None,
    y: Array,
    weight: Array,
    origin: Array,
    table: Array,
) -> None:
    n_columns = len(origin) - 1
    rows = total = first = second = 0.0
    for i in range(len(y)):
        share = weight[i] if len(weight) else 1.0
        counts, offset = 1.0 if share > 0 else 0.0, y[i] - origin[n_columns]
        rows += counts
        total += share
        first += share * offset
        second += share * offset * offset
        if indices is None:
            start = np.uint64(i * n_columns)
            for j in range(n_columns):
                offset = values[start + np.uint64(j)] - origin[j]
                table[_FIRST, j] += share * offset
                table[_SECOND, j] += share * offset * offset
        elif indptr is not None:
            for place in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
                column = np.uint32(indices[place])
                offset = values[place] - origin[column]
                table[_STORED, column] += counts
                table[_WEIGHT, column] += share
                table[_FIRST, column] += share * offset
                table[_SECOND, column] += share * offset * offset
    for j in range(0 if indices is None else n_columns, n_columns + 1):
        table[_STORED, j] += rows
        table[_WEIGHT, j] += total
    table[_FIRST, n_columns] += first
    table[_SECOND, n_columns] += second


class Basis(NamedTuple):
    """Rows become (x − centre)·scale, or (x − centre) @ rotation, with curvature at most 1."""

    centre: Array
    scale: Array
    rotation: Array | None
    ridge: Array  # The L2 penalty of each coordinate.
    presence: Array  # The share of rows whose step moves each coordinate.
    centred: Array  # For sparse rows, the columns with a centre...
    slots: Array  # ...and where each stands among them; beyond any row's length for the rest.
    curvature: float  # The loss's, at the size of the residuals.
    trace: float  # Of the Hessian: the mean squared norm of a row.
    target_mean: float
    target_spread: float

    def coef(self, coordinates: Array) -> Array:
        """Coefficients in the user's units."""
        return coordinates * self.scale if self.rotation is None else coordinates @ self.rotation.T

    def coordinates(self, coef: Array) -> Array:
        """The inverse of `coef`."""
        if self.rotation is None:
            return coef / self.scale
        return np.linalg.solve(self.rotation / self.scale[:, None], (coef / self.scale).T).T

    def turned(self, coef: Array) -> Array:
        """As `coordinates` under a rotation. Stochastic steps need no mere scaling applied."""
        return coef if self.rotation is None else self.coordinates(coef)

    def gradient(self, raw: Array) -> Array:
        """From the gradient by the coefficients, at a fixed score of the centre."""
        return raw * self.scale if self.rotation is None else raw @ self.rotation


def standard_basis(sums: ColumnSums, problem: Problem, stays_sparse: bool) -> Basis:
    """Centre and scale each column. To keep rows sparse, those that are mostly zero stay put."""
    stored, weight, first, second = sums.table
    unstored = np.where(stored < sums.rows, sums.weight - weight, 0.0)
    offset = (first - unstored * sums.origin) / sums.weight
    variance = np.maximum((second + unstored * sums.origin**2) / sums.weight - offset**2, 0.0)
    mean, presence = sums.origin + offset, np.maximum(stored, 1) / sums.rows
    is_centred = ((presence > 0.5) | (not stays_sparse)) & problem.fit_intercept
    centre = np.where(is_centred, mean, 0.0)
    variance += (mean - centre) ** 2
    presence[is_centred] = 1.0

    is_regression = problem.first_positive == REGRESSION
    spread = float(np.sqrt(variance[-1])) if is_regression and variance[-1] > 0 else 1.0
    curvature = 1 / max(problem.loss.softness, spread / (problem.loss.cap or 1.0))
    stiffness = curvature * variance[:-1] + problem.l2
    squared_scale = 1 / np.where(stiffness > 1e-300, stiffness, 1.0)
    centred = np.flatnonzero(is_centred[:-1] & stays_sparse)
    slots = np.full(len(stiffness) if len(centred) else 0, np.iinfo(np.int32).max, np.int32)
    slots[centred] = np.arange(len(centred))
    return Basis(
        centre[:-1],
        np.sqrt(squared_scale),
        None,
        problem.l2 * squared_scale,
        presence[:-1],
        centred.astype(np.uint32),
        slots,
        curvature,
        curvature * float(variance[:-1] @ squared_scale) + 1,
        float(centre[-1]) if is_regression else 0.0,
        spread,
    )


def start_point(
    problem: Problem, plan: Plan, n_columns: int, basis: Basis | None, seed: int
) -> tuple[Array, Array]:
    """Zero coefficients, or random ones whose scores vary about as much as the target."""
    coef = np.zeros((problem.n_models, n_columns))
    if plan.random_start:
        coef = np.random.default_rng(seed).standard_normal(coef.shape) / np.sqrt(n_columns)
    if basis is None:
        return coef, np.zeros(len(coef))
    coef *= basis.scale * np.sqrt(basis.curvature) * basis.target_spread
    return coef, basis.target_mean - coef @ basis.centre


def sample_rows(batch: ArrayDesign, basis: Basis) -> ArrayDesign:
    """Evenly spaced rows of positive weight, enough to show the main directions."""
    rows = np.arange(batch.n_rows) if batch.weight is None else np.flatnonzero(batch.weight)
    wanted = max(256, int(_SAMPLE_VALUES / basis.presence.sum()))
    return batch if wanted >= batch.n_rows else batch.take(rows[:: max(1, len(rows) // wanted)])


def largest_curvature(sample: ArrayDesign, basis: Basis) -> float:
    """An estimate of the Hessian's largest eigenvalue, by power iteration."""
    if basis.rotation is not None:
        return 1.0
    weight = np.ones(sample.n_rows) if sample.weight is None else sample.weight
    weight = basis.curvature * weight / weight.sum()
    direction, size = np.cos(np.arange(sample.n_columns)) + 0.5, 1.0
    for _ in range(8):
        coef = basis.scale * direction / np.linalg.norm(direction)
        scores = weight * (sample.X @ coef - basis.centre @ coef)
        direction = basis.scale * (scores @ sample.X - basis.centre * scores.sum())
        if (size := float(np.linalg.norm(direction))) == 0:
            break
    return min(max(size, 1.0), basis.trace)


def may_whiten(sums: ColumnSums, problem: Problem) -> bool:
    """Whether rotating the rows is cheap, and leaves the penalty one term a coordinate."""
    n_columns = len(sums.origin) - 1
    is_dense = 4 * sums.table[_STORED, :-1].sum() >= sums.rows * n_columns
    return problem.l1 == 0 and 1 < n_columns <= _MOST_WHITENED and is_dense


def smallest_curvature(sample: ArrayDesign, basis: Basis, problem: Problem) -> float:
    """An estimate of the Hessian's smallest eigenvalue, exact dependences aside."""
    rows = (sample.X.toarray() if sample.is_sparse else sample.X) - basis.centre
    weight = np.ones(len(rows)) if sample.weight is None else sample.weight
    share = weight / weight.sum()
    if problem.fit_intercept:
        rows -= share @ rows
    rows *= basis.scale * np.sqrt(basis.curvature)
    values = np.linalg.eigvalsh(rows.T @ (share[:, None] * rows))
    return float(values[values > _NULL].min(initial=1.0) + basis.ridge.min())


def whitened_basis(design: Design, sums: ColumnSums, problem: Problem) -> Basis:
    """Remove the correlations between columns too, at the cost of a pass and a product a row."""
    basis = standard_basis(sums, problem, stays_sparse=False)
    moments = moments_of(design)
    second = moments.second_moments(problem.fit_intercept)[:-1, :-1]
    hessian = second * np.outer(basis.scale, basis.scale * basis.curvature / moments.weight)
    values, vectors = np.linalg.eigh(hessian + np.diag(basis.ridge))
    # Nothing pulls along a null direction but rounding, so it is not magnified.
    white = vectors / np.sqrt(np.where(values > _NULL, values, 1.0))
    ridge, turn = np.linalg.eigh(white.T @ (basis.ridge[:, None] * white))
    ridge = ridge.clip(0, 1)
    return basis._replace(
        rotation=basis.scale[:, None] * (white @ turn),
        ridge=ridge,
        presence=np.ones(len(ridge)),
        trace=float((1 - ridge).sum() + 1),
    )
