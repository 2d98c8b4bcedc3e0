"""Pearson's and Spearman's correlation, between columns or with a target."""

from functools import partial
from typing import Any, NamedTuple, cast

import narwhals as nw
import numpy as np
from scipy import sparse

from marginfit.core.design import ArrayDesign, Block, Design, MappedDesign
from marginfit.core.errors import InputError
from marginfit.core.inputs import (
    as_lazy_rows,
    as_matrix,
    as_targets,
    column_names_of,
    require_in_memory,
)
from marginfit.core.memory import require_memory
from marginfit.core.moments import block_moments, require_room_for_moments
from marginfit.core.threads import thread_count
from marginfit.core.types import Array, Matrix
from marginfit.stats import pairs
from marginfit.stats.correlation_result import Correlation
from marginfit.stats.direct_correlation import SAFE_SIZES, direct_coefficients
from marginfit.stats.ranks import rank_columns
from marginfit.stats.significance import EXACT_ROWS, exact_pvalues, tie_patterns


class _Pass(NamedTuple):
    statistic: Array
    n_rows: Array
    complete: bool  # Every value was present, and every sum finite.
    doubtful: bool  # Some column is so near zero that its squares may have underflowed.


def pearson(X: Any, y: Any = None, *, nan_policy: str = "raise") -> Correlation:
    """Linear correlation between the columns of X, or of each column with y.

    Parameters
    ----------
    X : array, sparse matrix, data frame or Design
        A single vector is allowed with y. A design's target serves as y, and its weights apply.
    y : vector of numbers, optional
    nan_policy : "raise" or "omit"
        "omit" leaves out of each pair the rows where either value is missing.
    """
    design, is_vector = _as_design(X, y, nan_policy)
    statistic, n_rows = _correlate(design, nan_policy == "omit")
    place = 0 if is_vector else ...
    return Correlation("Pearson", statistic[place], n_rows[place], design.column_names)


def spearman(X: Any, y: Any = None, *, nan_policy: str = "raise") -> Correlation:
    """Rank correlation between the columns of X, or of each column with y.

    Ties get average ranks, and p-values are exact up to ten rows. The parameters are those of
    `pearson`, but the rows must be in memory and have no weights.
    """
    require_in_memory(X, "Spearman's correlation", "Pass a sample of them, or use pearson.")
    design, is_vector = _as_design(X, y, nan_policy)
    assert isinstance(design, ArrayDesign)
    if design.weight is not None:
        raise InputError("Spearman's correlation does not take weights.")
    targets = rank_columns(design.y) if design.n_targets else None
    ranked = ArrayDesign(rank_columns(design.X), targets, None, design.column_names)
    statistic, n_rows, complete, _ = _one_pass(ranked)
    if not complete:
        if nan_policy != "omit":
            _refuse_missing(ranked)
        if design.is_sparse:
            ranked = ArrayDesign(rank_columns(_dense(design.X)), targets)
        statistic, n_rows = _rerank_incomplete(ranked, statistic)
    exact = _exact_pvalues(ranked, statistic, n_rows) if n_rows.min() <= EXACT_ROWS else None
    place = 0 if is_vector else ...
    return Correlation(
        "Spearman",
        statistic[place],
        n_rows[place],
        design.column_names,
        None if exact is None else exact[place],
    )


def _as_design(X: Any, y: Any, nan_policy: str) -> tuple[Design, bool]:
    if nan_policy not in ("raise", "omit"):
        raise InputError(f"nan_policy must be 'raise' or 'omit'. Got {nan_policy!r}.")
    is_vector = False
    if (design := as_lazy_rows(X, y)) is not None:
        if (design is X and y is not None) or design.n_targets > 1:
            raise InputError("A design brings its own target, and there may be at most one.")
    else:
        if (names := column_names_of(X)) is not None:
            _refuse_text(X)
        if is_vector := names is None and not sparse.issparse(X) and np.ndim(X) == 1:
            if y is None:
                raise InputError("X is a single column: pass y, or a table of several columns.")
            X = np.asanyarray(X)[:, None]
        matrix = as_matrix(_unmasked(X))
        if y is not None:
            y = as_targets(_unmasked(y), matrix.shape[0], several=False)
        design = ArrayDesign(matrix, y, None, names)
    if isinstance(design, ArrayDesign) and design.n_rows < 2:
        raise InputError(f"A correlation needs at least 2 rows. Got {design.n_rows}.")
    return design, is_vector


