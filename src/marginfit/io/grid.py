"""Finding the table in a grid of cells, as a text file or a sheet holds it.

Around the rows there may be titles, units, repeated headers, totals and footnotes.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import pyarrow as pa

from marginfit.core.errors import InputError
from marginfit.io.columns import MISSING_VALUES
from marginfit.io.names import unique_names
from marginfit.io.options import ReadOptions
from marginfit.io.pieces import EMPTY_ROW, Batch, Plan, Skipped, convert_columns

SAMPLE_ROWS = 200
TOTAL_LABEL = re.compile(r"(?i)(grand )?(totals?|totale|sum|summe|gesamt):?")
# These are also common levels, so the numbers must agree.
_MEAN_LABEL = re.compile(r"(?i)(average|mean):?")
# A number or a date, in any spelling.
_VALUE = re.compile(r"[-−+(]?[$€£¥]? ?[.,]?\d[\d.,:/' \xa0\u202f+\-eETZ]*[%$€£)]?")
_DATA_RUN = 3


class Row(NamedTuple):
    """A row's cells, and the line on which it starts."""

    line: int
    cells: list[str]


def is_value(cell: str) -> bool:
    """Whether a cell looks like a number or a date."""
    return _VALUE.fullmatch(cell.strip()) is not None


def _is_blank(cells: Sequence[str]) -> bool:
    return not any(map(str.strip, cells))


@dataclass(frozen=True, eq=False)
class Layout:
    """Where a file's table is. It turns any run of the file's rows into a batch."""

    where: str  # Put before a line's number, such as "sales.csv, line".
    names: list[str]
    header: list[str]
    first_line: int
    nameless: set[str]
    notes: list[str]
    # Lines between the header and the first row.
    subheadings: list[int]
    skip_bad_lines: bool

    def batch(self, rows: Sequence[Row], plan: Plan, *, first: bool, last: bool) -> Batch:
        """The typed rows. `first` and `last` say whether they start and end the file."""
        skipped = {"units or subheadings": list(self.subheadings)} if first else {}
        kept = self._data_rows([r for r in rows if r.line >= self.first_line], skipped, last)
        columns = list(zip(*(row.cells for row in kept), strict=True)) or [()] * len(self.names)
        if last and kept and is_total(kept[-1].cells, lambda i: columns[i][:-1], whole_file=first):
            skipped["totals"] = [kept.pop().line]
            columns = [cells[:-1] for cells in columns]
        cells = [pa.array(columns[position], pa.string()) for position, _ in plan]
        table = convert_columns(cells, plan, lambda row: f"{self.where} {kept[row].line}")
        found = [(reason, lines) for reason, lines in skipped.items() if lines]
        return Batch(table, [Skipped(why, len(at), f"{self.where} {at[0]}") for why, at in found])

    def _data_rows(self, rows: list[Row], skipped: dict[str, list[int]], last: bool) -> list[Row]:
        width, kept = len(self.names), []
        named_width = max(i for i, name in enumerate(self.names) if name not in self.nameless) + 1
        end = max((i for i, row in enumerate(rows) if self._is_substantial(row)), default=-1)
        for index, row in enumerate(rows):
            cells, reason = row.cells, None
            if _is_blank(cells):
                # In a single column, an empty line between others is a missing cell.
                is_cell = width == 1 and (cells or index < end or not last)
                reason, cells = (None, [""]) if is_cell else (EMPTY_ROW, cells)
            elif self._is_header(cells):
                reason = "repeated headers"
            elif self._is_caption(rows, index, trailing=last and index > end):
                reason = "titles or remarks"
            elif len(cells) != width:
                if len(cells) >= named_width and _is_blank(cells[width:]):
                    cells = (cells + [""] * width)[:width]
                elif self.skip_bad_lines:
                    reason = "the wrong number of cells"
                else:
                    raise InputError(
                        f"{self.where} {row.line} has {len(cells)} cells, but the table has "
                        f"{named_width} columns. Correct it, or pass --skip-bad-lines to leave "
                        "such lines out; --delimiter and --header settle a misread layout."
                    )
            if reason:
                skipped.setdefault(reason, []).append(row.line)
            else:
                kept.append(row if cells is row.cells else Row(row.line, cells))
        return kept

    def _is_substantial(self, row: Row) -> bool:
        lone = row.cells[:1]
        return not _is_blank(row.cells[1:]) or (
            not _is_blank(lone) and (len(self.names) == 1 or is_value(lone[0]))
        )

    def _is_header(self, cells: list[str]) -> bool:
        return (
            len(self.header) > 1
            and cells[0].strip() == self.header[0]
            and [cell.strip() for cell in cells] == self.header
        )

    def _is_caption(self, rows: list[Row], index: int, *, trailing: bool) -> bool:
        """Whether a line is a comment, the title of a further block, or a footnote."""
        cells = rows[index].cells
        short = len(cells) < len(self.names)
        if short and cells[0].startswith(("#", "```")):
            return True
        if self._is_substantial(rows[index]):
            return False
        above = (rows[i] for i in range(index - 1, max(-1, index - SAMPLE_ROWS), -1))
        gap = next(
            (row for row in above if _is_blank(row.cells) or self._is_substantial(row)), None
        )
        if trailing and (short or (gap is not None and _is_blank(gap.cells))):
            return True
        below = (row.cells for row in rows[index + 1 : index + 4] if not _is_blank(row.cells))
        return any(map(self._is_header, below))


