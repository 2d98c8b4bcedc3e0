"""From what a user names (a file, a folder, a glob, a pipe or a sample) to typed rows."""

import os
import sys
from dataclasses import replace
from pathlib import Path

from marginfit.core.errors import InputError
from marginfit.io import samples
from marginfit.io.columns import ColumnFormat
from marginfit.io.formats import select_columns
from marginfit.io.libsvm import is_libsvm, read_libsvm
from marginfit.io.names import find_names
from marginfit.io.options import ReadOptions, ReadResult
from marginfit.io.parquet import ParquetFile
from marginfit.io.paths import SAMPLE_PREFIX, STANDARD_INPUT, Paths, find_files
from marginfit.io.pieces import TableFile, convert_columns
from marginfit.io.source import BATCH_BYTES, TableSource
from marginfit.io.streams import Stream
from marginfit.io.text import TextFile
from marginfit.io.workbook import Sheet

__all__ = [
    "Paths",
    "ReadOptions",
    "ReadResult",
    "find_files",
    "open_table",
    "read_table",
    "read_whole",
]

_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_table(source: Paths, options: ReadOptions | None = None) -> ReadResult:
    """Read a whole table into memory.

    `source` is a file, a folder, a glob or a list of these, "-" for standard input, or a data set
    such as "sample:diabetes".
    """
    opened = open_table(source, options)
    return opened if isinstance(opened, ReadResult) else read_whole(opened)


def read_whole(source: TableSource) -> ReadResult:
    """Read an opened table into memory."""
    return ReadResult(source.read(), source.names, source.notes, source.skipped_rows)


def open_table(
    source: Paths, options: ReadOptions | None = None, batch_bytes: int = BATCH_BYTES
) -> TableSource | ReadResult:
    """Open a table for reading in batches. Samples and LIBSVM text come back already read."""
    options = options or ReadOptions()
    paths = find_files(source)
    if paths[1:] and any(path.startswith(SAMPLE_PREFIX) for path in paths):
        raise InputError("A sample cannot be read together with other files. Name it alone.")
    if paths[0].startswith(SAMPLE_PREFIX):
        table, target = samples.read_sample(paths[0])
        return _apply(options, ReadResult(table, tuple(table.column_names), default_target=target))
    root = os.path.commonpath([os.path.abspath(path) for path in paths]) if paths[1:] else None
    files: list[TableFile] = []
    for path in paths:
        stream = _stream(path)
        magic = stream.start(4)
        if magic == b"PAR1":
            files.append(ParquetFile(stream, root))
        elif magic in _WORKBOOK_STARTS:
            files.append(Sheet(stream, options))
        else:
            stream.settle_encoding(options.encoding)
            if not (options.delimiter is None and is_libsvm(stream.start())):
                files.append(TextFile(stream, options))
            elif len(paths) == 1:
                return _apply(options, read_libsvm(stream, options))
            else:
                raise InputError(f"{path} is LIBSVM text, which is read one file at a time.")
    return TableSource(files, options, batch_bytes)


def _stream(path: str) -> Stream:
    """What can be read only once is kept, since types are settled before rows are read."""
    if path == STANDARD_INPUT:
        if sys.stdin.isatty():
            raise InputError("Nothing is piped to standard input. Name a file instead of -.")
        return Stream("standard input", sys.stdin.buffer.read())
    return Stream(path, None if os.path.isfile(path) else Path(path).read_bytes())


def _apply(options: ReadOptions, result: ReadResult) -> ReadResult:
    """Select and convert the columns of a table that came already typed."""
    table = result.table
    table = table.select(select_columns(table.column_names, options))
    forced = find_names(options.types, table.column_names)
    plan = []
    for position, field in enumerate(table.schema):
        own = "text" if field.type == "string" else "number"
        kind = options.types[forced[field.name]] if field.name in forced else own
        plan.append((position, ColumnFormat(field.name, kind, options.na)))  # type: ignore[arg-type]
    converted = convert_columns(table.columns, plan, lambda row: f"Row {row + 1}")
    return replace(result, table=converted if plan else table)
