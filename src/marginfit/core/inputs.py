"""From what users pass to checked arrays and designs."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np
from narwhals.dependencies import (
    is_pandas_dataframe,
    is_pandas_series,
    is_polars_dataframe,
    is_polars_series,
)
from scipy import sparse

from marginfit.core.design import ArrayDesign, Design
from marginfit.core.errors import InputError
from marginfit.core.memory import require_memory
from marginfit.core.types import Array, Matrix

_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
_POLARS_NUMBERS = {"Float64", "Float32", "Int64", "Int32", "Int16", "Int8", "UInt8", "Boolean"}


def _checks() -> Any:
    """scikit-learn's checks, which take most of a second to load. Statistics seldom need them."""
    return import_module("sklearn.utils.validation")


def _is_plain(values: Any, ndim: int) -> bool:
    """Whether scikit-learn's checks, which cost more than a tiny fit, have nothing to do."""
    return type(values) is np.ndarray and values.ndim == ndim and values.size > 0


def is_dask(values: Any) -> bool:
    """Whether this is a Dask collection, which scikit-learn's checks would load whole."""
    return hasattr(type(values), "__dask_graph__")


def column_names_of(X: Any) -> list[str] | None:
    """The column names of a data frame; None for anything else."""
    return [str(name) for name in X.columns] if hasattr(X, "columns") else None


def require_in_memory(rows: Any, what: str, remedy: str = "") -> None:
    """Refuse, before anything is read, rows that can only be passed over."""
    if is_dask(rows) or (isinstance(rows, Design) and not isinstance(rows, ArrayDesign)):
        remedy = remedy or "Load them, or a sample of them, first."
        raise InputError(f"{what} needs the rows in memory, not in a stream or in Dask. {remedy}")


def plain_array(values: Any) -> Any:
    """A list, or a column of a frame, as an array. Anything else is left as it is."""
    if type(values) is list or is_pandas_series(values) or is_polars_series(values):
        return np.asarray(values)
    return values


def as_matrix(X: Any, estimator: Any = None) -> Matrix:
    """X as a dense array or a canonical CSR or CSC matrix, of float64 or float32."""
    if _is_plain(X, 2) and X.dtype in _FLOATS:
        return X
    if not (sparse.issparse(X) and _is_ready_sparse(X)):
        require_in_memory(X, "This" if estimator is None else type(estimator).__name__)
        remedy = "Pass float32 or sparse data, or fewer rows."
        require_memory(_size_as_floats(X), "A copy of X as floats", remedy)
        if (numbers := _plain_numbers(X)) is not None:
            return numbers if numbers.dtype in _FLOATS else numbers.astype(np.float64)
        if np.ma.is_masked(X):
            raise InputError("X has masked values. Remove or impute them.")
        X = _checks().check_array(
            X,
            accept_sparse=("csr", "csc"),
            dtype=list(_FLOATS),
            ensure_all_finite=False,
            estimator=estimator,
            input_name="X",
        )
    if sparse.issparse(X) and not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def _size_as_floats(X: Any) -> int:
    """The bytes of the copy that a large array or frame of other types needs; else zero."""
    shape: Any = getattr(X, "shape", ())
    if len(shape) != 2 or shape[0] * shape[1] < 2**23 or sparse.issparse(X):
        return 0
    kinds = {str(kind).lower() for kind in getattr(X, "dtypes", [getattr(X, "dtype", "")])}
    return 0 if kinds in ({"float32"}, {"float64"}) else 8 * shape[0] * shape[1]


def _plain_numbers(X: Any) -> Array | None:
    """X as an array, if it is a frame, array or list that holds only ordinary numbers."""
    if is_pandas_dataframe(X):
        kinds = set(X.dtypes.to_numpy())
        if not all(isinstance(kind, np.dtype) and kind.kind in "fiub" for kind in kinds):
            return None
        X = X.to_numpy(np.float32 if kinds == {_FLOATS[1]} else np.float64)
    elif is_polars_dataframe(X) and set(map(str, set(X.dtypes))) <= _POLARS_NUMBERS:
        X = X.to_numpy()
    elif type(X) is list:
        X = np.asarray(X)
    return X if _is_plain(X, 2) and X.dtype.kind in "fiub" else None


