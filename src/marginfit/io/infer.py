"""Each column's format, from a sample of its cells. Nothing ambiguous is guessed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from marginfit.io.columns import MISSING_VALUES, TRUTH, ColumnFormat, cast_or_none, trimmed
from marginfit.io.dates import MONTH_NAMES, ORDERS, TIMESTAMP, parse_dates
from marginfit.io.numbers import common_unit, decimal_evidence, is_number
from marginfit.io.options import ColumnType, ReadOptions

# So few words among numbers are mistakes or marks, not categories.
_STRAY_WORDS = 3
_STRAY_SHARE = 0.1
_NOTABLE_NUMBER_SHARE = 0.25
# Quick tests, which spare most text the full patterns.
_MAY_BE_NUMBER = r"(?i)^([^a-z]|inf)"
_MAY_BE_DATE = rf"\d[-/.]\d+[-/.]|(?i)\d.*({MONTH_NAMES})|({MONTH_NAMES}).*\d"


@dataclass(frozen=True)
class Verdict:
    """A column's format, as far as its cells show it."""

    format: ColumnFormat
    note: str | None = None
    # Whether later cells could change it: so far there are none, or they are ambiguous.
    open: bool = False
    # An ambiguous cell and what to say about it, should no later cell settle the matter.
    doubt: tuple[str, str] | None = None


