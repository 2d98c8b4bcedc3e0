"""Delimited text, cut at line ends into chunks that threads can parse side by side.

PyArrow parses a chunk of regular rows. A chunk with anything irregular in it goes through
Python's `csv` and the file's `Layout`, which know each row's line.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from marginfit.core.errors import InputError
from marginfit.io.columns import MISSING_VALUES, ColumnFormat, is_text
from marginfit.io.grid import SAMPLE_ROWS, TOTAL_LABEL, Layout, Row, find_layout, is_total, is_value
from marginfit.io.options import ReadOptions
from marginfit.io.pieces import Batch, Piece, Plan, convert_columns
from marginfit.io.streams import Stream, as_utf8

BLANKS = " "
FIRST_CHUNK_BYTES = 2**17
_FIRST_CHUNK_LINES = 30
_LONGEST_CELL = 2**17
_BLANK_ROW = re.compile(rb"\n[^0-9A-Za-z\n]*\n")  # Or one that may be.
_CELL_EDGES = b",;|\t \r\n"
_DELIMITERS = {"tab": "\t", r"\t": "\t", "space": BLANKS, "comma": ",", "semicolon": ";"}


@dataclass(frozen=True)
class Chunk:
    """Whole rows of a text file, in UTF-8."""

    data: bytes
    first_line: int
    n_lines: int
    last: bool
    delimiter: str
    where: str
    layout: Layout | None = None
    n_rows: None = None

    def read(self, plan: Plan, batch_bytes: int) -> Iterator[Batch]:
        assert self.layout is not None
        first = self.first_line == 1
        parse = self._parse_start if first else self._parse_regular
        if (table := parse(plan, self.layout)) is not None:
            yield Batch(table)
        else:
            yield self.layout.batch(list(self.rows()), plan, first=first, last=self.last)

    def _separated(self) -> tuple[bytes, str]:
        if self.delimiter == BLANKS:
            return _blanks_to_tabs(self.data), "\t"
        return self.data, self.delimiter

    def _parse_start(self, plan: Plan, layout: Layout) -> pa.Table | None:
        """`_parse_regular`, for a file's first chunk."""
        if (cells := _first_cells(self, layout)) is None:
            return None
        with suppress(InputError):
            return convert_columns([cells[position] for position, _ in plan], plan, str)
        return None

    def _parse_regular(self, plan: Plan, layout: Layout) -> pa.Table | None:
        """The rows, or None if they need a closer look."""
        data, delimiter = self._separated()
        ending = data[-4096:].decode(errors="replace").rstrip().rpartition("\n")[2]
        first_cell = ending.strip(f'{delimiter} "').partition(delimiter)[0].strip(' "')
        if self.last and TOTAL_LABEL.fullmatch(first_cell):
            return None
        decimal = "," if any(f.plain and f.decimal == "," for _, f in plan) else "."
        native = {i for i, f in plan if f.plain and (f.decimal or decimal) == decimal}
        for numbers in (native, set()) if native else (native,):
            with suppress(pa.ArrowInvalid, InputError):
                table = pyarrow.csv.read_csv(
                    pa.py_buffer(data),
                    pyarrow.csv.ReadOptions(
                        use_threads=False,
                        block_size=max(2**20, 256 * len(data) // self.n_lines),
                        column_names=[str(i) for i in range(len(layout.names))],
                    ),
                    pyarrow.csv.ParseOptions(delimiter=delimiter),
                    pyarrow.csv.ConvertOptions(
                        column_types={
                            str(i): pa.float64() if i in numbers else pa.string() for i, _ in plan
                        },
                        include_columns=[str(i) for i, _ in plan],
                        null_values=MISSING_VALUES,
                        decimal_point=decimal,
                    ),
                )
                # Fewer rows than lines mean empty lines, or a quote that swallowed some.
                if table.num_rows != self.n_lines or ending.count('"') % 2:
                    return None
                # PyArrow takes a quote after a space for part of the cell.
                texts = (column for column in table.columns if column.type == pa.string())
                if b' "' in data and any(map(_has_padded_quote, texts)):
                    return None
                table = convert_columns(table.columns, plan, str)
                return None if _may_hide_irregular_rows(table, data, layout) else table
        return None

    def rows(self) -> Iterator[Row]:
        """Each row's cells, with its line."""
        data, delimiter = self._separated()
        lines = io.StringIO(
            as_utf8(data, f"{self.where} {self.first_line}"), newline=""
        ).readlines()
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        start = 0
        try:
            for cells in reader:
                if reader.line_num > start + 1 or reader.line_num == len(lines):
                    _check_quotes(lines[start : reader.line_num], delimiter, len(cells))
                yield Row(self.first_line + start, cells)
                start = reader.line_num
        except csv.Error:
            raise InputError(
                f"{self.where} {self.first_line + start} opens a quotation mark that is not "
                f"closed, or has a cell of over {_LONGEST_CELL:,} characters. Close the quote, or "
                'write it as "" inside a quoted cell.'
            ) from None


@lru_cache(maxsize=1)  # They are read to judge the types, and at once again.
def _first_cells(chunk: Chunk, layout: Layout) -> pa.Table | None:
    """Every cell of a file's first chunk, if it holds just a header and regular rows."""
    header, _, body = chunk.data.partition(b"\n")
    if layout.first_line != 2 or header.count(b'"') % 2 or b"\r" in header[:-1] or not body:
        return None
    if _BLANK_ROW.search(chunk.data if body.endswith(b"\n") else chunk.data + b"\n"):
        return None
    every = [(i, ColumnFormat(name, "cells")) for i, name in enumerate(layout.names)]
    rest = replace(chunk, data=body, first_line=2, n_lines=chunk.n_lines - 1)
    if (cells := rest._parse_regular(every, layout)) is None or not chunk.last:
        return cells
    last_row = [column[-1].as_py() for column in cells.columns]
    has_total = is_total(last_row, lambda i: cells[i][:-1].to_pylist(), whole_file=True)
    return None if has_total else cells


def _check_quotes(lines: list[str], delimiter: str, width: int) -> None:
    """Raise unless a quoted cell that runs on past its line is really one cell."""
    if len(lines) == 1:
        if len(list(csv.reader([*lines, ""], delimiter=delimiter, skipinitialspace=True))) == 1:
            raise csv.Error
        return
    list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    if width > 2 and all(line.count(delimiter) == width - 1 for line in lines):
        raise csv.Error


def _has_padded_quote(cells: pa.ChunkedArray) -> bool:
    padded = cells.filter(pc.starts_with(cells, " "))
    return bool(pc.any(pc.starts_with(pc.ascii_ltrim(padded, " "), '"')).as_py())


def _may_hide_irregular_rows(table: pa.Table, data: bytes, layout: Layout) -> bool:
    """Whether a row could be empty or a repeated header, which text columns would accept."""
    if all(column.null_count for column in table.columns):
        present = np.logical_or.reduce([column.is_valid().to_numpy() for column in table.columns])
        if not present.all():
            return True
    all_text = all(is_text(column.type) for column in table.columns)
    return all_text and bool(layout.header) and all(c.encode() in data for c in layout.header)


def _blanks_to_tabs(data: bytes) -> bytes:
    """Put one tab for each run of blanks between cells, outside quotes."""
    codes = np.frombuffer(data, np.uint8)
    line_end = (codes == ord("\n")) | (codes == ord("\r"))
    blank = (codes == ord(" ")) | (codes == ord("\t"))
    if b'"' in data:
        blank &= ~np.logical_xor.accumulate(codes == ord('"'))
    # Keep each run's first blank, and then drop those at either end of a line.
    kept = ~(blank & np.r_[True, (blank | line_end)[:-1]])
    codes, blank = np.where(blank, np.uint8(ord("\t")), codes)[kept], blank[kept]
    return codes[~(blank & np.r_[line_end[kept][1:], True])].tobytes()


def _ends_inside_quotes(data: bytes) -> bool:
    """Whether the last quote that is not doubled opens a cell. One as in 5" pipe does not."""
    tail = data[-_LONGEST_CELL:]
    end = tail.rfind(b'"')
    if end < 0 or (end > 0 and tail[end - 1] not in b'"' + _CELL_EDGES):  # It ends a word.
        return False
    backwards = tail[::-1]
    last = re.search(rb'(?s)([^"])"(?:"")*+([^"]|$)', backwards)
    if last is None or last[2] not in _CELL_EDGES:
        return False
    return last[1] not in _CELL_EDGES or data.count(b'"') % 2 == 1


def _cut(stream: Stream, chunk_bytes: int) -> Iterator[tuple[bytes, int, int, bool]]:
    """Runs of whole rows, each with its first line, its number of lines, and if it is the last."""
    with stream.open() as file:
        data = file.read(FIRST_CHUNK_BYTES)
        data += b"".join(islice(file, max(1, _FIRST_CHUNK_LINES - data.count(b"\n"))))
        line = 1
        while data:
            for _ in range(8):
                if _ends_inside_quotes(data):
                    data += _rest_of_cell(file)
                else:
                    break
            # Keep footnotes and totals together with the last rows.
            if len(ahead := file.read(4096)) < 4096:
                data, ahead = data + ahead, b""
            n_lines = int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))
            yield data, line, n_lines + (not data.endswith(b"\n")), not ahead
            line += n_lines
            data = b"".join((ahead, file.read(chunk_bytes), file.readline()))


