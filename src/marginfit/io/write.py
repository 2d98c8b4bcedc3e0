"""Writing files so that a failure loses nothing, and text stays text in a spreadsheet."""

import gzip
import os
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import chain
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from marginfit.core.errors import InputError
from marginfit.io.paths import PathLike, find_files

# A spreadsheet runs a cell that starts like this, unless the whole cell is a number. One whose
# list separator is a semicolon or a tab also starts a new cell after those, quotes or not.
_FORMULA_START = r'(^|[;\t\r\n])([\s"]*[=+\-@＝＋－＠])'
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def check_output(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Raise unless `path` can be written, and is none of `inputs`. Call this before long work."""
    target = Path(os.path.expanduser(path))
    for source in inputs if target.is_file() else ():
        if any(os.path.exists(file) and target.samefile(file) for file in find_files(source)):
            raise InputError(f"{target} is an input, and would be overwritten. Name another file.")
    if target.is_dir():
        raise InputError(f"{target} is a folder. Name a file to write.")
    if not target.parent.is_dir():
        raise InputError(f"The folder {target.parent} does not exist. Create it, or name another.")
    if not os.access(target if target.exists() else target.parent, os.W_OK):
        raise InputError(f"There is no permission to write {target}. Name another file.")


@contextmanager
def atomic_write(path: PathLike, inputs: Iterable[PathLike] = ()) -> Iterator[IO[bytes]]:
    """Open a binary file that takes the place of `path` only once it is whole and on disk."""
    check_output(path, inputs)
    path = os.path.expanduser(path)
    if os.path.exists(path) and not os.path.isfile(path):  # A pipe or a device has no old content.
        with open(path, "wb") as stream:
            yield stream
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.tmp")
    try:
        with open(draft, "xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(draft, target)
    except OSError as error:
        reason = error.strerror or error
        raise InputError(f"{path} could not be written ({reason}), and is unchanged.") from error
    finally:
        draft.unlink(missing_ok=True)


def spreadsheet_safe(text: Any) -> Any:
    """Put an apostrophe before whatever a spreadsheet would run as a formula."""
    guarded = pc.replace_substring_regex(text, _FORMULA_START, r"\1'\2")
    return pc.if_else(pc.match_substring_regex(text, _NUMBER), text, guarded)


def _for_spreadsheet(table: pa.Table) -> pa.Table:
    columns = []
    for column in table.columns:
        kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        if kind in (pa.string(), pa.large_string(), pa.string_view()):
            column = spreadsheet_safe(column.cast(pa.large_string()))
        elif pa.types.is_floating(kind):
            column = pc.if_else(pc.is_nan(column), None, column)
        columns.append(column)
    return pa.table(columns, names=spreadsheet_safe(pa.array(table.column_names)).to_pylist())


def write_table(
    rows: pa.Table | Iterable[pa.Table], path: PathLike | None, inputs: Iterable[PathLike] = ()
) -> None:
    """Write a table, or one or more batches, as CSV, TSV (either with .gz) or Parquet.

    The name's ending picks the format. None or "-" writes CSV to standard output.
    """
    name = "-" if path is None else os.fspath(path)
    suffix = Path(name.lower().removesuffix(".gz")).suffix
    if suffix in (".xlsx", ".xls", ".ods"):
        raise InputError(f"Workbooks cannot be written. Name a .csv file instead of {name}.")
    to_terminal = name == "-" and sys.stdout.isatty()
    with (
        nullcontext(sys.stdout.buffer) if name == "-" else atomic_write(name, inputs) as file,
        gzip.open(file, "wb", 3) if name.lower().endswith(".gz") else nullcontext(file) as stream,
    ):
        batches = iter([rows] if isinstance(rows, pa.Table) else rows)
        if suffix in (".parquet", ".pq"):
            first = next(batches)
            with pyarrow.parquet.ParquetWriter(stream, first.schema) as writer:
                for batch in chain([first], batches):
                    writer.write_table(batch)
            return
        for index, batch in enumerate(batches):
            text = _as_csv(batch, "\t" if suffix in (".tsv", ".tab") else ",", header=index == 0)
            stream.write(_without_controls(text) if to_terminal else text)
        stream.flush()


def _as_csv(table: pa.Table, delimiter: str, header: bool) -> bytes:
    sink = pa.BufferOutputStream()
    settings = pyarrow.csv.WriteOptions(include_header=header, delimiter=delimiter)
    pyarrow.csv.write_csv(_for_spreadsheet(table), sink, settings)
    text: bytes = sink.getvalue().to_pybytes()
    if table.num_columns == 1 and b"\n\n" in b"\n" + text:
        # Most readers skip an empty line, which would move every later row.
        text = (b"\n" + text).replace(b"\n\n", b'\n""\n').replace(b"\n\n", b'\n""\n')[1:]
    return text


def _without_controls(text: bytes) -> bytes:
    shown = (c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text.decode())
    return "".join(shown).encode()