def _unmasked(values: Any) -> Any:
    return values.astype(np.float64).filled(np.nan) if np.ma.is_masked(values) else values


def _refuse_text(frame: Any) -> None:
    schema = nw.from_native(frame).collect_schema()
    if text := [name for name, kind in schema.items() if kind in (nw.String, nw.Categorical)]:
        raise InputError(f"Correlation needs numbers, but {text} hold text. Drop or encode them.")


def _dense(X: Matrix) -> Array:
    if isinstance(X, np.ndarray):
        return X
    require_memory(16 * np.prod(X.shape), "Ranking pair by pair", "Impute the missing values.")
    return X.toarray()


def _refuse_missing(design: Design) -> None:
    try:
        design.require_finite()
    except InputError as error:
        hint = ' Or pass nan_policy="omit".' if "contains NaN" in str(error) else ""
        raise InputError(f"{error}{hint}") from None


def _correlate(design: Design, omit: bool) -> tuple[Array, Array]:
    """Pearson's coefficients and their numbers of rows. Clean data takes one pass."""
    found = _one_pass(design)
    if found.complete and not found.doubtful:
        return found.statistic, found.n_rows
    if not (found.complete or omit):
        _refuse_missing(design)
    extents = np.fmax.reduce(design.reduce(_extents))
    if np.isinf(extents).any():
        MappedDesign(design, _zero_missing, design.n_columns, design.column_names).require_finite()
    if extreme := ((extents > 0) & (extents < SAFE_SIZES[0]) | (extents > SAFE_SIZES[1])).any():
        design = MappedDesign(design, partial(_rescale, -np.frexp(extents)[1]), design.n_columns)
    if extreme or not (found.complete or design.n_targets):
        found = _one_pass(design, pairwise=omit)
    return found.statistic, found.n_rows


def _one_pass(design: Design, pairwise: bool = False) -> _Pass:
    """The coefficients. Against a target, or if `pairwise`, missing values are left out."""
    is_array = isinstance(design, ArrayDesign) and not pairwise
    if is_array and (direct := direct_coefficients(cast(ArrayDesign, design))) is not None:
        # Broadcasting saves memory, but takes longer than a small table does.
        is_small, shape = direct.size < 2**12, direct.shape
        counts = (
            np.full(shape, design.n_rows) if is_small else np.broadcast_to(design.n_rows, shape)
        )
        return _Pass(direct, counts, True, False)
    if design.n_targets or pairwise:
        size = 8 * pairs.N_FIELDS * design.n_columns ** (1 if design.n_targets else 2)
        require_memory(3 * size * thread_count(), "Correlating pair by pair", "Use fewer columns.")
        paired = design.reduce(pairs.pair_moments)
        fields = np.moveaxis(paired.table[:, 0] if design.n_targets else paired.table, -1, 0)
        products, n_rows = fields[pairs.XY], fields[pairs.ROWS].astype(np.int64)
        squares, centres = fields[[pairs.XX, pairs.YY]], fields[[pairs.X_ORIGIN, pairs.Y_ORIGIN]]
        left, right = squares
        complete = n_rows.min() == paired.rows
        if not design.n_targets:
            _mirror(n_rows)
    else:
        require_room_for_moments(design)
        moments = design.reduce(block_moments)
        products = moments.second_moments()
        n_rows = np.broadcast_to(moments.rows, products.shape)
        squares, centres, complete = products.diagonal(), moments.origin, True
        left, right = squares[:, None], squares
    with np.errstate(all="ignore"):
        statistic = products / np.sqrt(left)
        statistic /= np.sqrt(right)
    np.clip(statistic, -1, 1, out=statistic)
    if statistic.ndim == 2:
        _mirror(statistic)
        np.fill_diagonal(statistic, np.round(statistic.diagonal()))
    doubtful = (squares < SAFE_SIZES[0] ** 2) & (np.abs(centres) < SAFE_SIZES[0] * 1e20)
    complete = complete and np.isfinite(squares).all()
    return _Pass(statistic, n_rows, bool(complete), bool(doubtful.any()))