def _is_ready_sparse(X: Any) -> bool:
    return X.format in ("csr", "csc") and X.dtype in _FLOATS and X.ndim == 2 and min(X.shape) > 0


def check_features(estimator: Any, X: Any, *, reset: bool) -> Matrix:
    """`as_matrix`, recording the columns on the estimator or checking them against it."""
    matrix, fitted = as_matrix(X, estimator), getattr(estimator, "feature_names_in_", None)
    # The usual cases are settled here, since scikit-learn's check takes longer than a small job.
    if is_pandas_dataframe(X) or is_polars_dataframe(X):
        names = X.columns if isinstance(X.columns, list) else X.columns.tolist()
        is_usual = set(map(type, names)) == {str} and len(set(names)) == len(names)
    else:
        names, is_usual = None, type(X) in (np.ndarray, list) or sparse.issparse(X)
    if is_usual and reset:
        _record_columns(estimator, matrix.shape[1], names)
    elif not (
        is_usual
        and matrix.shape[1] == estimator.n_features_in_
        and names == (None if fitted is None else list(fitted))
    ):
        _checks().validate_data(estimator, X, reset=reset, skip_check_array=True)
        if is_usual:  # Before 1.9, scikit-learn cannot read the names of newer Polars frames.
            require_columns(estimator, matrix.shape[1], names)
    return matrix


def _record_columns(estimator: Any, n_columns: int, names: Sequence[str] | None) -> None:
    estimator.n_features_in_ = n_columns
    vars(estimator).pop("feature_names_in_", None)
    if names is not None:
        estimator.feature_names_in_ = np.asarray(names, dtype=object)


def check_weights(sample_weight: Any, n_rows: int) -> Array | None:
    """Weights as a float64 vector: finite, not negative and not all zero."""
    if sample_weight is None:
        return None
    weight = np.asarray(sample_weight, dtype=np.float64)
    weight = np.full(n_rows, weight) if weight.ndim == 0 else np.ascontiguousarray(weight)
    if weight.shape != (n_rows,):
        raise InputError(f"sample_weight has shape {weight.shape}, but X has {n_rows} rows.")
    require_valid_weights(weight)
    if not weight.any():
        raise InputError("All sample weights are zero: at least one weight must be positive.")
    return weight


def require_valid_weights(weight: Array, first_row: int = 0) -> None:
    """Raise unless every weight is finite and not negative."""
    if not (weight.min() >= 0 and weight.max() < np.inf):
        row = int(np.argmin((weight >= 0) & np.isfinite(weight)))
        raise InputError(
            f"sample_weight is {weight[row]} in row {first_row + row}: "
            "weights must be finite and not negative."
        )


def label_totals(labels: Array, weight: Array | None) -> dict[Any, float]:
    """The weight of each class among some of the rows."""
    try:
        found, codes = np.unique(labels, return_inverse=True)
    except TypeError:
        raise InputError("y has missing labels, or labels of several types.") from None
    if found.dtype.kind == "f" and (odd := ~np.isfinite(found) | (found != found.round())).any():
        raise InputError(
            f"y holds {found[odd][0]}, which is no class: it is continuous or missing."
        )
    return dict(zip(found.tolist(), np.bincount(codes, weight).astype(float).tolist(), strict=True))


def require_rows(y: Array, n_rows: int) -> None:
    """Raise unless y has one row for each row of X."""
    if len(y) != n_rows:
        raise InputError(
            f"X and y have inconsistent numbers of samples: {n_rows} and {len(y)} rows."
        )


