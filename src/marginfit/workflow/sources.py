"""From what users pass, a frame or the name of a file, to rows."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from marginfit.core.errors import InputError
from marginfit.io.columns import is_text
from marginfit.io.formats import select_columns
from marginfit.io.infer import Judge
from marginfit.io.names import find_names
from marginfit.io.options import ColumnType
from marginfit.io.pieces import convert_columns
from marginfit.io.read import ReadOptions
from marginfit.workflow.cells import sparse_column
from marginfit.workflow.encoding import Encoding
from marginfit.workflow.file_rows import file_rows
from marginfit.workflow.options import TableOptions, match_columns
from marginfit.workflow.rows import Rows, spread_rows
from marginfit.workflow.wording import quoted

SPARSE_FEATURES = "features"
_JUDGED_ROWS = 2000


def as_rows(data: Any, read: ReadOptions) -> Rows:
    """The rows of a file, a sample, a data frame, an Arrow table or a dict of columns."""
    if isinstance(data, Rows):
        return data
    paths = data if isinstance(data, list | tuple) else [data]
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        return _typed(*_as_table(data, read), read)
    if isinstance(found := file_rows(data, read), Rows):
        return found
    table, names = found.table, found.names
    if found.sparse_features is not None:
        table = table.append_column(SPARSE_FEATURES, sparse_column(found.sparse_features))
        names = tuple(table.column_names)
    return Rows.of(
        table,
        names=names,
        notes=found.notes,
        skipped_rows=found.skipped_rows,
        default_target=found.default_target,
    )


def _as_table(frame: Any, read: ReadOptions) -> tuple[pa.Table, list[str]]:
    """The columns of a frame that are wanted, and the names of them all."""
    is_pandas = hasattr(frame, "iloc") and hasattr(frame, "columns")
    try:
        table = None if is_pandas else pa.table(frame)
    except (TypeError, ValueError, pa.ArrowException) as error:
        reason = "; ".join(map(str, error.args))
        raise InputError(f"The data must be a data frame or the name of a file: {reason}") from None
    names = list(map(str, frame.columns)) if table is None else table.column_names
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise InputError(f"Several columns are called {quoted(repeated)}. Rename them.")
    # Rows can only be counted in a column.
    wanted = set(select_columns(names, read) or names[:1])
    if table is None:
        columns = {str(n): _from_pandas(cells) for n, cells in frame.items() if str(n) in wanted}
    else:
        columns = {n: cells for n, cells in zip(names, table.columns, strict=True) if n in wanted}
    for name, cells in columns.items():
        if (type_ := _plain(cells.type)) != cells.type:
            columns[name] = cells.cast(type_)
    return pa.table(columns), names


def _from_pandas(cells: Any) -> Any:
    """A column, as Arrow holds it."""
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "fiu":
        return pa.array(cells.to_numpy())
    try:
        return pa.array(cells, from_pandas=True)
    except pa.ArrowException:  # Numbers mixed with words, which are judged as text.
        return pa.array(cells.astype("string"))


def _plain(type_: pa.DataType) -> pa.DataType:
    """Polars' string views lack most of Arrow's kernels."""
    if pa.types.is_dictionary(type_):
        return pa.dictionary(pa.int32(), _plain(type_.value_type))
    return pa.large_string() if type_ == pa.string_view() else type_


def _typed(table: pa.Table, names: list[str], read: ReadOptions) -> Rows:
    """A frame's text is judged as a file's is, so that it may hold dates or marked-up numbers."""
    forced = {have: read.types[want] for have, want in find_names(read.types, names).items()}
    # A categorical column has said what it is.
    texts = [
        each.name
        for each in table.schema
        if is_text(each.type)
        and forced.get(each.name, "text" if pa.types.is_dictionary(each.type) else None) != "text"
    ]
    some, judge = spread_rows(table.num_rows, _JUDGED_ROWS), Judge(read, None)
    samples = {name: table[name].take(some).combine_chunks().cast(pa.string()) for name in texts}
    verdicts = judge.judge(samples, forced, set())
    undecided = {n: table[n].cast(pa.string()).unique() for n in texts if verdicts[n].open}
    notes = []
    for name, verdict in (verdicts | judge.judge(undecided, forced, set())).items():
        if verdict.doubt:
            raise InputError(f"Column {name!r}: {verdict.doubt[1]}")
        notes += [verdict.note] if verdict.note else []
        if verdict.format.kind == "text":
            continue
        plan = [(0, replace(verdict.format, plain=False))]
        typed = convert_columns([table[name]], plan, lambda row: f"Row {row + 1}")
        table = table.set_column(table.schema.get_field_index(name), name, typed[name])
        if verdict.format.kind == "number" and name not in forced:
            notes.append(f"The text in {name!r} was read as numbers; --categorical keeps it text.")
    return Rows.of(table, names=names, notes=notes)


def with_parts(items: Sequence[str]) -> tuple[str, ...]:
    """Before the header is known, an item with commas may be one name or several."""
    return (*items, *(part.strip() for item in items for part in item.split(",")))


def training_rows(
    data: Any, options: TableOptions, read: ReadOptions | None
) -> tuple[Rows, TableOptions]:
    """The rows to learn from, and the options with their names matched to the columns."""
    read = read or ReadOptions()
    roles = [options.target, options.weights, options.cluster_by, options.group, options.time]
    as_text: dict[str, ColumnType] = dict.fromkeys(with_parts(options.categorical), "text")
    as_text |= dict.fromkeys(filter(None, [options.cluster_by, options.group]), "text")
    only = options.features and options.target and not options.interact
    options = replace(options, na=tuple(dict.fromkeys((*read.na, *options.na))))
    rows = as_rows(
        data,
        replace(
            read,
            na=options.na,
            types={**as_text, **read.types},
            drop=(*read.drop, *with_parts(options.drop)),
            columns=(*with_parts(options.features), *filter(None, roles)) if only else read.columns,
        ),
    )
    if options.target is None:
        options = replace(options, target=rows.default_target)
    return rows, match_columns(options, rows.names or rows.schema.names)


def new_rows(
    data: Any, encoding: Encoding, also: Mapping[str, ColumnType], read: ReadOptions | None
) -> tuple[Rows, dict[str, str]]:
    """Rows for a fitted model: its features, read as in training, and the columns in `also`.

    The dict gives the model's name for each of those columns that the rows have.
    """
    read = read or ReadOptions()
    types = {**also, **encoding.column_types()}
    rows = as_rows(
        data,
        replace(
            read,
            na=(*read.na, *encoding.na),
            types=types,
            columns=tuple(types),
            sparse=encoding.sparse is not None,
        ),
    )
    known_as = find_names([*also, *encoding.columns], rows.schema.names)
    found = set(known_as.values())
    if lacking := [name for name in encoding.columns if name not in found]:
        raise InputError(
            f"The model needs {quoted(lacking)}, which the data lacks. "
            f"Its columns are {quoted(rows.names, 30)}."
        )
    return rows, known_as