def _mirror(matrix: Array) -> None:
    np.copyto(matrix, matrix.T, where=~np.tri(len(matrix), dtype=bool))


def _extents(block: Block) -> list[Array]:
    """The largest size in each column of [X y], missing values aside."""
    if sparse.issparse(block.X):
        sizes = np.zeros(block.X.shape[1])
        np.fmax.at(sizes, block.X.indices, np.abs(block.X.data))
    else:
        sizes = np.fmax(np.fmax.reduce(block.X), -np.fmin.reduce(block.X))
    return [np.concatenate((sizes, np.fmax.reduce(np.abs(block.y))))]


def _zero_missing(block: Block) -> Block:
    X, y = block.X.copy(), block.y.copy()
    for values in (X.data if sparse.issparse(X) else X, y):
        values[np.isnan(values)] = 0
    return block._replace(X=X, y=y)


def _rescale(exponents: Array, block: Block) -> Block:
    X = block.X.astype(np.float64)
    values, columns = (X.data, X.indices) if sparse.issparse(X) else (X, slice(X.shape[1]))
    np.ldexp(values, exponents[columns], out=values)
    return block._replace(X=X, y=np.ldexp(block.y, exponents[X.shape[1] :]))


def _rerank_incomplete(ranked: ArrayDesign, statistic: Array) -> tuple[Array, Array]:
    """Replace the coefficients of the pairs that miss some rows."""
    columns = np.ascontiguousarray(ranked.X.T)
    partners = ranked.y.T if ranked.n_targets else columns
    wanted = np.isnan(columns).any(axis=1)[:, None] | np.isnan(partners).any(axis=1)
    if not ranked.n_targets:
        wanted = np.tril(wanted)
    n_rows = np.full(statistic.shape, ranked.n_rows)
    places = wanted.reshape(statistic.shape)
    statistic[places], n_rows[places] = pairs.reranked_correlations(columns, partners, wanted)
    if not ranked.n_targets:
        _mirror(statistic)
        _mirror(n_rows)
    return np.clip(statistic, -1, 1), n_rows


def _exact_pvalues(ranked: ArrayDesign, statistic: Array, n_rows: Array) -> Array:
    """The p-values of the pairs with few enough rows, and NaN for the others."""
    columns = _dense(ranked.X).T
    partners = ranked.y.T if ranked.n_targets else columns
    small = np.flatnonzero((n_rows <= EXACT_ROWS) & ~np.isnan(statistic))
    pvalues = np.full(statistic.shape, np.nan)
    is_complete = n_rows.min() == ranked.n_rows
    step = len(small) + 1 if is_complete else max(1, 2**20 // ranked.n_rows)
    for start in range(0, len(small), step):
        places = small[start : start + step]
        left, right = np.divmod(places, len(partners))
        if is_complete:
            patterns = tie_patterns(columns)[left], tie_patterns(partners)[right]
        else:
            x, y = columns[left], partners[right]
            patterns = tie_patterns(x + 0 * y), tie_patterns(y + 0 * x)
        pvalues.flat[places] = exact_pvalues(statistic.flat[places], *patterns)
    return pvalues