def require_target(estimator: Any, y: Any) -> None:
    """Raise if a supervised estimator was given no target."""
    if y is None:
        name = type(estimator).__name__
        raise InputError(f"{name} requires y to be passed, but the target y is None.")


def as_targets(y: Any, n_rows: int, *, several: bool) -> Array:
    """Numeric targets in float64 and C order: a vector or, if `several`, also a matrix."""
    plain = plain_array(y)
    if (_is_plain(plain, 1) or (several and _is_plain(plain, 2))) and plain.dtype.kind in "fiub":
        y = plain
    else:
        if np.ma.is_masked(y):
            raise InputError("y has masked values. Remove those rows.")
        y = _checks().check_array(
            y, dtype=np.float64, ensure_2d=False, ensure_all_finite=False, input_name="y"
        )
        y = y if several else _checks().column_or_1d(y, warn=True)
    targets = np.ascontiguousarray(y, dtype=np.float64)
    require_rows(targets, n_rows)
    return targets


def require_columns(estimator: Any, n_columns: int, names: Sequence[str] | None) -> None:
    """Raise unless these are the columns of the fit."""
    fitted = getattr(estimator, "feature_names_in_", None)
    if names is not None and fitted is not None:
        for given, expected in zip(names, fitted, strict=False):
            if given != expected:
                raise InputError(f"X has the column {given!r} where the fit had {expected!r}.")
    if n_columns != estimator.n_features_in_:
        raise InputError(f"X has {n_columns} columns, but the fit had {estimator.n_features_in_}.")


def as_lazy_rows(X: Any, y: Any = None) -> Design | None:
    """X as a design, with or without a target, if it is one or is a Dask collection."""
    if not is_dask(X):
        return X if isinstance(X, Design) else None
    from marginfit.core.dask_design import DaskDesign

    return DaskDesign(X, y)


def lazy_design(estimator: Any, X: Any, y: Any, weight: Any, *, labels: bool = False) -> Design:
    """The design for a Dask collection; or X itself, if it is a design already."""
    if isinstance(X, Design):
        if y is not None or weight is not None:
            raise InputError(
                "These rows carry their own target and weights, so pass neither y nor "
                "sample_weight. Name their columns in scan(target=..., weights=...)."
            )
        return X
    from marginfit.core.dask_design import DaskDesign

    require_target(estimator, y)
    return DaskDesign(X, y, weight, labels=labels)


def adopt_design(estimator: Any, design: Design, *, reset: bool = True) -> Design:
    """Record a ready design's columns on the estimator, or check them against it."""
    if reset:
        _record_columns(estimator, design.n_columns, design.column_names)
    else:
        require_columns(estimator, design.n_columns, design.column_names)
    return design


def as_design(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    several_targets: bool = False,
    reset: bool = True,
) -> tuple[Design, bool]:
    """The design for a regression, and whether y was a vector. X may already be a design."""
    if isinstance(X, Design) or is_dask(X):
        design = lazy_design(estimator, X, y, sample_weight)
        if not design.n_targets:
            raise InputError("These rows have no target. Name it in scan(target=...).")
        if design.n_targets > 1 and not several_targets:
            raise InputError(f"This takes one target, but y has {design.n_targets}.")
        if any(isinstance(label, str) for label in design.class_totals or ()):
            raise InputError("The target holds text, so it is classes. Use a classifier.")
        is_vector = design.n_targets == 1 and not (several_targets and np.ndim(y) == 2)
        return adopt_design(estimator, design, reset=reset), is_vector
    require_target(estimator, y)
    matrix = check_features(estimator, X, reset=reset)
    targets = as_targets(y, matrix.shape[0], several=several_targets)
    weight = check_weights(sample_weight, matrix.shape[0])
    names = getattr(estimator, "feature_names_in_", None)
    return ArrayDesign(matrix, targets, weight, names), targets.ndim == 1
