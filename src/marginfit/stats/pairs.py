"""Correlations of chosen pairs of columns, each over the rows where both have a value."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from marginfit.core.design import Block
from marginfit.core.jit import jit, jit_fast
from marginfit.core.threads import map_tasks
from marginfit.core.types import Array

# A mean is an origin, which is a value from the data, plus an offset: so timestamps lose no
# digits when parts merge, and a constant column has a spread of exactly zero.
ROWS, WEIGHT, X_ORIGIN, X_OFFSET, Y_ORIGIN, Y_OFFSET, XX, YY, XY = range(9)
N_FIELDS = 9
_TILE_ROWS = 256
_PIECE_PRODUCTS = 2**26
_DENSE_VALUES = 2**20


@dataclass(frozen=True)
class PairMoments:
    """Mergeable means and centred second moments, of shape (columns, partners, fields)."""

    table: Array
    rows: int  # Those of positive weight, whether or not they miss values.

    def __add__(self, other: "PairMoments") -> "PairMoments":
        table = self.table.copy()
        _merge_tables(table.reshape(-1, N_FIELDS), other.table.reshape(-1, N_FIELDS))
        return PairMoments(table, self.rows + other.rows)


def pair_moments(block: Block) -> PairMoments:
    """Each column against the block's target or, if it has none, against each earlier column."""
    n_columns, has_target = block.X.shape[1], block.y.shape[1] > 0
    rows = len(block.y) if block.weight is None else int(np.count_nonzero(block.weight))
    is_sparse = sparse.issparse(block.X)
    if is_sparse and has_target and not (np.isnan(block.X.data).any() or np.isnan(block.y).any()):
        return PairMoments(_sparse_against_target(block), rows)
    table = np.zeros((n_columns, 1 if has_target else n_columns, N_FIELDS))
    most_rows = _PIECE_PRODUCTS // (n_columns * table.shape[1])
    if is_sparse or not has_target:
        most_rows = min(most_rows, _DENSE_VALUES // n_columns)
    for X, y, weight, _ in block.pieces(max(most_rows, 16)):
        X = X.toarray() if is_sparse else X
        partners = np.ascontiguousarray((y if has_target else X).T, dtype=np.float64)
        _add_pairs(X, partners, np.ones(len(y)) if weight is None else weight, table)
    return PairMoments(table, rows)


@np.errstate(all="ignore")
def _sparse_against_target(block: Block) -> Array:
    X, y, weight = block.X, block.y[:, 0], block.weight
    if weight is None:
        weight = np.ones(len(y))
    elif not weight.all():
        X, y, weight = X[weight > 0], y[weight > 0], weight[weight > 0]
    table = np.zeros((X.shape[1], N_FIELDS))
    if len(y):
        # A column that holds a zero is counted from it, and so stays sparse.
        is_full = np.bincount(X.indices, minlength=X.shape[1]) == len(y)
        origin = np.where(is_full, X[:1].toarray()[0], 0).astype(np.float64)
        shifted = sparse.csr_array((X.data - origin[X.indices], X.indices, X.indptr), X.shape)
        total = weight.sum()
        y_offset = weight @ (y - y[0]) / total
        centred = y - y[0] - y_offset
        offset = weight @ shifted / total
        table[:, [ROWS, WEIGHT, Y_ORIGIN, Y_OFFSET]] = len(y), total, y[0], y_offset
        table[:, X_ORIGIN], table[:, X_OFFSET] = origin, offset
        table[:, YY], table[:, XY] = weight @ centred**2, (weight * centred) @ shifted
        shifted.data **= 2
        table[:, XX] = weight @ shifted - total * offset**2
    return table[:, None]


@jit
def _merge(into: Array, part: Array) -> None:
    if part[ROWS] == 0:
        return
    if into[ROWS] == 0:
        into[X_ORIGIN], into[Y_ORIGIN] = part[X_ORIGIN], part[Y_ORIGIN]
    dx = (part[X_ORIGIN] - into[X_ORIGIN]) + (part[X_OFFSET] - into[X_OFFSET])
    dy = (part[Y_ORIGIN] - into[Y_ORIGIN]) + (part[Y_OFFSET] - into[Y_OFFSET])
    share = part[WEIGHT] / (into[WEIGHT] + part[WEIGHT])
    between = into[WEIGHT] * share
    into[ROWS] += part[ROWS]
    into[WEIGHT] += part[WEIGHT]
    into[X_OFFSET] += share * dx
    into[Y_OFFSET] += share * dy
    into[XX] += part[XX] + between * dx * dx
    into[YY] += part[YY] + between * dy * dy
    into[XY] += part[XY] + between * dx * dy


@jit
def _merge_tables(into: Array, parts: Array) -> None:
    for pair in range(len(into)):
        _merge(into[pair], parts[pair])


@jit_fast
def _add_pairs(X: Array, partners: Array, weight: Array, table: Array) -> None:
    x, part = np.empty(_TILE_ROWS), np.empty(N_FIELDS)
    for start in range(0, len(X), _TILE_ROWS):
        tile, w = X[start : start + _TILE_ROWS], weight[start : start + _TILE_ROWS]
        for column in range(X.shape[1]):
            for i in range(len(w)):
                x[i] = tile[i, column]
            for partner in range(min(column + 1, len(partners))):
                y = partners[partner, start : start + _TILE_ROWS]
                first = 0
                while first < len(w) and (
                    np.isnan(x[first]) or np.isnan(y[first]) or w[first] == 0
                ):
                    first += 1
                if first == len(w):
                    continue
                x0, y0 = x[first], y[first]
                rows = total = sx = sy = xx = yy = xy = 0.0
                for i in range(len(w)):
                    xi, yi, wi = x[i], y[i], w[i]
                    present = (xi == xi) & (yi == yi)
                    dx, dy = xi - x0 if present else 0.0, yi - y0 if present else 0.0
                    wi = wi if present else 0.0
                    rows += 1.0 if wi > 0 else 0.0
                    total += wi
                    sx += wi * dx
                    sy += wi * dy
                    xx += wi * dx * dx
                    yy += wi * dy * dy
                    xy += wi * dx * dy
                part[ROWS], part[WEIGHT], part[X_ORIGIN], part[Y_ORIGIN] = rows, total, x0, y0
                part[X_OFFSET], part[Y_OFFSET] = sx / total, sy / total
                part[XX], part[YY] = xx - sx * sx / total, yy - sy * sy / total
                part[XY] = xy - sx * sy / total
                _merge(table[column, partner], part)


def reranked_correlations(ranks: Array, partners: Array, wanted: Array) -> tuple[Array, Array]:
    """Spearman's coefficient and its number of rows, for the pairs that `wanted` marks.

    `ranks` and `partners` hold one ranked column in each row. Deleting the rows that a pair
    lacks changes its ranks, but not their order, so counting gives the new ones.
    """
    statistic, n_rows = np.zeros(wanted.shape), np.zeros(wanted.shape, np.int64)
    pairs = np.argwhere(wanted).copy()
    per_task = max(1, 2**20 // ranks.shape[1])
    map_tasks(
        lambda start: _rerank(ranks, partners, pairs[start : start + per_task], statistic, n_rows),
        range(0, len(pairs), per_task),
    )
    return statistic[wanted], n_rows[wanted]


@jit
def _rerank(ranks: Array, partners: Array, pairs: Array, statistic: Array, n_rows: Array) -> None:
    length = ranks.shape[1]
    # The whole part of an average rank identifies its group of ties.
    groups, spread = np.empty((2, length + 1), np.int32), np.empty(2)
    for pair in range(len(pairs)):
        column, partner = pairs[pair, 0], pairs[pair, 1]
        x, y = ranks[column], partners[partner]
        for group in range(length + 1):
            groups[0, group] = groups[1, group] = 0
        rows = 0
        for i in range(length):
            if x[i] == x[i] and y[i] == y[i]:
                groups[0, int(x[i])] += 1
                groups[1, int(y[i])] += 1
                rows += 1
        for side in range(2):
            below, squares = 0, 0.0
            for group in range(length + 1):
                size = groups[side, group]
                centred = 2 * below + size - rows
                groups[side, group] = centred
                squares += size * float(centred) ** 2
                below += size
            spread[side] = squares
        products = 0.0
        for i in range(length):
            if x[i] == x[i] and y[i] == y[i]:
                products += float(groups[0, int(x[i])]) * groups[1, int(y[i])]
        statistic[column, partner] = products / np.sqrt(spread[0] * spread[1])
        n_rows[column, partner] = rows
