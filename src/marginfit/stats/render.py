"""Results as text for a terminal and as HTML for a notebook; users' text stays text in both."""

import math
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any, TypeAlias

import numpy as np


@dataclass(frozen=True)
class Table:
    """Formatted cells. The first `text_columns` align left, and the rest, numbers, right."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1


@dataclass(frozen=True)
class Heading:
    """The title of what follows."""

    text: str


# A plain string is a paragraph.
Part: TypeAlias = Heading | Table | str


def inert(text: str) -> str:
    """The text with control characters, which a terminal would obey, written as escapes."""
    if text.isprintable():
        return text
    return "".join(
        c if c.isprintable() or unicodedata.category(c) == "Zs" else ascii(c)[1:-1] for c in text
    )


def number(value: float, digits: int = 5) -> str:
    """A number to so many significant digits, and below a billion to all its whole ones."""
    if 10**digits <= abs(value) + 0.5 < 1e9:
        return f"{value:.0f}"
    return "NaN" if math.isnan(value) else f"{value + 0.0:.{digits}g}"


def p_value(value: float) -> str:
    """A p-value, with no more digits than mean anything."""
    if value < 1e-16:
        return "<1e-16"
    return f"{value:.1e}" if value < 1e-4 else "NaN" if math.isnan(value) else f"{value:.4f}"


def name_list(names: Sequence[str], most: int = 8) -> str:
    """Names joined by commas, and a count of those beyond `most`."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def plain(value: Any) -> Any:
    """Nested results as JSON can hold them: lists for arrays, None for NaN and infinity."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF")
        for c in text
    )


def _table_text(table: Table) -> str:
    lines = [[inert(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]

    def pad(column: int, cell: str) -> str:
        space = " " * (widths[column] - _width(cell))
        return cell + space if column < table.text_columns else space + cell

    return "\n".join("  ".join(pad(*item) for item in enumerate(row)).rstrip() for row in lines)


def _table_html(table: Table) -> str:
    def row_html(tag: str, row: Sequence[str]) -> str:
        sides = ("left" if i < table.text_columns else "right" for i in range(len(row)))
        cells = (
            f'<{tag} style="text-align:{side}">{escape(inert(cell))}</{tag}>'
            for side, cell in zip(sides, row, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    body = "".join(row_html("td", row) for row in table.rows)
    return f"<table><thead>{row_html('th', table.header)}</thead><tbody>{body}</tbody></table>"


def as_text(parts: Sequence[Part]) -> str:
    """The parts for a terminal. Neighbouring paragraphs stand on consecutive lines."""
    text = ""
    for index, part in enumerate(parts):
        if index:
            text += "\n" if isinstance(part, str) and isinstance(parts[index - 1], str) else "\n\n"
        if isinstance(part, Table):
            text += _table_text(part)
        else:
            text += inert(part if isinstance(part, str) else part.text)
    return text


def as_html(parts: Sequence[Part]) -> str:
    """The parts as an HTML fragment."""

    def part_html(part: Part) -> str:
        if isinstance(part, Table):
            return _table_html(part)
        tag, text = ("p", part) if isinstance(part, str) else ("h4", part.text)
        return f"<{tag}>{escape(inert(text))}</{tag}>"

    # The classes stop a notebook from reading dollar signs in names as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(part_html, parts))}</div>'


class Rendered(ABC):
    """A result that prints in a terminal and in a notebook. Dataclasses need `repr=False`."""

    @abstractmethod
    def parts(self) -> list[Part]:
        """The headings, paragraphs and tables that show the result."""

    def __repr__(self) -> str:
        return as_text(self.parts())

    def _repr_html_(self) -> str:
        return as_html(self.parts())
