"""Numbers as people spell them: decimal commas, thousands marks, units and accountants' minus."""

import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

# What follows or precedes a number without changing it. A lone letter needs a space before it,
# so that codes such as 4A stay text.
_AFFIXED = (
    r"^[-+(]?(?P<before>[$€£¥₹]? ?)[-+]?[\d.,' ]*\d(?:[eE][-+]?\d+)?"
    r"(?P<after>| ?[%$€£¥₹]| ?°[CF]?| [A-Za-zµ][A-Za-z/²³23]{0,9}|[A-Za-zµ][A-Za-z/²³]{1,5})\)?$"
)
_LOOK_ALIKES = {"[−–]": "-", r"[\x{00a0}\x{202f}\x{2009}]": " ", "’": "'"}


def _pattern(decimal: str | None) -> str:
    """Where the decimal mark is unknown, a comma could be either mark, and fits nothing."""
    groups = {".": "[,' ]", ",": "[.' ]", None: "[' ]"}[decimal]
    mark = re.escape(decimal or ".")
    whole = rf"(\d+|[1-9]\d{{0,2}}({groups}\d{{2,3}})*{groups}\d{{3}})"
    digits = rf"({whole}({mark}\d*)?|{mark}\d+)([eE][-+]?\d+)?"
    return rf"^([-+]?{digits}|\({digits}\)|{digits}-|[-+]?(?i:inf|infinity))$"


def _in_ascii(cells: Any) -> Any:
    if not pc.all(pc.string_is_ascii(cells)).as_py():
        for pattern, plain in _LOOK_ALIKES.items():
            cells = pc.replace_substring_regex(cells, pattern, plain)
    return cells


def common_unit(cells: Any) -> str:
    """The currency sign or unit that most of the cells carry, if there is one."""
    parts = pc.extract_regex(_in_ascii(cells), _AFFIXED).drop_null()
    if not len(parts):
        return ""
    units = pc.binary_join_element_wise(*parts.flatten(), "")
    counts = pc.value_counts(pc.utf8_trim_whitespace(units)).to_pylist()
    top = max(counts, key=lambda entry: entry["counts"])
    return top["values"] if 2 * top["counts"] > len(cells) else ""


def _without_unit(cells: Any, unit: str) -> Any:
    cells = _in_ascii(cells)
    if not unit:
        return cells
    bare = pc.utf8_trim_whitespace(pc.replace_substring(cells, unit, "", max_replacements=1))
    # Beside 12%, a bare 0.5 could mean 50% or 0.5%.
    return pc.if_else(pc.match_substring(cells, unit), bare, "") if unit == "%" else bare


def is_number(cells: Any, decimal: str | None, unit: str = "") -> Any:
    """Which of the trimmed cells spell a number."""
    return pc.match_substring_regex(_without_unit(cells, unit), _pattern(decimal))


def parse_numbers(cells: Any, decimal: str | None, unit: str = "") -> Any:
    """The values of trimmed cells; null for those that spell no number."""
    cells = _without_unit(cells, unit)
    text = pc.if_else(pc.match_substring_regex(cells, _pattern(decimal)), cells, None)
    text = pc.replace_substring_regex(text, r"^\((.*)\)$|^(.*)-$", r"-\1\2")
    text = pc.replace_substring_regex(text, "[.' ]" if decimal == "," else "[,' ]", "")
    return pc.replace_substring(text, ",", ".").cast(pa.float64())


def decimal_evidence(cells: Any, unit: str = "") -> dict[str, int]:
    """For each decimal mark, how many cells are numbers under that mark alone."""
    point, comma = is_number(cells, ".", unit), is_number(cells, ",", unit)
    return {".": pc.and_not(point, comma).true_count, ",": pc.and_not(comma, point).true_count}
