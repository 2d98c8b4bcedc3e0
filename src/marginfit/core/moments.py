"""A mergeable summary of [X y]: all that least squares, tall lasso and correlation need."""

from copy import copy
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.linalg import lapack

from marginfit.core import double_double as dd
from marginfit.core.design import ArrayDesign, Block, Design, merge_all, source_of
from marginfit.core.errors import InputError
from marginfit.core.gram import shifted_gram, works_sparsely
from marginfit.core.lapack import dpotrf
from marginfit.core.memory import require_memory
from marginfit.core.threads import thread_count
from marginfit.core.types import Array

# "adaptive" makes a block precise only if it is ill-conditioned by itself. That is enough: each
# block's error is then small beside its own Gram matrix in every direction, so the sum's is too.
Precision = Literal["working", "adaptive", "double-double"]

# Normal equations in float64 keep ten digits up to this condition number of the Gram matrix.
SAFE_CONDITION = 1e6
_SAMPLE_ROWS = 32
# Below this many multiply-adds, the precise sums cost less than deciding whether to use them.
_ALWAYS_PRECISE = 2**19


@dataclass(frozen=True, eq=False)
class Moments:
    """Weighted sums of products of [X y], about an origin near the data.

    The sums are double-double values, so merging and centring lose nothing. Arrays over
    variables have the `n_columns` of X first, then the targets.
    """

    n_columns: int
    rows: int  # Those of positive weight.
    origin: Array
    sums: Array  # The Gram matrix of [X - origin, y - origin, 1].
    precise: bool  # Whether the sums resolve every direction that the data does.
    rounding: float  # The machine epsilon of the coarsest input.
    log_weight: float  # The sum of the logarithms of positive weights, for likelihoods.

    @property
    def n_targets(self) -> int:
        return len(self.origin) - self.n_columns

    @property
    def weight(self) -> float:
        """The sum of the weights."""
        return float(self.sums[0, -1, -1])

    @property
    def mean(self) -> Array:
        """The weighted means."""
        return self.origin + self.sums[0, -1, :-1] / self.weight

    def _mean_offset(self) -> Array:
        per_weight = dd.reciprocal((self.sums[0, -1, -1], self.sums[1, -1, -1]))
        return dd.add_multiple(np.zeros((2, len(self.origin))), per_weight, self.sums[:, -1, :-1])

    def precise_mean(self) -> Array:
        """The weighted means, as double-double values."""
        return dd.add_multiple(self._mean_offset(), (1.0, 0.0), dd.widen(self.origin))

    def sums_about(self, origin: Array) -> Array:
        """`sums`, as they would be about another origin."""
        step = np.zeros((2, 1, len(origin) + 1))
        step[:, 0, :-1] = dd.difference(self.origin, origin)
        sums = dd.add_product(self.sums.copy(), step.transpose(0, 2, 1), self.sums[:, -1:])
        return dd.add_product(sums, sums[:, :, -1:].copy(), step)

    def precise_second_moments(self, centred: bool = True) -> Array:
        """`second_moments`, as double-double values."""
        if not centred:
            return self.sums_about(np.zeros_like(self.origin))[:, :-1, :-1].copy()
        offset = -self._mean_offset()[:, :, None]
        return dd.add_product(self.sums[:, :-1, :-1].copy(), offset, self.sums[:, -1:, :-1])

    def second_moments(self, centred: bool = True) -> Array:
        """Σ s z zᵀ, not divided by the weight, with z = [x y] less its mean if `centred`."""
        return self.precise_second_moments(centred)[0]

    def select(self, columns: Array, targets: Array) -> "Moments":
        """The moments of some columns and targets, given by their indices."""
        variables = np.concatenate((columns, self.n_columns + targets, [-1]))
        sums = np.ascontiguousarray(self.sums[:, variables[:, None], variables])
        return replace(self, n_columns=len(columns), origin=self.origin[variables[:-1]], sums=sums)

    def combine(self, factors: Array, offsets: Array, n_columns: int) -> "Moments":
        """The moments of `factors @ [x y] + offsets`, whose first `n_columns` are the new X.

        The factors and offsets are both float64, or both double-double values.
        """
        if factors.ndim == 2:
            factors, offsets = dd.widen(factors), dd.widen(offsets)
        there = dd.product(factors, dd.widen(self.origin[:, None]))[:, :, 0].copy()
        there = dd.add_multiple(there, (1.0, 0.0), offsets)
        change = np.zeros((2, factors.shape[1] + 1, len(self.origin) + 1))
        change[:, :-1, :-1], change[0, :-1, -1], change[0, -1, -1] = factors, there[1], 1.0
        # A product skips the zeros on its left, so variables that go unused may be non-finite.
        sums = dd.product(change, dd.product(change, self.sums).mT)
        return replace(self, n_columns=n_columns, origin=there[0].copy(), sums=sums)

    def reweigh(self, factor: float) -> "Moments":
        """The moments with every weight multiplied by a positive factor."""
        sums = dd.add_multiple(np.zeros_like(self.sums), (factor, 0.0), self.sums)
        return replace(self, sums=sums, log_weight=self.log_weight + self.rows * np.log(factor))

    def residual_sums(self, coef: Array, intercept: Array | float, target: int = 0) -> Array:
        """Σ s (y - X w - b)² for each row w of `coef` and its intercept b."""
        directions = np.zeros((len(coef), len(self.origin)))
        directions[:, : self.n_columns] = -coef
        directions[:, self.n_columns + target] = 1.0
        second = self.precise_second_moments()
        scatter = np.einsum("ij,ij->i", directions @ second[0], directions)
        magnitude = (np.abs(directions) @ np.sqrt(np.abs(second[0].diagonal()))) ** 2
        for row in np.flatnonzero(scatter * SAFE_CONDITION < magnitude):
            direction = dd.widen(directions[row : row + 1])
            scatter[row] = dd.product(dd.product(direction, second), direction.mT)[0, 0, 0]
        bias = dd.product(self.precise_mean()[:, None], dd.widen(directions.T))[:, 0]
        return np.maximum(scatter, 0.0) + self.weight * (bias[0] - intercept + bias[1]) ** 2

    def __add__(self, other: "Moments") -> "Moments":
        if not (self.rows and other.rows):
            # Rows without weight add nothing, but their NaN must still be noticed.
            kept, empty = (self, other) if self.rows else (other, self)
            return replace(kept, sums=kept.sums + empty.sums)
        heavy, light = (self, other) if self.weight >= other.weight else (other, self)
        return Moments(
            self.n_columns,
            self.rows + other.rows,
            heavy.origin,
            dd.add_multiple(light.sums_about(heavy.origin), (1.0, 0.0), heavy.sums),
            self.precise and other.precise,
            max(self.rounding, other.rounding),
            self.log_weight + other.log_weight,
        )


