"""Rows in Dask arrays and data frames, reduced in a tree where they lie.

Dask is optional, so this module is imported only once a Dask collection or scheduler is met.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, TypeVar

import dask
import dask.array as da
import numpy as np
from dask.delayed import delayed

from marginfit.core.design import ArrayDesign, Design, call_at_offset, merge_all
from marginfit.core.errors import InputError
from marginfit.core.inputs import (
    as_matrix,
    column_names_of,
    is_dask,
    label_totals,
    require_rows,
    require_valid_weights,
)
from marginfit.core.threads import use_threads
from marginfit.core.types import Array

Result = TypeVar("Result")

_FAN_IN = 8


class _Call:
    """A function with its last arguments. Dask ships it to each worker once, unexamined."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self.function, self.args = function, args


def _run(call: _Call, *inputs: Any) -> Any:
    with use_threads(1):  # The scheduler already runs a task on each core.
        return call.function(*inputs, *call.args)


def _merge(*results: Any) -> Any:
    return merge_all(results)


def reduce_tasks(
    function: Callable[..., Result], inputs: Sequence[Sequence[Any]], *args: Any, client: Any = None
) -> Result:
    """Merge `function(*each, *args)` over `inputs`, which may hold delayed values.

    The tree depends on the number of inputs alone, so the result does not depend on the workers.
    """
    call = delayed(_Call(function, args), traverse=False)
    run, merge = delayed(_run), delayed(_merge)
    level = [run(call, *each) for each in inputs] or [merge()]
    while len(level) > 1:
        level = [merge(*level[i : i + _FAN_IN]) for i in range(0, len(level), _FAN_IN)]
    # The partitions' own graphs were optimised when they became delayed values.
    return level[0].compute(optimize_graph=False, scheduler=client)


def as_number_array(values: Any) -> Any:
    """A Dask array of numbers, cut into whole rows. Nothing is computed."""
    if hasattr(values, "to_dask_array"):
        dtypes = dict(values.dtypes) if values.ndim == 2 else {values.name: values.dtype}
        for name, dtype in dtypes.items():
            if dtype.kind not in "biuf":
                raise InputError(
                    f"Column {name!r} holds {dtype}, not numbers. Encode it or leave it out."
                )
        is_single = all(dtype == np.float32 for dtype in dtypes.values())
        values = values.astype(np.float32 if is_single else np.float64).to_dask_array()
    if values.dtype.kind not in "biuf":
        raise InputError(f"The Dask array holds {values.dtype}, not real numbers.")
    return values.rechunk({1: -1}) if values.ndim == 2 and values.numblocks[1] > 1 else values


def _partitions(array: Any) -> list[Any]:
    return list(array.to_delayed().ravel())


def _length(partition: Any) -> list[int]:
    return [partition.shape[0]]


def _with_lengths(array: Any, lengths: Sequence[int] = ()) -> Any:
    """The array, with the lengths of its partitions known. Unless given, that may take a pass."""
    if not np.isnan(array.shape[0]):
        return array
    lengths = tuple(lengths or reduce_tasks(_length, [[each] for each in _partitions(array)]))
    return da.Array(array.dask, array.name, (lengths, *array.chunks[1:]), meta=array)


def _cut_like(values: Any, lengths: tuple[int, ...], *, labels: bool = False) -> list[Any]:
    """Targets or weights, lazy or not, as partitions of the given lengths."""
    if values is None or np.ndim(values) == 0:
        return [values] * len(lengths)
    if not is_dask(values):
        values = da.from_array(np.array(values), chunks=-1, name=False)
    if not labels:
        values = as_number_array(values)
    elif hasattr(values, "to_dask_array"):
        is_plain = values.ndim == 1 and isinstance(values.dtype, np.dtype)
        with dask.config.set({"dataframe.convert-string": False}):
            values = (values if is_plain else values.astype(object)).to_dask_array()
    array = _with_lengths(values)
    require_rows(array, sum(lengths))
    return _partitions(array if array.chunks[0] == lengths else array.rechunk({0: lengths}))


def _as_weights(weight: Any, n_rows: int, start: int) -> Array | None:
    if weight is None:
        return None
    values = np.ascontiguousarray(np.broadcast_to(weight, n_rows), dtype=np.float64)
    require_valid_weights(values, start)
    return values


