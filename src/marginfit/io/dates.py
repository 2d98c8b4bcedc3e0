"""Dates in their common spellings, with or without a time of day."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

TIMESTAMP = pa.timestamp("us")

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
MONTH_NAMES = "|".join(_MONTHS)
_MONTH = rf"(?P<month>{MONTH_NAMES})[a-z]*\.?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_TIME = (
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d{1,6})?)\d*)?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt|(?P<zone>[-+]\d\d(?::?\d\d)?))?)?$"
)
_IN_ANY_ORDER = [
    r"^(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    rf"^(?P<day>\d\d?)\.?[- /]?{_MONTH},?[- /]?{_YEAR}",
    rf"^{_MONTH} (?P<day>\d\d?),? {_YEAR}",
    # Points are never used month first. Without a full year, they may be a version number.
    r"^(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{4})",
    r"^(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
]
_BY_ORDER = {
    "dmy": rf"^(?P<day>\d\d?)[-/](?P<month>\d\d?)[-/]{_YEAR}",
    "mdy": rf"^(?P<month>\d\d?)[-/](?P<day>\d\d?)[-/]{_YEAR}",
}
ORDERS = tuple(_BY_ORDER)
_LAST_YEAR_OF_2000S = 68  # As in POSIX: 69 means 1969.


def parse_dates(cells: Any, order: str | None) -> Any:
    """The times that trimmed cells spell, in UTC if they have a zone; null for other cells.

    Dates such as 01/02/2024 are read only if `order` is "dmy" or "mdy".
    """
    try:
        return cells.cast(TIMESTAMP)
    except pa.ArrowInvalid:
        pass
    distinct = pc.unique(cells).drop_null()
    lowered = pc.ascii_lower(distinct)
    times = pa.nulls(len(distinct), TIMESTAMP)
    for pattern in ([_BY_ORDER[order]] if order else []) + _IN_ANY_ORDER:
        parts = pc.extract_regex(lowered, pattern + _TIME)
        if parts.null_count < len(parts):
            times = pc.coalesce(times, _assemble(parts))
        if not times.null_count:
            break
    return times.take(pc.index_in(cells, distinct))


def _assemble(parts: Any) -> Any:
    """Timestamps from the fields that a pattern found; null where they name no real time."""

    def text(name: str) -> Any:
        return pc.struct_field(parts, name).fill_null("")

    def number(cells: Any) -> Any:
        return pc.if_else(pc.equal(cells, ""), "0", cells).cast(pa.float64()).to_numpy()

    year, day, hour, minute, second = (
        number(text(name)) for name in ("year", "day", "hour", "minute", "second")
    )
    year = np.where(year < 100, year + np.where(year > _LAST_YEAR_OF_2000S, 1900, 2000), year)
    by_name = pc.add(pc.index_in(text("month"), pa.array(_MONTHS)), 1).cast(pa.string())
    month = number(pc.coalesce(by_name, text("month")))
    half = text("half").to_numpy(zero_copy_only=False)
    hour = np.where(half == "", hour, hour % 12 + 12 * (half == "pm"))
    zone = number(pc.utf8_rpad(pc.replace_substring(text("zone"), ":", ""), 5, "0"))
    zone_minutes = np.trunc(zone / 100) * 60 + np.fmod(zone, 100)

    months = ((year - 1970) * 12 + month - 1).astype(np.int64).view("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1).astype(np.int64)
    real = (days.astype("datetime64[M]") == months) & (month >= 1) & (month <= 12)
    real &= (hour <= 24) & (minute < 60) & (second < 61)
    ticks = np.rint(((hour * 60 + minute - zone_minutes) * 60 + second) * 1e6).astype(np.int64)
    return pa.array(days.astype("datetime64[us]") + ticks, TIMESTAMP, mask=~real)
