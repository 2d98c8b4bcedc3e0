"""Moments of dense arrays with so few rows that merging those of blocks would be the main cost."""

from typing import Any, TypeGuard

import numpy as np

from marginfit.core.design import ArrayDesign, Block, Design
from marginfit.core.moments import (
    Moments,
    Precision,
    block_moments,
    first_precision,
    moments_of,
    require_finite_moments,
    require_room_for_moments,
)
from marginfit.core.products import column_products
from marginfit.core.threads import serial_blas
from marginfit.core.types import Array

_EPSILON = 2.0**-52
# Up to this many products, and values, a second thread saves less time than it costs.
_SERIAL_WORK, _SERIAL_VALUES = 2**24 + 2**23, 2**18
_MANY_COLUMNS = 160
_ENOUGH_ROWS = 32
_FEW_ROWS_PER_COLUMN = 8


def is_dense_array(design: Design) -> TypeGuard[ArrayDesign]:
    """Whether the rows are one NumPy array."""
    return isinstance(design, ArrayDesign) and isinstance(design.X, np.ndarray)


def is_short(design: Design) -> TypeGuard[ArrayDesign]:
    """Whether a copy of the rows is about as small as the summaries that threads would merge."""
    return is_dense_array(design) and design.n_rows <= _FEW_ROWS_PER_COLUMN * design.n_columns


def central_values(values: Any, weight: Array | None) -> Array:
    """A point near the weighted mean of each column; exactly its value, for a constant one."""
    if weight is None and isinstance(values, np.ndarray) and len(values) >= 8 * _ENOUGH_ROWS:
        values = values[::8]  # Their mean is within three standard deviations of that of all.
    n_rows = values.shape[0]
    shares = np.full(n_rows, 1 / n_rows) if weight is None else weight / weight.sum()
    if isinstance(values, np.ndarray):
        mean = shares @ values if values.dtype == np.float64 else np.einsum("i,ij", shares, values)
        row = values[0 if weight is None else weight.argmax()]
    else:
        mean, row = shares @ values, values[[int(shares.argmax())]].toarray()[0]
    np.copyto(mean, row, where=np.abs(mean - row) <= n_rows * _EPSILON * np.abs(mean))
    return mean


def shifted_rows(block: Block, origin: Array) -> Array:
    """The rows √s [X - origin, y - origin, 1], as a dense copy."""
    X = block.X if isinstance(block.X, np.ndarray) else block.X.toarray()
    n_rows, n_columns = X.shape
    rows = np.empty((n_rows, len(origin) + 1), order="F" if X.flags.f_contiguous else "C")
    np.subtract(X, origin[:n_columns], out=rows[:, :n_columns])
    if len(origin) > n_columns:
        np.subtract(block.y, origin[n_columns:], out=rows[:, n_columns:-1])
    rows[:, -1] = 1.0
    if block.weight is not None:
        rows *= np.sqrt(block.weight)[:, None]
    return rows


def moments_from_sums(design: ArrayDesign, origin: Array, sums: Array) -> Moments:
    """The checked moments of an array, from double-double sums of float64 accuracy."""
    positive = None if design.weight is None else design.weight[design.weight > 0]
    moments = Moments(
        design.n_columns,
        design.n_rows if positive is None else len(positive),
        origin,
        sums,
        False,
        float(np.finfo(design.X.dtype).eps),
        0.0 if positive is None else float(np.log(positive).sum()),
    )
    return require_finite_moments(moments, design)


def quick_moments(design: Design, precision: Precision | None = None) -> Moments:
    """`moments_of`, by default at the first precision to try, by the quickest route.

    A dense array is always summed at working precision or better.
    """
    if not is_dense_array(design):
        return moments_of(design, precision or first_precision(design))
    whole, size = Block(design.X, design.y, design.weight, 0), design.n_columns + design.n_targets
    if size >= _MANY_COLUMNS and is_short(design):
        require_room_for_moments(design)
        sums = np.zeros((2, size + 1, size + 1))
        with serial_blas(), np.errstate(all="ignore"):
            origin = np.concatenate([central_values(part, design.weight) for part in whole[:2]])
            column_products(shifted_rows(whole, origin), sums[0])
        return moments_from_sums(design, origin, sums)
    if design.n_rows * size <= _SERIAL_VALUES and design.n_rows * size**2 <= _SERIAL_WORK:
        return require_finite_moments(block_moments(whole), design)
    return moments_of(design)