def is_total(cells: list[str], above: Callable[[int], Sequence[str]], *, whole_file: bool) -> bool:
    """Whether the last row sums up the cells `above` each of its own, by its label or numbers."""
    column, label = next((i, cell.strip()) for i, cell in enumerate([*cells, "."]) if cell.strip())
    if TOTAL_LABEL.fullmatch(label):
        return bool(labels := above(column)) and label not in map(str.strip, labels)
    if not whole_file or all(map(is_value, cells)):
        return False
    is_mean, matches = _MEAN_LABEL.fullmatch(label), 0
    for column, cell in enumerate(cells):
        if is_value(cell):
            parts = [_rough_number(part) for part in above(column) if part]
            if sum(map(bool, parts)) < _DATA_RUN:
                return False
            expected = math.fsum(parts) / (len(parts) if is_mean else 1)
            if not math.isclose(_rough_number(cell), expected, rel_tol=1e-3 if is_mean else 1e-9):
                return False
            matches += 1
    return matches >= 2


def _rough_number(cell: str) -> float:
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        return 0.0
    return value if math.isfinite(value) else 0.0


def find_layout(rows: Sequence[Row], where: str, options: ReadOptions) -> Layout:
    """The layout of a file, from its first rows."""
    filled = [row for row in rows if not _is_blank(row.cells)]
    if not filled:
        raise InputError(f"{where.rpartition(',')[0]} is empty.")
    body = [row for row in filled if row.line > (options.header or 0)] or filled
    widths = Counter(len(row.cells) for row in body if len(row.cells) > 1 or len(body) == 1)
    width = max(widths, key=lambda w: (widths[w], w), default=1)
    if width > 1 and 4 * widths[width] < len(body):
        width = 1
    shape = _Shape([row for row in body if len(row.cells) == width] or body, width, options)

    if options.header is None:
        head = shape.find_header(filled, {row.line for row in rows if _is_blank(row.cells)})
    else:
        head = next((row for row in filled if row.line == options.header), None)
        if options.header and head is None:
            raise InputError(f"{where} {options.header}, named by --header, is empty.")
    notes = []
    if head is None:
        start = filled[0] if options.header == 0 else next(filter(shape.is_data, filled), filled[0])
        header, first_line, subheadings = [f"x{i + 1}" for i in range(width)], start.line, []
        if options.header is None:
            notes.append(
                f"No header was found, so the columns are named x1 to x{width}. "
                "If there is one, give its line with --header."
            )
    else:
        start, header = head, shape.fit_header(head, where)
        subheadings = shape.subheadings([row for row in filled if row.line > head.line])
        first_line = max([head.line, *subheadings]) + 1
    if above := sum(row.line < start.line for row in filled):
        notes.append(f"The table starts at {where} {start.line}; {above} above it went unread.")
    names, renamed = unique_names(header)
    data = [row.cells for row in filled if row.line >= first_line]
    nameless = {
        name
        for i, name in enumerate(names)
        if not (head and header[i]) and all(_is_blank(cells[i : i + 1]) for cells in data)
    }
    header = [] if head is None else [cell.strip() for cell in head.cells]
    return Layout(
        where, names, header, first_line, nameless, notes + renamed, subheadings,
        options.skip_bad_lines,
    )  # fmt: skip


