"""One sheet of a workbook, read as the text file that it would be saved as."""

import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from marginfit.core.errors import InputError
from marginfit.io.grid import SAMPLE_ROWS, Layout, Row, find_layout
from marginfit.io.names import find_name
from marginfit.io.options import ReadOptions
from marginfit.io.pieces import Batch, Piece, Plan
from marginfit.io.streams import Stream


@dataclass(frozen=True)
class _Cells:
    rows: list[Row]
    layout: Layout
    n_rows: None = None

    def read(self, plan: Plan, batch_bytes: int) -> Iterator[Batch]:
        yield self.layout.batch(self.rows, plan, first=True, last=True)


class Sheet:
    """The sheet that the options name, or else the first visible one with a table on it."""

    def __init__(self, stream: Stream, options: ReadOptions) -> None:
        self.stream, self.label = stream, stream.label
        self.delimiter: str | None = None
        self.n_rows: int | None = None
        self.types: Mapping[str, pa.DataType] = {}
        try:
            content = io.BytesIO(stream.start(-1))
            book = CalamineWorkbook.from_filelike(content)
            sheet = _first_table(book, self._candidates(book, options.sheet))
            values = sheet.to_python(skip_empty_area=False)
        except CalamineError as error:
            raise InputError(
                f"{self.label} is not a workbook that can be read ({error}). Unpack it if it is "
                "an archive, or save it again as xlsx or CSV."
            ) from error
        decimal = options.decimal or "."
        rows = [Row(i + 1, [_spell(v, decimal) for v in row]) for i, row in enumerate(values)]
        where = f"{self.label}, sheet {sheet.name!r}, row"
        layout = find_layout(rows[: SAMPLE_ROWS + (options.header or 0)], where, options)
        self._cells = _Cells(rows, layout)
        self.names, self.nameless, self.notes = layout.names, layout.nameless, list(layout.notes)
        if options.sheet is None and len(book.sheet_names) > 1:
            self.notes.insert(0, f"Sheet {sheet.name!r} was read; --sheet picks another.")

    def _candidates(self, book: CalamineWorkbook, wanted: str | None) -> list[str]:
        names = book.sheet_names
        if wanted is None:
            shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            return shown or names
        if name := find_name(wanted, names):
            return [name]
        if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
            return [names[int(wanted) - 1]]
        raise InputError(f"{self.label} has no sheet {wanted!r}. Give --sheet one of {names}.")

    def pieces(self, piece_bytes: int) -> Iterator[Piece]:
        yield self._cells

    def remote_pieces(self, piece_bytes: int) -> list[Piece]:
        return [self._cells]  # A sheet is small, and was read whole to find its table.

    def estimate_bytes(self) -> int:
        return 8 * len(self._cells.rows) * len(self.names)


def _first_table(book: CalamineWorkbook, names: list[str]) -> Any:
    """The first sheet that is more than a cover, or else the fullest."""
    covers = []
    for name in names:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        if sheet.height > 1 and sheet.width > 1:
            return sheet
        covers.append(sheet)
    return max(covers, key=lambda sheet: sheet.height)


def _spell(value: Any, decimal: str) -> str:
    if not isinstance(value, float):
        return str(value)
    text = repr(value).removesuffix(".0")
    # A fourth decimal keeps 1.234 from ever being taken for thousands.
    return (text + "0" if text[-4:-3] == "." else text).replace(".", decimal)