def _rest_of_cell(file: io.BufferedReader) -> bytes:
    """The lines up to the one that closes an open quote."""
    rest = bytearray()
    for line in file:
        rest += line
        if line.count(b'"') % 2 or len(rest) > _LONGEST_CELL:
            break
    return bytes(rest)


class TextFile:
    """A CSV, TSV or whitespace table."""

    def __init__(self, stream: Stream, options: ReadOptions) -> None:
        self.stream, self.label = stream, stream.label
        self.n_rows: int | None = None
        self.types: Mapping[str, pa.DataType] = {}
        data, line, n_lines, last = next(_cut(stream, 0), (b"", 1, 1, True))
        head = Chunk(data, line, n_lines, last, ",", f"{self.label}, line")
        self.delimiter: str | None = _find_delimiter(head, options)
        head = replace(head, delimiter=self.delimiter)
        rows = list(islice(head.rows(), SAMPLE_ROWS + (options.header or 0)))
        if data.startswith(b"sep="):
            rows = rows[1:]
        self.layout = find_layout(rows, head.where, options)
        self.names, self.notes = self.layout.names, self.layout.notes
        self.nameless = self.layout.nameless
        self._line_bytes = max(1, len(data) // max(n_lines, data.count(b"\r")))

    def pieces(self, piece_bytes: int) -> Iterator[Chunk]:
        assert self.delimiter is not None
        # Short cells take more room as numbers than as text.
        chunk_bytes = min(piece_bytes, piece_bytes * self._line_bytes // (8 * len(self.names)))
        # Even a short file should give each thread some chunks.
        chunk_bytes = min(
            chunk_bytes, max(4 * FIRST_CHUNK_BYTES, self.stream.estimate_bytes() // 8)
        )
        for cut in _cut(self.stream, chunk_bytes):
            yield Chunk(*cut, self.delimiter, self.layout.where, self.layout)

    def remote_pieces(self, piece_bytes: int) -> list[Piece]:
        if not self.stream.is_verbatim():
            return [_WholeFile(self)]
        spans: list[Piece] = []
        offset = 0
        for chunk in self.pieces(piece_bytes):
            spans.append(_Span(self.stream, offset, len(chunk.data), replace(chunk, data=b"")))
            offset += len(chunk.data)
        return spans

    def estimate_bytes(self) -> int:
        return self.stream.estimate_bytes() * 8 * len(self.names) // self._line_bytes


@dataclass(frozen=True)
class _Span:
    """Where a chunk lies in its file."""

    stream: Stream
    offset: int
    size: int
    chunk: Chunk
    n_rows: None = None

    def read(self, plan: Plan, batch_bytes: int) -> Iterator[Batch]:
        with self.stream.raw() as file:
            data = file.read_at(self.size, self.offset)
        return replace(self.chunk, data=data).read(plan, batch_bytes)


@dataclass(frozen=True)
class _WholeFile:
    """A compressed or recoded file, which can only be read from its start."""

    file: TextFile
    n_rows: None = None

    def read(self, plan: Plan, batch_bytes: int) -> Iterator[Batch]:
        for chunk in self.file.pieces(batch_bytes):
            yield from chunk.read(plan, batch_bytes)


def _likeliest_delimiter(lines: list[bytes]) -> str:
    # Titles would mislead CleverCSV, and long samples make it slow.
    lines = [line for line in lines if line.strip(b",; \t`")]
    if len(lines) >= 8:
        lines = lines[len(lines) // 2 :][: max(3, min(20, 8000 // len(lines[-1])))]
    text = b"\n".join(lines).replace(b"\0", b"").decode(errors="replace")
    if not any(other in text for other in ";\t|"):
        return ","

    import clevercsv

    dialect = clevercsv.Detector().detect(text, delimiters=list(",;\t|"))
    return dialect.delimiter if dialect and dialect.delimiter else ","


def _find_delimiter(head: Chunk, options: ReadOptions) -> str:
    if options.delimiter is not None:
        delimiter = _DELIMITERS.get(options.delimiter, options.delimiter)
        if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
            raise InputError(f"--delimiter takes one character, tab or space, not {delimiter!r}.")
        return delimiter
    if stated := re.match(rb"sep=([,;|\t])", head.data):
        return stated[1].decode()

    found = _likeliest_delimiter(head.data.splitlines()[:SAMPLE_ROWS])

    # The header has to agree: rows such as 1,5;2,5 or 1 2<tab>x can be cut in two ways.
    def regularity(delimiter: str) -> tuple[int, bool, int]:
        try:
            rows = list(islice(replace(head, delimiter=delimiter).rows(), SAMPLE_ROWS))
        except InputError:
            return 0, False, 0
        widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
        values = sum(is_value(cell) for row in rows[-5:] for cell in row.cells[:100])
        if delimiter == BLANKS and not values:
            return 0, False, 0
        return max(widths.values(), default=0), delimiter != BLANKS or found == "\t", values

    present = [d for d in ";\t" + BLANKS if d != found and d.encode() in head.data]
    if not present:
        return found
    scores = {delimiter: regularity(delimiter) for delimiter in [found, *present]}
    return max(scores, key=scores.__getitem__)
