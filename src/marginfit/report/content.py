"""What a report holds, before any layout."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from marginfit.stats.render import Heading, Part, Table, number
from marginfit.workflow.metrics import METRICS

MOST_ROWS_PLOTTED = 14


class Picture(NamedTuple):
    """A plot, which `draw(ax=...)` draws, and a line on how to read it."""

    title: str
    guide: str
    draw: Callable[..., Any]


@dataclass
class Listing:
    """A table with a line on how to read it, and the sentences that follow it."""

    title: str
    guide: str
    table: Table | None
    remarks: list[str] = field(default_factory=list)


@dataclass
class Content:
    """A report.

    Attributes
    ----------
    figures : dict
        A few numbers, by name, that sum the result up.
    findings, warnings, notes : list of str
        What was learned, what needs attention, and what was done to the data.
    """

    title: str
    figures: dict[str, str]
    findings: list[str]
    warnings: list[str]
    pictures: list[Picture]
    listings: list[Listing]
    notes: list[str]


def amount(value: float) -> str:
    """A number for a sentence: three digits, and no exponent at everyday sizes."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else number(value, 3)


def score_text(metric: str, value: float) -> str:
    """A share to three decimals, or an error as an amount."""
    return f"{value:z.3f}" if METRICS[metric].sign > 0 else amount(value)


def listings_of(parts: Sequence[Part], guides: dict[str, tuple[str, str]]) -> list[Listing]:
    """The parts of a printed result. `guides` has a title and a guide by a table's headings."""
    listings, heading = [], ""
    for part in parts:
        if isinstance(part, Heading):
            heading = part.text
        elif isinstance(part, Table):
            known = (guides[name] for name in part.header if name in guides)
            listings.append(Listing(*next(known, guides.get("", (heading, ""))), part))
            heading = ""
        elif heading or not listings:
            listings.append(Listing(heading, "", None, [part]))
            heading = ""
        else:
            listings[-1].remarks.append(part)
    return listings
