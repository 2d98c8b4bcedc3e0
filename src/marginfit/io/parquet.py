"""Parquet files, read a few thousand rows at a time however large their row groups are."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from marginfit.core.errors import InputError
from marginfit.io.columns import is_text
from marginfit.io.dates import TIMESTAMP
from marginfit.io.names import unique_names
from marginfit.io.pieces import Batch, Piece, Plan, convert_columns
from marginfit.io.streams import Stream

_PANDAS_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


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


@dataclass(frozen=True)
class RowGroups:
    """Consecutive row groups of one file."""

    file: "ParquetFile"
    groups: range
    first_row: int

    def read(self, plan: Plan, batch_bytes: int) -> Iterator[Batch]:
        file, start = self.file, self.first_row
        wanted = [file.stored[i] for i, _ in plan if i < len(file.stored)]
        texts = [name for name in wanted if is_text(file.schema.field(name).type)]
        batch_rows = max(256, batch_bytes // (8 * len(plan)))
        with _reading(file.label), file.open(read_dictionary=texts) as reader:
            for batch in reader.iter_batches(batch_rows, self.groups, wanted, use_threads=False):
                stored = dict(zip(batch.schema.names, batch.columns, strict=True))
                columns = [
                    _simplify(stored[file.stored[i]])
                    if i < len(file.stored)
                    else pa.repeat(file.folder_values[i - len(file.stored)], batch.num_rows)
                    for i, _ in plan
                ]
                yield Batch(convert_columns(columns, plan, _row_namer(file.label, start)))
                start += batch.num_rows


def _row_namer(label: str, start: int) -> Any:
    return lambda row: f"{label}, row {start + row + 1}"


class ParquetFile:
    """A Parquet file. Folders named like `year=2024` below `root` add their columns."""

    def __init__(self, stream: Stream, root: str | None = None) -> None:
        self.label, self.content, self.delimiter = stream.label, stream.content, None
        self.nameless: set[str] = set()
        self.metadata = None
        with _reading(self.label), self.open() as reader:
            self.schema, self.metadata = reader.schema_arrow, reader.metadata
        if len(set(self.schema.names)) < len(self.schema):
            raise InputError(f"{self.label} has two columns of the same name. Rename one.")
        fields = [field for field in self.schema if not _PANDAS_INDEX.fullmatch(field.name)]
        kinds = {field.name: simple_type(field.type) for field in fields}
        self.stored = [name for name, kind in kinds.items() if kind is not None]
        folders = Path(os.path.abspath(self.label)).relative_to(root).parts[:-1] if root else ()
        keys = dict(unquote(part).split("=", 1) for part in folders if "=" in part)
        keys = {key: value for key, value in keys.items() if key not in kinds}
        self.folder_values = [v.replace("__HIVE_DEFAULT_PARTITION__", "") for v in keys.values()]
        self.names, self.notes = unique_names([*self.stored, *keys])
        self.types = {n: kinds[s] for n, s in zip(self.names, self.stored, strict=False)}
        if nested := [name for name, kind in kinds.items() if kind is None]:
            self.notes.append(f"Columns of lists, records or bytes were left out: {nested}.")

    def open(self, read_dictionary: list[str] | None = None) -> pyarrow.parquet.ParquetFile:
        """A reader that holds a page of each column, not the whole row group."""
        return pyarrow.parquet.ParquetFile(
            self.label if self.content is None else pa.BufferReader(self.content),
            metadata=self.metadata,
            read_dictionary=read_dictionary,
            buffer_size=2**14,
            pre_buffer=False,
            page_checksum_verification=True,
        )

    def pieces(self, piece_bytes: int) -> Iterator[Piece]:
        assert self.metadata is not None
        first = first_row = rows = 0
        for group in range(count := self.metadata.num_row_groups):
            rows += self.metadata.row_group(group).num_rows
            if group == count - 1 or 8 * len(self.names) * rows >= piece_bytes:
                yield RowGroups(self, range(first, group + 1), first_row)
                first, first_row, rows = group + 1, first_row + rows, 0

    def estimate_bytes(self) -> int:
        assert self.metadata is not None
        return 8 * len(self.names) * self.metadata.num_rows
