"""Parquet files, read in batches however large their row groups are."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from marginfit.core.errors import InputError
from marginfit.io.column_store import ColumnStore
from marginfit.io.columns import is_text
from marginfit.io.dates import TIMESTAMP
from marginfit.io.names import unique_names
from marginfit.io.pieces import Batch, Piece, Plan, convert_columns
from marginfit.io.streams import Stream

# A page as stored and as unpacked, and a dictionary, at the usual limit of 1 MB each.
_COLUMN_BYTES = 3 * 2**20
_AMPLE_ROWS = 2**16
_PANDAS_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


@cache
def simple_type(kind: pa.DataType) -> pa.DataType | None:
    """The type in which a column is read, or None if it is no number, text, truth or time."""
    if pa.types.is_dictionary(kind):
        return simple_type(kind.value_type)
    if is_text(kind) or pa.types.is_time(kind):
        return pa.string()
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return TIMESTAMP
    if kind in (pa.float32(), pa.bool_(), pa.null()):
        return kind
    if pa.types.is_integer(kind) and kind != pa.uint64():
        return pa.int64()
    numeric = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_duration)
    return pa.float64() if any(test(kind) for test in numeric) else None


def _simplify(column: Any) -> Any:
    if pa.types.is_duration(column.type):
        ticks = column.cast(pa.duration("us"), safe=False).cast(pa.int64())
        return pc.divide(ticks.cast(pa.float64(), safe=False), 1e6)
    kind = simple_type(column.type)
    return column if column.type == kind or is_text(column.type) else column.cast(kind, safe=False)


@contextmanager
def _reading(label: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
        raise InputError(f"{label} is truncated or damaged, and cannot be read: {error}") from error


@lru_cache(maxsize=4)
def _footer(path: str, size: int, modified: int) -> Any:
    """Shared by a file's pieces, yet not kept for every file: it grows with the rows."""
    return pyarrow.parquet.read_metadata(path)