class Judge:
    """Judges the columns of one table, which settle each other's decimal mark and date order.

    `delimiter` is the text file's, if there is one: semicolons go with decimal commas.
    """

    def __init__(self, options: ReadOptions, delimiter: str | None) -> None:
        self.options, self.delimiter = options, delimiter
        self.marks: set[str] = set()
        self.orders: set[str] = set()

    def judge(
        self, samples: Mapping[str, Any], forced: Mapping[str, ColumnType], declared: set[str]
    ) -> dict[str, Verdict]:
        """Verdicts on samples of cells. Columns `declared` to be text can only become dates."""
        missing = MISSING_VALUES + self.options.na
        # Most columns are settled at a glance.
        verdicts = {
            name: Verdict(ColumnFormat(name, "number", decimal=".", plain=True))
            for name, sample in samples.items()
            if forced.get(name, "text" if name in declared else "number") == "number"
            and self._has_only_decimals(sample)
        }
        self.marks |= {"."} if verdicts else set()
        cells = {n: trimmed(samples[n], missing).drop_null() for n in samples if n not in verdicts}

        def verdict(name: str) -> Verdict:
            blank = ColumnFormat(name, "number", self.options.na)
            if name in declared and name not in forced:
                found = self._dates(blank, cells[name], forced=False)
                return found or Verdict(replace(blank, kind="text"))
            return self._column(blank, cells[name], forced.get(name))

        verdicts = {name: verdicts.get(name) or verdict(name) for name in samples}
        # Now that every column has spoken, ask again about those that could not tell alone.
        for name, first in verdicts.items():
            if first.doubt or (first.format.kind == "number" and not first.format.decimal):
                verdicts[name] = verdict(name)
        return verdicts

    def _has_only_decimals(self, cells: Any) -> bool:
        if self.options.na or self.options.decimal == ",":
            return False
        first = (cell or "" for cell in cells[:3].to_pylist())
        return any(map(_is_surely_point, first)) and cast_or_none(cells, pa.float64()) is not None

    def _column(self, blank: ColumnFormat, cells: Any, forced: ColumnType | None) -> Verdict:
        text = replace(blank, kind="text")
        if not len(cells):
            return Verdict(replace(blank, kind=forced or "number"), open=True)
        if forced == "date":
            return self._dates(blank, cells, forced=True) or Verdict(replace(blank, kind="date"))
        if self.options.decimal != "," and _casts(cells, pa.float64()):
            return self._numbers(blank, cells)
        distinct = pc.unique(cells)
        if not forced:
            if pc.all(pc.is_in(pc.ascii_lower(distinct), pa.array(list(TRUTH)))).as_py():
                return Verdict(replace(blank, kind="bool"))
            if not pc.match_substring_regex(distinct, r"\d").true_count:
                return Verdict(text, open=len(distinct) == 1)
            if not pc.match_substring_regex(distinct, _MAY_BE_NUMBER).true_count:
                return self._dates(blank, cells, forced=False) or Verdict(text)
        unit = common_unit(cells)
        numbers = pc.or_(is_number(cells, ".", unit), is_number(cells, ",", unit))
        if forced or _all_but_strays(cells, numbers):
            return self._numbers(replace(blank, unit=unit), cells.filter(numbers))
        if dates := self._dates(blank, cells, forced=False):
            return dates
        if numbers.true_count < _NOTABLE_NUMBER_SHARE * len(cells):
            return Verdict(text)
        word = cells.filter(pc.invert(numbers))[0].as_py()[:40]
        return Verdict(
            text, f"{blank.name!r} mixes numbers with words such as {word!r}: it is text."
        )

    def _numbers(self, blank: ColumnFormat, cells: Any) -> Verdict:
        note = f"The unit {blank.unit!r} was taken off {blank.name!r}." if blank.unit else None
        decimal, marked = self.options.decimal, cells.slice(0, 0)
        if decimal is None:
            marked = cells.filter(pc.match_substring_regex(cells, "[.,]"))
            decimal = self._own_mark(marked, blank.unit) or self._shared_mark(marked)
        if decimal is None and len(marked):
            cell = marked[0].as_py()
            doubt = f"{cell!r} may hold a decimal or a thousands mark. Pass --decimal . or ,"
            return Verdict(blank, open=True, doubt=(cell, f"{doubt} to state the decimal mark."))
        native = pc.replace_substring(cells, ",", ".") if decimal == "," else cells
        plain = not blank.unit and _casts(native, pa.float64())
        if decimal == ",":
            plain = plain and not pc.match_substring(cells, ".").true_count
        return Verdict(replace(blank, decimal=decimal, plain=plain), note)

    def _own_mark(self, marked: Any, unit: str) -> str | None:
        if not len(marked):
            return None
        # Nearly always the first cells settle it, without the cost of the full patterns.
        if not unit and any(_is_surely_point(cell) for cell in marked[:8].to_pylist()):
            evidence = {".": 1}
            if pc.match_substring(marked, ",").true_count:
                evidence = decimal_evidence(marked)
        else:
            evidence = decimal_evidence(marked, unit)
        mark = max(evidence, key=evidence.__getitem__)
        if not evidence[mark]:
            return None
        self.marks.add(mark)
        return mark

    def _shared_mark(self, marked: Any) -> str | None:
        """The mark for a column whose cells have none, or are all like 1.234 or 1,234."""
        only_points = len(marked) and not pc.match_substring(marked, ",").true_count
        if only_points and self.delimiter != ";":
            return "." if self.marks != {","} else None
        return next(iter(self.marks)) if len(self.marks) == 1 else None

    def _dates(self, blank: ColumnFormat, cells: Any, *, forced: bool) -> Verdict | None:
        blank = replace(blank, kind="date")
        if not pc.match_substring_regex(cells, _MAY_BE_DATE).true_count:
            return None
        if _casts(cells, TIMESTAMP):
            return Verdict(replace(blank, date_order=self.options.date_order))
        readings = {order: parse_dates(cells, order) for order in ORDERS}
        if not (forced or _all_but_strays(cells, pc.coalesce(*readings.values()).is_valid())):
            return None
        order = self.options.date_order
        if order or readings["dmy"].equals(readings["mdy"]):
            return Verdict(replace(blank, date_order=order), open=not order and _has_order(cells))
        if readings["dmy"].null_count != readings["mdy"].null_count:
            order = min(ORDERS, key=lambda order: readings[order].null_count)
            self.orders.add(order)
        elif len(self.orders) == 1:
            (order,) = self.orders
        else:
            differs = pc.not_equal(*readings.values()).fill_null(True)
            cell = cells.filter(differs)[0].as_py()
            doubt = f"{cell!r} may be day first or month first. Pass --date-order dmy or mdy."
            return Verdict(blank, open=True, doubt=(cell, doubt))
        first = "day" if order == "dmy" else "month"
        return Verdict(replace(blank, date_order=order), f"{blank.name!r} has the {first} first.")


def _has_order(cells: Any) -> bool:
    return bool(pc.match_substring_regex(cells, r"^\d\d?[-/]\d\d?[-/]").true_count)


def _is_surely_point(cell: str) -> bool:
    whole, point, fraction = cell.lstrip("+-").partition(".")
    return bool(point) and "." not in fraction and (len(fraction) != 3 or whole == "0")


def _casts(cells: Any, kind: pa.DataType) -> bool:
    # Arrow spends long on each cell that fails.
    return all(cast_or_none(some, kind) is not None for some in (cells[:1], cells))


def _all_but_strays(cells: Any, fits: Any) -> bool:
    """Whether the cells that do not fit are too few to make the column text."""
    if fits.false_count <= _STRAY_SHARE * len(cells):
        return True
    values = pc.count_distinct(cells.filter(fits)).as_py()
    words = pc.count_distinct(cells).as_py() - values
    return words <= min(_STRAY_WORDS, values) and (values > 1 or fits.true_count > fits.false_count)
