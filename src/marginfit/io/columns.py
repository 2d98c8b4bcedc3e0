"""From a column's cells to values of one type."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

from marginfit.io.dates import TIMESTAMP, parse_dates
from marginfit.io.numbers import parse_numbers

MISSING = ("", "?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "#N/A", r"\N")
# These can be real categories, so they mean "missing" only among numbers and dates.
MISSING_VALUES = (
    *MISSING,
    *("na", "Na", "n.a.", "N.A.", "NAN", "-nan", "NaT", "Null", "None", "-", "--", "–", "—", "."),
    *("#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"),
)
TRUTH = {"true": 1.0, "false": 0.0}
_NO_BREAK_SPACES = str.maketrans("\u00a0\u202f", "  ")
_PADDING = " \t\r\n\x00\u00a0\u200b\ufeff"
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0")

# "cells" leaves text as it stands, for finding its type; "empty" is a column without a name.
Kind = Literal["number", "text", "date", "bool", "cells", "empty"]


class BadCellError(Exception):
    """A cell that does not fit its column. The reader that knows its line reports it."""

    def __init__(self, row: int, complaint: str) -> None:
        self.row, self.complaint = row, complaint


def is_text(kind: pa.DataType) -> bool:
    """Whether an Arrow type holds strings."""
    if pa.types.is_dictionary(kind):
        return is_text(kind.value_type)
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def trimmed(cells: Any, missing: tuple[str, ...]) -> Any:
    """The cells without their padding, and null where they are one of the `missing` marks."""
    cells = pc.utf8_trim(cells.cast(pa.string()), _PADDING)
    absent = pc.is_in(cells, _as_array(missing))
    return pc.if_else(absent, None, cells) if pc.any(absent).as_py() else cells


def cast_or_none(cells: Any, kind: pa.DataType) -> Any:
    """The cells as another type, if Arrow can read them all so."""
    try:
        return cells.cast(kind)
    except pa.ArrowInvalid:
        return None


@cache
def _as_array(marks: tuple[str, ...]) -> pa.Array:
    return pa.array(marks)


@dataclass(frozen=True)
class ColumnFormat:
    """How one column is read, in every batch of every file."""

    name: str
    kind: Kind
    na: tuple[str, ...] = ()
    decimal: str | None = None
    unit: str = ""
    date_order: str | None = None
    # Whether the cells seen so far need no more than the CSV parser's own conversion.
    plain: bool = False
    number_type: str = "float64"

    @property
    def arrow_type(self) -> pa.DataType:
        """The type of what `convert` returns."""
        if self.kind == "text":
            return pa.dictionary(pa.int32(), pa.string())
        types = {"number": self.number_type, "date": "timestamp[us]", "bool": "bool"}
        return pa.type_for_alias(types.get(self.kind, "string"))

    @cached_property
    def _missing_numbers(self) -> list[float]:
        marks = pa.array(self.na, pa.string())
        return pc.coalesce(*(parse_numbers(marks, m) for m in ".,")).drop_null().to_pylist()

    def convert(self, cells: Any) -> Any:
        """The column's values, from strings or from values that already have a type."""
        if self.kind == "cells":
            return cells if cells.type == pa.string() else cells.cast(pa.string())
        if self.kind == "text":
            return self._as_text(cells)
        if is_text(cells.type):
            is_bare = self.plain and self.decimal != "," and not self.na
            values = cast_or_none(cells, self.arrow_type) if is_bare else None
            if values is None:
                values = self._parse(trimmed(cells, MISSING_VALUES + self.na))
        else:
            values = self._cast(cells)
        if self.na and self.kind == "number":
            for mark in self._missing_numbers:
                code = pa.scalar(mark, values.type if values.type == pa.float32() else None)
                values = pc.if_else(pc.equal(values.cast(code.type, False), code), None, values)
        return values

    def _cast(self, values: Any) -> Any:
        if values.type == self.arrow_type:
            return values
        if (self.kind == "date") != pa.types.is_timestamp(values.type):
            self._require_all(values, pa.nulls(len(values)))
            return pa.nulls(len(values), self.arrow_type)
        return values.cast(self.arrow_type, safe=False)

    def _parse(self, cells: Any) -> Any:
        if self.kind == "number":
            return self._as_numbers(cells).cast(self.arrow_type, safe=False)
        if self.kind == "date":
            return self._require_all(cells, parse_dates(cells, self.date_order).cast(TIMESTAMP))
        if self.kind == "bool":
            return self._require_all(cells, _truth_values(cells)).cast(pa.bool_())
        return self._require_all(cells, pa.nulls(len(cells), pa.string()))

    def _as_numbers(self, cells: Any) -> Any:
        is_bare = self.decimal != "," and not self.unit
        if is_bare and (values := cast_or_none(cells, pa.float64())) is not None:
            return values
        values = parse_numbers(cells, self.decimal, self.unit)
        if values.null_count > cells.null_count:
            values = pc.coalesce(values, _truth_values(cells))
        return self._require_all(cells, values)

    def _as_text(self, cells: Any) -> Any:
        if not is_text(cells.type):
            if pa.types.is_floating(cells.type):
                # Arrow would spell 20240101000 with an exponent.
                distinct = pc.unique(cells)
                spelled = [None if v is None else repr(v) for v in distinct.to_pylist()]
                cells = pa.array(spelled, pa.string()).take(pc.index_in(cells, distinct))
            cells = cells.cast(pa.string())
        coded = pc.dictionary_encode(cells)
        if isinstance(coded, pa.ChunkedArray):
            coded = coded.chunk(0) if coded.num_chunks == 1 else coded.combine_chunks()
        if len(coded.dictionary) > len(coded):  # That of a whole row group.
            coded = coded.dictionary_decode().dictionary_encode()
        levels = _one_spelling(trimmed(coded.dictionary, MISSING + self.na))
        codes = coded.indices.cast(pa.int32())
        if levels.null_count:  # A missing cell must have no code.
            recoded = levels.dictionary_encode()
            codes, levels = recoded.indices.take(codes), recoded.dictionary
        return pa.DictionaryArray.from_arrays(codes, levels, safe=False)

    def _require_all(self, cells: Any, values: Any) -> Any:
        if values.null_count == cells.null_count:
            return values
        row = pc.index(pc.and_(values.is_null(), cells.is_valid()), True).as_py()
        raise BadCellError(row, self._complaint(str(cells[row].as_py())))

    def _complaint(self, cell: str) -> str:
        shown = cell if len(cell) <= 40 else cell[:40] + "…"
        found = f"column {self.name!r}: {shown!r}"
        if self.kind == "empty":
            return f"{found} lies under no column name. Name the column, or delete the cell."
        what, remedy = "true or false", "Correct it"
        if self.kind == "number":
            what = "a number"
            if re.fullmatch(r"[-+]?[\d.,]*[.,][\d.,]*", cell):
                remedy += ", state the decimal mark with --decimal"
        elif self.kind == "date":
            what = "a date" + (f" in {self.date_order} order" if self.date_order else "")
            if re.match(r"\d\d?[-/]\d\d?[-/]", cell):
                remedy += ", state the order with --date-order"
        return (
            f"{found} is not {what}. {remedy}, pass --na {shown!r} if it means missing, or name "
            "the column in --categorical or --drop."
        )


def _truth_values(cells: Any) -> Any:
    positions = pc.index_in(pc.ascii_lower(cells), pa.array(list(TRUTH)))
    return pa.array(list(TRUTH.values())).take(positions)


def _one_spelling(levels: Any) -> Any:
    """Undo what saving changes in a category: 1 to 1.0, true to TRUE, accents and spaces."""
    suspect = pc.match_substring_regex(levels, r"[^\x00-\x7f]|^-?\d+\.0$|^(?i:true|false)$")
    if not suspect.true_count:
        return levels

    def respell(level: str) -> str:
        if whole := _WHOLE_NUMBER.fullmatch(level):
            return whole[1]
        if level.lower() in TRUTH:
            return level.lower()
        return unicodedata.normalize("NFC", level).translate(_NO_BREAK_SPACES)

    respelled = pa.array(map(respell, levels.filter(suspect).to_pylist()), pa.string())
    return pc.replace_with_mask(levels, suspect.fill_null(False), respelled)