@dataclass(frozen=True)
class RowGroups:
    """Consecutive row groups of one file."""

    file: "ParquetFile"
    groups: range
    first_row: int
    n_rows: int
    # Whether PyArrow's own threads decode the columns side by side.
    threaded: bool = False
    # If set, columns are decoded one after another, and so many rows of each are kept at a time.
    held_rows: int | None = None
    store: ColumnStore = field(default_factory=ColumnStore, compare=False)

    def paging_bytes(self, plan: Plan) -> int:
        """What decoding all columns side by side holds besides the batch: some pages of each."""
        longest = max(self.file.group_lengths[group] for group in self.groups)
        return len(plan) * min(_COLUMN_BYTES, 3 * 8 * longest)

    def batch_rows(self, plan: Plan, batch_bytes: int) -> int:
        """The length of a batch.

        Each column of each batch costs some microseconds, so wide ones are made larger, unless
        missing cells are going to make their users copy them.
        """
        rows = max(256, batch_bytes // (8 * len(plan)))
        if rows < min(self.n_rows, _AMPLE_ROWS) and self._is_complete():
            return min(4 * rows, _AMPLE_ROWS)
        return rows

    def _is_complete(self) -> bool:
        with _reading(self.file.label), self.file.open() as reader:
            groups = [*map(reader.metadata.row_group, self.groups)]
        found = (group.column(i).statistics for group in groups for i in range(group.num_columns))
        return all(each is not None and each.null_count == 0 for each in found)

    def read(self, plan: Plan, batch_bytes: int) -> Iterator[Batch]:
        file, start = self.file, self.first_row
        wanted = [file.stored[i] for i, _ in plan if i < len(file.stored)]
        texts = [name for name in wanted if is_text(file.schema.field(name).type)]
        # Numbers that need no conversion pass through without a step for each column.
        plain = [(f.name, f.arrow_type) for _, f in plan if f.kind == "number" and not f.na]
        ready = pa.schema(plain) if len(plain) == len(plan) else None
        rows, is_whole = self.batch_rows(plan, batch_bytes), self.held_rows == self.n_rows
        with _reading(file.label), file.open(texts, paged=not is_whole) as reader:
            if self.held_rows is None or not wanted:
                batches = reader.iter_batches(rows, self.groups, wanted, self.threaded)
                tables: Iterator[pa.Table] = (pa.Table.from_batches([batch]) for batch in batches)
            else:
                tables = self._by_columns(reader, wanted, rows, self.held_rows)
            for table in tables:
                yield Batch(self._convert(table, plan, ready, start))
                start += table.num_rows

    def _by_columns(
        self, reader: Any, names: list[str], rows: int, held: int
    ) -> Iterator[pa.Table]:
        """One column's pages stay in cache, which makes this a third faster than side by side.

        A column can only be decoded from its start, so holding less than all rows costs time.
        """
        held = rows * max(1, -(-held // rows) if held >= self.n_rows else held // rows)
        for turn in range(-(-self.n_rows // held)):
            stretches = (reader.iter_batches(held, self.groups, [name], False) for name in names)
            columns = (next(islice(each, turn, None))[0] for each in stretches)
            table = pa.table(self.store.keep(columns, len(names)), names)
            yield from (table.slice(top, rows) for top in range(0, table.num_rows, rows))
            del table

    def _convert(
        self, table: pa.Table, plan: Plan, ready: pa.Schema | None, start: int
    ) -> pa.Table:
        file = self.file
        if ready is not None and table.schema.equals(ready):
            return pa.Table.from_batches(table.to_batches(), ready)
        stored = dict(zip(table.column_names, table.columns, strict=True))
        columns = [
            _simplify(stored[file.stored[i]])
            if i < len(file.stored)
            else pa.repeat(file.folder_values[i - len(file.stored)], table.num_rows)
            for i, _ in plan
        ]
        return convert_columns(columns, plan, lambda row: f"{file.label}, row {start + row + 1}")


class ParquetFile:
    """A Parquet file. Folders named like `year=2024` below `root` add their columns."""

    def __init__(self, stream: Stream, root: str | None = None) -> None:
        self.stream, self.label = stream, stream.label
        self.delimiter: str | None = None
        self.nameless: set[str] = set()
        with _reading(self.label), self.open() as reader:
            self.schema, footer = reader.schema_arrow.remove_metadata(), reader.metadata
        self.group_lengths = [footer.row_group(i).num_rows for i in range(footer.num_row_groups)]
        self.n_rows: int | None = sum(self.group_lengths)
        if len(set(self.schema.names)) < len(self.schema):
            raise InputError(f"{self.label} has two columns of the same name. Rename one.")
        fields = [each for each in self.schema if not _PANDAS_INDEX.fullmatch(each.name)]
        kinds = {each.name: simple_type(each.type) for each in fields}
        self.stored = [name for name, kind in kinds.items() if kind is not None]
        folders = Path(stream.path).relative_to(root).parts[:-1] if root else ()
        keys = dict(unquote(part).split("=", 1) for part in folders if "=" in part)
        keys = {key: value for key, value in keys.items() if key not in kinds}
        self.folder_values = [v.replace("__HIVE_DEFAULT_PARTITION__", "") for v in keys.values()]
        self.names, self.notes = unique_names([*self.stored, *keys])
        stored_types = [kinds[name] for name in self.stored]
        self.types: Mapping[str, Any] = dict(zip(self.names, stored_types, strict=False))
        if nested := [name for name, kind in kinds.items() if kind is None]:
            self.notes.append(f"Columns of lists, records or bytes were left out: {nested}.")

    @contextmanager
    def open(self, read_dictionary: list[str] | None = None, paged: bool = True) -> Iterator[Any]:
        """A reader that holds a page of each column or, unless `paged`, a row group of it."""
        stream, footer = self.stream, None
        with stream.raw() as raw:
            if stream.content is None:
                footer = _footer(stream.path, stream.size, os.stat(stream.path).st_mtime_ns)
            yield pyarrow.parquet.ParquetFile(
                raw,
                metadata=footer,
                read_dictionary=read_dictionary,
                buffer_size=2**14 if paged else 0,
                pre_buffer=False,
                page_checksum_verification=True,
            )

    def pieces(self, piece_bytes: int) -> Iterator[Piece]:
        first = first_row = rows = 0
        for stop, length in enumerate(self.group_lengths, 1):
            rows += length
            # A large group stands alone, so that it can be decoded column by column.
            ahead = max(rows, *self.group_lengths[stop : stop + 1], 0)
            if stop == len(self.group_lengths) or 8 * len(self.names) * ahead >= piece_bytes:
                yield RowGroups(self, range(first, stop), first_row, rows)
                first, first_row, rows = stop, first_row + rows, 0

    def remote_pieces(self, piece_bytes: int) -> list[Piece]:
        return list(self.pieces(piece_bytes))

    def estimate_bytes(self) -> int:
        return max(8 * len(self.names) * sum(self.group_lengths), self.stream.size)
