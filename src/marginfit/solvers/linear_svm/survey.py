"""One look at the data before any solve: its centre, its spread, and whether it is finite."""

import math
from typing import NamedTuple

import numpy as np

from marginfit.core.design import ArrayDesign, Block, Design
from marginfit.core.errors import InputError
from marginfit.core.types import Array
from marginfit.solvers.linear_svm.matrix import add_powers, operands

# Below this share of the mean square, a variance has lost too many digits.
_TRUSTED_VARIANCE = 1e-8
# Up to this many values, threads would cost more than they save.
_SERIAL_VALUES = 2**18


class Survey(NamedTuple):
    """Weighted summaries of a design. Without an intercept, all are taken about zero."""

    shift: Array  # The mean of each column that every row stores, and zero for the others.
    mean: Array
    variance: Array
    target_mean: float
    target_spread: float
    weight: float
    n_weighted: int  # The rows of positive weight.
    radius: float  # The root mean square distance of the rows from their mean.


def row_weights(block: Block) -> Array:
    """The block's weights, as an array even if they are all one."""
    return np.ones(len(block.y)) if block.weight is None else block.weight


def _powers(block: Block, shift: Array, target_shift: Array) -> tuple[Array, float, int]:
    """Sums, sums of squares and counts of stored values, for the columns and then the target."""
    weight = row_weights(block)
    count = int(np.count_nonzero(weight))
    sums = np.zeros((3, len(shift) + 1))
    add_powers(*operands(block.X), shift, weight, sums)
    if isinstance(block.X, np.ndarray):
        sums[2] = count
    target_sums = np.zeros((2, 1))
    add_powers(block.y, None, target_shift, weight, target_sums)
    sums[:, -1] = target_sums[0, 0], target_sums[1, 0], count
    return sums, float(weight.sum()), count


def _sum_powers(design: Design, origin: Array) -> tuple[Array, float, int]:
    if isinstance(design, ArrayDesign) and design.X.size <= _SERIAL_VALUES:
        return _powers(Block(design.by_rows, design.y, design.weight, 0), origin[:-1], origin[-1:])
    return design.reduce(_powers, origin[:-1], origin[-1:]) or (origin, 0.0, 0)


def survey_design(design: Design, fit_intercept: bool) -> Survey:
    """Summarise the design in one pass, or two if its columns lie far from zero."""
    if design.n_targets != 1:
        raise InputError(f"A linear SVM takes one target, not {design.n_targets}.")
    origin = np.zeros(design.n_columns + 1)
    sums, weight, count = _sum_powers(design, origin)
    if not math.isfinite(sums.sum()):
        design.require_finite()
        raise InputError("The squares of the values in X or y overflow. Rescale them.")
    if count == 0:
        raise InputError("There is no row of positive weight.")
    mean, squares = sums[:2] / weight
    if not fit_intercept:
        mean = origin
    shift = mean * (sums[2] == count)
    variance = squares - mean * mean
    if (variance < _TRUSTED_VARIANCE * squares).any():
        rest, squares = _sum_powers(design, shift)[0][:2] / weight
        variance, mean = np.maximum(squares - rest * rest, 0.0), shift + rest
        shift = mean * (sums[2] == count)
    spread, radius = math.sqrt(variance[-1]), math.sqrt(variance[:-1].sum())
    return Survey(
        shift[:-1], mean[:-1], variance[:-1], float(mean[-1]), spread, weight, count, radius
    )
