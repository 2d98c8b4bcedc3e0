"""From the cells of an Arrow column to numbers or labels."""

from collections.abc import Sequence
from functools import cache
from itertools import compress
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from scipy import sparse

from marginfit.core.errors import InputError
from marginfit.core.types import Array, Matrix

Kind: TypeAlias = Literal["number", "date", "text", "sparse", "other"]

MICROSECONDS_A_DAY = 86_400e6
_FLOAT = pa.float64()
_PLAIN_TYPES = (_FLOAT, pa.float32(), pa.int64())
_SPARSE_TYPE = pa.large_list(pa.struct([("column", pa.int64()), ("value", pa.float64())]))
_NUMBER_TYPES = (
    pa.types.is_floating,
    pa.types.is_integer,
    pa.types.is_boolean,
    pa.types.is_decimal,
    pa.types.is_null,
    pa.types.is_time,
    pa.types.is_duration,
)


class Labels(NamedTuple):
    """A column as positions in `levels`, with -1 for a missing cell."""

    codes: Array
    levels: list[str]


@cache
def kind_of(type_: pa.DataType) -> Kind:
    """What a column of this type holds."""
    if any(is_type(type_) for is_type in _NUMBER_TYPES):
        return "number"
    if pa.types.is_timestamp(type_) or pa.types.is_date(type_):
        return "date"
    if type_ in (pa.string(), pa.large_string()) or pa.types.is_dictionary(type_):
        return "text"
    return "sparse" if type_ == _SPARSE_TYPE else "other"


@cache
def numeric_marks(na: tuple[str, ...]) -> list[float]:
    marks = []
    for mark in na:
        try:
            marks.append(float(mark))
        except ValueError:
            continue
    return marks


def numbers(table: pa.Table, name: str, na: Sequence[str] = ()) -> Array:
    """A column in float64, with NaN for missing cells. The result may be read-only.

    Dates are microseconds since 1970, times of day are hours, and durations are seconds.
    """
    column = table[name]
    type_ = column.type
    if kind_of(type_) == "date":
        return _microseconds(column, pa.timestamp("us", getattr(type_, "tz", None)))
    if pa.types.is_time(type_):
        return _microseconds(column, pa.time64("us")) / 3600e6
    if pa.types.is_duration(type_):
        return _microseconds(column, pa.duration("us")) / 1e6
    if kind_of(type_) == "text":
        codes, levels = labels(table, name, na)
        return np.array([*(_parse(level, name) for level in levels), np.nan])[codes]
    column = column if type_ == _FLOAT else column.cast(_FLOAT, safe=False)
    values = (column.chunk(0) if column.num_chunks == 1 else column).to_numpy(zero_copy_only=False)
    if marks := numeric_marks(tuple(na)):
        stored = np.array(marks, np.float32 if type_ == pa.float32() else np.float64)
        return np.where(np.isin(values, stored), np.nan, values)
    return values


def stored_numbers(table: pa.Table, name: str, na: Sequence[str] = ()) -> tuple[Array, bool]:
    """`numbers`, left in place and in their own type if they are plain; and if NaN is likely."""
    column = table[name]
    if na or column.null_count or column.num_chunks != 1 or column.type not in _PLAIN_TYPES:
        return numbers(table, name, na), True
    return column.chunk(0).to_numpy(), False


def plain_matrix(table: pa.Table, names: Sequence[str]) -> Array | None:
    """The columns in Fortran order with NaN for missing cells; None unless all are plain numbers.

    The matrix is float32 if every column is, and otherwise float64.
    """
    columns = table.select(names)
    if not (columns.num_rows and names and all(k in _PLAIN_TYPES for k in columns.schema.types)):
        return None
    (batch,) = columns.combine_chunks().to_batches()
    return batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()


def decoded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A column with its values in place of any dictionary's codes."""
    is_coded = pa.types.is_dictionary(column.type)
    return column.cast(column.type.value_type) if is_coded else column


def _microseconds(column: pa.ChunkedArray, type_: pa.DataType) -> Array:
    return column.cast(type_, safe=False).cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy()


def _parse(cell: str, name: str) -> float:
    try:
        return float(cell)
    except ValueError:
        raise InputError(
            f"The column {name!r} must hold numbers, but has {cell!r}. "
            "If that marks a missing value, name it with --na."
        ) from None


def labels(table: pa.Table, name: str, na: Sequence[str] = ()) -> Labels:
    """A column as categories. Levels are text without padding; they may repeat or be unused."""
    column = table[name]
    if pa.types.is_null(column.type) or not len(column):
        return Labels(np.full(len(column), -1), [])
    encoded = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
    encoded = encoded.chunk(0) if encoded.num_chunks == 1 else encoded.combine_chunks()
    indices, cells = encoded.indices, encoded.dictionary
    codes = (indices.cast(pa.int32()).fill_null(-1) if indices.null_count else indices).to_numpy()
    spelled = cells if kind_of(cells.type) == "text" else cells.cast(pa.large_string())
    levels = [(level or "").strip() for level in spelled.to_pylist()]
    absent = np.array([not level or level in na for level in levels], dtype=bool)
    if kind_of(cells.type) == "number":
        absent |= np.isnan(numbers(pa.table({name: cells}), name, na))
    if absent.any():
        codes = np.append(np.where(absent, -1, np.cumsum(~absent) - 1), -1)[codes]
        levels = list(compress(levels, ~absent))
    return Labels(codes.astype(np.intp), levels)


def is_missing(table: pa.Table, name: str, na: Sequence[str] = ()) -> Array:
    """Which cells of a column are missing."""
    if kind_of(table[name].type) == "text":
        return labels(table, name, na).codes < 0
    return np.isnan(numbers(table, name, na))


def sparse_column(matrix: Matrix) -> pa.Array:
    """A CSR matrix as one column, whose cells list the stored values of a row."""
    entries = pa.StructArray.from_arrays(
        [matrix.indices.astype(np.int64), matrix.data.astype(np.float64)], ["column", "value"]
    )
    return pa.LargeListArray.from_arrays(matrix.indptr.astype(np.int64), entries)


def sparse_matrix(table: pa.Table, name: str, width: int = 0) -> Matrix:
    """The CSR matrix behind a `sparse_column`, with at least `width` columns."""
    cells = table[name].combine_chunks()
    columns, values = (part.to_numpy() for part in cells.flatten().flatten())
    pointers = cells.offsets.to_numpy()
    shape = len(cells), max(width, int(columns.max(initial=0)) + 1)
    return sparse.csr_array((values, columns, pointers - pointers[0]), shape=shape)