def safe_cholesky(gram: Array, limit: float = SAFE_CONDITION) -> tuple[Array, Array] | None:
    """The upper factor of the equilibrated matrix and the scales, if its condition is in limit."""
    diagonal = gram.diagonal()
    if not diagonal.min() > 0:
        return None
    scale = np.sqrt(diagonal)
    unit = gram / scale
    unit /= scale[:, None]
    norm = np.add.reduce(np.abs(unit)).max()
    factor, failed = dpotrf(unit.T, overwrite_a=True)
    if failed or not lapack.dpocon(factor, norm)[0] * limit >= 1:
        return None
    return factor, scale


def _sampled_origin(block: Block, precise: bool) -> Array:
    """A point near the mean. A constant column gets its value exactly, and so sums of zero."""
    n_rows = len(block.y)
    rows: slice | Array = slice(None, None, max(1, n_rows // _SAMPLE_ROWS))
    if block.weight is not None and block.weight.any():
        reach = np.cumsum(block.weight)
        rows = np.searchsorted(reach, reach[-1] * (np.arange(_SAMPLE_ROWS) + 0.5) / _SAMPLE_ROWS)
    X = block.X[rows]
    sample = np.concatenate((X if isinstance(X, np.ndarray) else X.toarray(), block.y[rows]), 1)
    first = sample[0].copy()
    sample -= first
    origin = first + np.add.reduce(sample) / len(sample)
    if precise:
        # Subtraction is exact within a factor of two, and further off a shift gains little.
        origin[4 * np.maximum.reduce(np.abs(sample)) > np.abs(origin)] = 0.0
    if works_sparsely(block.X):
        n_columns = block.X.shape[1]
        origin[:n_columns][np.bincount(block.X.indices, minlength=n_columns) < n_rows] = 0.0
    return origin


def _is_well_conditioned(sums: Array) -> bool:
    """Whether float64 sums will do. Precision would not help a column that is not finite."""
    squares = sums[0].diagonal()
    varying = np.flatnonzero((squares > 0) & (squares < np.inf))
    gram = sums[0] if len(varying) == len(squares) else sums[0][np.ix_(varying, varying)]
    return len(varying) == 0 or safe_cholesky(gram) is not None


def block_moments(block: Block, precision: Precision = "working") -> Moments:
    """The moments of one block; non-finite input gives non-finite sums."""
    n_rows, n_columns = block.X.shape
    size = n_columns + block.y.shape[1]
    precise = (
        precision == "double-double"
        or (precision == "adaptive" and n_rows <= size)
        or n_rows * size**2 < _ALWAYS_PRECISE
        or works_sparsely(block.X)
    )
    with np.errstate(all="ignore"):
        origin = _sampled_origin(block, precise)
        sums = shifted_gram(block, origin, precise)
        if not precise:
            weight, totals = sums[0, -1, -1], sums[0, -1, :-1]
            if (totals**2 > 0.9 * weight * sums[0].diagonal()[:-1]).any():  # The sample misled.
                origin = origin + totals / weight
                sums = shifted_gram(block, origin)
            if precision == "adaptive" and not _is_well_conditioned(sums):
                return block_moments(block, "double-double")
    positive = None if block.weight is None else block.weight[block.weight > 0]
    return Moments(
        n_columns,
        n_rows if positive is None else len(positive),
        origin,
        sums,
        precise or precision == "adaptive",
        2.0**-23 if block.X.dtype == np.float32 else 2.0**-52,
        0.0 if positive is None else float(np.log(positive).sum()),
    )


def moments_by_turn(block: Block, n_folds: int, precision: Precision) -> dict[int, Moments]:
    """The moments of each fold that a block touches, with row i in fold i mod `n_folds`."""

    def turn(first: int) -> Moments:
        rows = slice(first, None, n_folds)
        y = np.ascontiguousarray(block.y[rows])
        weight = None if block.weight is None else block.weight[rows]
        return block_moments(Block(block.X[rows], y, weight, 0), precision)

    return {(block.start + i) % n_folds: turn(i) for i in range(min(n_folds, len(block.y)))}


def require_room_for_moments(design: Design, copies: int = 1) -> None:
    """Refuse a design so wide that `copies` summaries of it cannot be made."""
    size = 16 * (design.n_columns + design.n_targets + 1) ** 2
    if size > 2**20:
        require_memory(
            size * (3 + copies) * thread_count(),
            f"The matrix of products of {design.n_columns:,} columns",
            "Use fewer columns.",
        )


def require_finite_moments(moments: Moments, design: Design) -> Moments:
    """Return the moments, or raise an error that names what made them useless."""
    squares = moments.sums[0].diagonal()
    if not np.isfinite(squares).all():
        design.require_finite()
        column = int(np.argmin(np.isfinite(squares)))
        place = f"Column {design.column_name(column)!r}" if column < design.n_columns else "y"
        raise InputError(f"{place} is so large that its squares overflow. Use larger units.")
    if not moments.rows:
        raise InputError("There are no rows with positive weight.")
    return moments


def in_long_blocks(design: Design) -> Design:
    """The design with blocks so long that merging their moments costs little beside making them."""
    if isinstance(design, ArrayDesign) and 64 * design.n_columns**2 > design.block_values:
        design = copy(design)
        design.block_values = 64 * design.n_columns**2
    return design


def first_precision(design: Design) -> Precision:
    """The precision to try first: the cheapest if a second pass is cheap, else one that serves."""
    return "working" if isinstance(source_of(design), ArrayDesign) else "adaptive"


def moments_of(design: Design, precision: Precision = "working") -> Moments:
    """The moments of a design, in one pass."""
    require_room_for_moments(design)
    if design.known_folds:
        return require_finite_moments(merge_all(design.known_folds), design)
    moments = in_long_blocks(design).reduce_to_moments(block_moments, precision, numbered=False)
    if moments is None:
        raise InputError("There are no rows.")
    return require_finite_moments(moments, design)