class _Shape:
    """Which columns hold values, and so how a header differs from a row."""

    def __init__(self, rows: list[Row], width: int, options: ReadOptions) -> None:
        self.width, self.missing = width, {*MISSING_VALUES, *options.na}
        # The later rows are the surest to be data; a few are enough.
        self.sample = [row.cells for row in rows[len(rows) // 2 :][-12:] if len(row.cells) == width]
        self.valued, self.used = [], 0
        for column, cells in enumerate(zip(*self.sample, strict=True)):
            present = [cell for cell in cells if cell.strip() not in self.missing]
            self.used += bool(present)
            if 2 * sum(map(is_value, present)) >= len(present) > 0:
                self.valued.append(column)

    def _count(self, row: Row) -> tuple[int, int]:
        """How many of the columns of values hold a value, and how many a word."""
        cells = [row.cells[i].strip() for i in self.valued if i < len(row.cells)]
        values = sum(map(is_value, cells))
        return values, sum(cell not in self.missing for cell in cells) - values

    def is_data(self, row: Row) -> bool:
        values, words = self._count(row)
        return len(row.cells) >= self.width - 1 and values > words and not self._is_sparse(row)

    def _is_sparse(self, row: Row) -> bool:
        return 2 * sum(bool(cell.strip()) for cell in row.cells) < self.used

    def find_header(self, filled: list[Row], blank_lines: set[int]) -> Row | None:
        candidates: list[Row] = []
        seen_data = run = 0
        for row in filled:
            values, words = self._count(row)
            is_full = not self._is_sparse(row) and len(row.cells) >= min(2, self.width)
            if is_full and not row.cells[0].startswith("```"):
                named = words and (words > values or not seen_data)
                if named or not self.valued or (not seen_data and self._counts_up(row)):
                    candidates.append(row)
            is_data = self.is_data(row)
            seen_data, run = seen_data + is_data, run + 1 if is_data else 0
            if run == _DATA_RUN or (not self.valued and len(candidates) > _DATA_RUN):
                break

        # Names are many and distinct, unlike titles, groups and units, and often follow a gap.
        def rank(row: Row) -> tuple[bool, int, bool]:
            names = {cell.strip() for cell in row.cells} - {""}
            after_gap = row.line - 1 in blank_lines and bool(self.valued)
            fits = abs(len(row.cells) - self.width) <= 1
            return fits, min(len(names), self.used), after_gap and not self.is_data(row)

        # A row with a stray word must not outrank a header that leaves a column unnamed.
        wordy = [row for row in candidates if not self.is_data(row)]
        return max(wordy or candidates[:1], key=rank, default=None)

    def _counts_up(self, row: Row) -> bool:
        """Whether numbers serve as names, as years or a data frame's 0, 1, 2 do."""
        cells = [cell.strip() for i, cell in enumerate(row.cells) if i in self.valued and cell]
        if len(cells) < 2 or not all(cell.isdecimal() for cell in cells):
            return False
        start = int(cells[0])
        is_origin = 1900 <= start <= 2100 or (start == 0 and len(cells) > 2)
        return is_origin and cells == [str(start + i) for i in range(len(cells))]

    def fit_header(self, head: Row, where: str) -> list[str]:
        """The header's cells, one for each column of the rows."""
        header = [cell.strip() for cell in head.cells]
        header[0] = header[0].removeprefix("# ")  # As NumPy's savetxt writes it.
        if len(header) == self.width + 1 and header[0] == "#":
            return header[1:]
        if all(_is_blank(cells[len(header) :]) for cells in self.sample):
            return header + [""] * (self.width - len(header))
        if len(header) == self.width - 1 and self._starts_with_row_names():
            return ["", *header]
        raise InputError(
            f"{where} {head.line} has {len(header)} column names, but the rows have {self.width} "
            "cells. Correct it, or state the layout with --delimiter or --header."
        )

    def _starts_with_row_names(self) -> bool:
        """Whether this is R's `write.table`, which gives the row labels no name."""
        labels = [cells[0] for cells in self.sample]
        if all(label.isdecimal() for label in labels):
            return all(int(b) == int(a) + 1 for a, b in pairwise(labels))
        return len(set(labels)) == len(labels) and 0 not in self.valued

    def subheadings(self, below: list[Row]) -> list[int]:
        """The lines of units or descriptions under the header: words where values belong."""
        lines = []
        for row in below[:2]:
            values, words = self._count(row)
            # One word in the only column of values could as well be a mistake in a row.
            in_brackets = any(re.fullmatch(r"\s*[(\[].*[)\]]\s*", cell) for cell in row.cells)
            if values or words < (1 if in_brackets or len(self.valued) > 2 else 2):
                break
            lines.append(row.line)
        return lines