def _count_labels(y: Any, weight: Any, start: int) -> dict[Any, float]:
    return label_totals(np.ravel(y), _as_weights(weight, len(y), start))


def _reduce_partition(
    X: Any,
    y: Any,
    weight: Any,
    start: int,
    classes: Array | None,
    function: Callable[..., Result],
    args: tuple[Any, ...],
) -> Result:
    if y is not None:
        coded = y if classes is None else np.searchsorted(classes, np.asarray(y))
        y = np.ascontiguousarray(np.ma.filled(coded.astype(np.float64, copy=False), np.nan))
    rows = ArrayDesign(as_matrix(X), y, _as_weights(weight, X.shape[0], start))
    return rows.reduce(call_at_offset, start, function, args)


def _reduce_if_aligned(
    X: Any, y: Any, weight: Any, function: Callable[..., Result], args: tuple[Any, ...]
) -> tuple[Result | None, list[int], int]:
    """A partition's result and length, and 1 if it cannot be reduced without its place."""
    if any(np.ndim(each) and len(each) != X.shape[0] for each in (y, weight)):
        return None, _length(X), 1
    try:
        result = _reduce_partition(X, y, weight, 0, None, function, args) if X.shape[0] else None
    except InputError:  # Its message would name the wrong row.
        return None, _length(X), 1
    return result, _length(X), 0


class DaskDesign(Design):
    """The partitions of a Dask array or data frame, which each pass computes anew.

    `y` and `weight` may be lazy or in memory, and cut in any way. If y holds `labels`, a pass
    over it finds the classes, and the blocks hold their codes. The lengths of a data frame's
    partitions take a pass too, but only for work that needs to number the rows.
    """

    def __init__(self, X: Any, y: Any = None, weight: Any = None, *, labels: bool = False) -> None:
        if X.ndim != 2:
            raise InputError(f"X must have two dimensions, but this Dask collection has {X.ndim}.")
        if weight is not None and np.ndim(weight) > 1:
            raise InputError("sample_weight must have one value for each row.")
        self._X, self._y, self._weight, self._labels = as_number_array(X), y, weight, labels
        self.n_columns, self.column_names = self._X.shape[1], column_names_of(X)
        self.n_targets = 0 if y is None else 1 if np.ndim(y) == 1 else int(np.shape(y)[1])
        self._require_values()
        self._classes = None
        if labels:
            totals = reduce_tasks(_count_labels, [each[1:] for each in self._rows])
            self.class_totals = dict(sorted(totals.items()))
            self._classes = np.array(list(self.class_totals))

    def _require_values(self) -> None:
        if 0 in self._X.shape:
            raise InputError(f"X has shape {self._X.shape}, but a row and a column are needed.")

    def _lengths(self) -> tuple[int, ...]:
        self._X = _with_lengths(self._X)
        self._require_values()
        return self._X.chunks[0]

    @property
    def n_rows(self) -> int:  # type: ignore[override]
        return sum(self._lengths())

    @cached_property
    def _rows(self) -> list[tuple[Any, Any, Any, int]]:
        """X, y, the weights and the first row of each partition that has rows."""
        lengths = self._lengths()
        starts = accumulate(lengths[:-1], initial=0)
        y = _cut_like(self._y, lengths, labels=self._labels)
        rows = zip(_partitions(self._X), y, _cut_like(self._weight, lengths), starts, strict=True)
        return [each for each, length in zip(rows, lengths, strict=True) if length]

    def reduce(self, function: Callable[..., Result], *args: Any) -> Result:
        return reduce_tasks(_reduce_partition, self._rows, self._classes, function, args)

    def reduce_to_moments(
        self, function: Callable[..., Result], *args: Any, numbered: bool = True
    ) -> Result:
        count = self._X.npartitions
        others = [each for each in (self._y, self._weight) if each is not None]
        look_aligned = all(is_dask(e) and as_number_array(e).npartitions == count for e in others)
        if not numbered and look_aligned and np.isnan(self._X.shape[0]):
            columns = [
                [None] * count if each is None else _partitions(as_number_array(each))
                for each in (self._X, self._y, self._weight)
            ]
            found: Any = reduce_tasks(
                _reduce_if_aligned, [*zip(*columns, strict=True)], function, args
            )
            result, lengths, n_failed = found
            self._X = _with_lengths(self._X, lengths)
            if not n_failed:
                return result
        return self.reduce(function, *args)
