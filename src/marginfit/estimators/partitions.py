"""Predictions for rows that are not in memory: lazy on Dask, and batch by batch on a design."""

import copy
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.utils.validation import check_is_fitted

from marginfit.core.design import Block, Design
from marginfit.core.inputs import column_names_of, is_dask, require_columns
from marginfit.core.threads import use_threads
from marginfit.core.types import Array, Matrix

Method = TypeVar("Method", bound=Callable[..., Any])


def over_partitions(method: Method) -> Method:
    """Let a method that maps rows to an array take a design, or a Dask array or data frame."""

    @wraps(method)
    def dispatch(self: Any, X: Any, *args: Any, **settings: Any) -> Any:
        if type(X) is np.ndarray or not (isinstance(X, Design) or is_dask(X)):
            return method(self, X, *args, **settings)
        check_is_fitted(self)
        call = _OnRows(self, method.__name__, args, settings)
        if isinstance(X, Design):
            require_columns(self, X.n_columns, X.column_names)
            return np.concatenate(X.reduce(_on_block, call) or [call.nothing])

        from marginfit.core.dask_design import as_number_array

        rows = as_number_array(X)
        require_columns(self, rows.shape[1] if rows.ndim == 2 else 1, column_names_of(X))
        shape = call.nothing.shape[1:]
        return rows.map_blocks(
            call,
            chunks=(rows.chunks[0], *((size,) for size in shape)),
            drop_axis=None if shape else 1,
            meta=call.nothing,
            token=method.__name__,
        )

    return cast(Method, dispatch)


class _OnRows:
    """A method of a snapshot of the estimator, which a later fit does not change."""

    def __init__(
        self, estimator: Any, name: str, args: tuple[Any, ...], settings: dict[str, Any]
    ) -> None:
        self.estimator = copy.deepcopy(estimator)
        vars(self.estimator).pop("feature_names_in_", None)  # Checked once, not in each block.
        self.name, self.args, self.settings = name, args, settings
        self.nothing = self(np.zeros((1, estimator.n_features_in_)))[:0]

    def __call__(self, X: Matrix) -> Array:
        if not X.shape[0]:
            return self.nothing
        with use_threads(1):
            return getattr(self.estimator, self.name)(X, *self.args, **self.settings)


def _on_block(block: Block, call: _OnRows) -> list[Array]:
    return [call(block.X)]
