"""What `inspect_table` returns."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from marginfit.stats.collinearity import Collinearity, sentences
from marginfit.stats.correlation_result import Correlation
from marginfit.stats.render import Heading, Part, Rendered, Table, number, plain
from marginfit.workflow.wording import count, moment, section

_MOST_LINES = 120
_PAIRS = 10


@dataclass
class ColumnFacts:
    """One column. What does not apply to it is None.

    Attributes
    ----------
    kind : {"number", "date", "text"}
    missing : int
    low, mean, high : float
        For dates, in microseconds since 1970.
    levels : int
    commonest : str
    pearson, spearman : float
        With the target, over the rows that have both.
    explains : float
        The share of the target that this column explains alone.
    vif : float
    """

    kind: str
    missing: int
    low: float | None = None
    mean: float | None = None
    high: float | None = None
    levels: int | None = None
    commonest: str | None = None
    pearson: float | None = None
    spearman: float | None = None
    explains: float | None = None
    vif: float | None = None

    def values(self) -> str:
        """The range or the levels, in a few words."""
        if self.levels is not None:
            return f"{count(self.levels, 'level')}, most often {str(self.commonest)[:30]!r}"
        if self.low is None or self.mean is None or self.high is None:
            return ""
        if self.kind == "date":
            return f"{moment(self.low)} to {moment(self.high)}"
        return f"{number(self.low, 6)} to {number(self.high, 6)}, mean {number(self.mean, 4)}"

    def to_dict(self) -> dict[str, Any]:
        facts = asdict(self)
        if self.kind == "date" and self.low is not None:
            facts |= {name: moment(facts[name]) for name in ("low", "mean", "high")}
        return {"type": facts.pop("kind"), **facts}


_STATISTICS: dict[str, tuple[str, Callable[[float], str]]] = {
    "pearson": ("Pearson", "{:z.3f}".format),
    "spearman": ("Spearman", "{:z.3f}".format),
    "explains": ("explains", "{:.0%}".format),
    "vif": ("VIF", lambda vif: f"{vif:,.0f}" if 100 <= vif < 1e6 else f"{vif:.3g}"),
}


@dataclass(repr=False, eq=False)
class Inspection(Rendered):
    """The columns of a table, and how they relate.

    Attributes
    ----------
    columns : dict of ColumnFacts
    correlation : Correlation, optional
        Pearson's, among the numeric columns, with the target last.
    collinearity : Collinearity, optional
        Of the numeric columns other than the target.
    findings, notes : list of str
    """

    n_rows: int
    target: str | None
    columns: dict[str, ColumnFacts]
    correlation: Correlation | None = None
    collinearity: Collinearity | None = None
    findings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def title(self) -> str:
        against = "" if self.target is None else f", against {self.target}"
        return f"{count(self.n_rows, 'row')} of {count(len(self.columns), 'column')}{against}"

    def pairs(self) -> list[tuple[str, str, float]]:
        """The most correlated pairs of columns other than the target."""
        if self.correlation is None:
            return []
        strongest = self.correlation.strongest_pairs(_PAIRS + len(self.correlation.names))
        return [pair for pair in strongest if self.target not in pair[:2]][:_PAIRS]

    def _column_parts(self) -> list[Part]:
        names, remark = list(self.columns), []
        if len(names) > _MOST_LINES:
            names.sort(key=lambda name: -abs(np.nan_to_num(self.columns[name].pearson or 0)))
            which = "most correlated" if self.columns[names[0]].pearson else "first"
            remark = [f"These are the {_MOST_LINES} {which} columns: --json lists them all."]
        every = self.columns.values()
        shown = [key for key in _STATISTICS if any(getattr(f, key) is not None for f in every)]

        def line(name: str) -> list[str]:
            facts = self.columns[name]
            found = ((getattr(facts, key), _STATISTICS[key][1]) for key in shown)
            cells = ("" if value is None else form(value) for value, form in found)
            return [name, facts.kind, facts.values(), f"{facts.missing:,}", *cells]

        header = ["column", "type", "values", "missing", *(_STATISTICS[key][0] for key in shown)]
        return [Table(header, list(map(line, names[:_MOST_LINES])), text_columns=3), *remark]

    def result_parts(self) -> list[Part]:
        """The tables of columns and of pairs, and the collinear groups."""
        parts = [Heading(self.title), *self._column_parts()]
        if pairs := [[a, b, f"{r:z.3f}"] for a, b, r in self.pairs()]:
            parts += [
                Heading("Most correlated pairs"),
                Table(["column", "with", "Pearson"], pairs, 2),
            ]
        if self.collinearity is not None:
            groups = sentences(self.collinearity.dependences)
            parts += [Heading("Collinear groups"), *(groups or ["None."])]
        return parts

    def parts(self) -> list[Part]:
        words = [*section("Notes", self.notes), *section("Findings", self.findings)]
        return [*self.result_parts(), *words]

    def to_dict(self) -> dict[str, Any]:
        """The inspection as JSON can hold it."""
        collinear = self.collinearity
        report = {
            "rows": self.n_rows,
            "target": self.target,
            "columns": {name: facts.to_dict() for name, facts in self.columns.items()},
            "pairs": [{"columns": [a, b], "pearson": r} for a, b, r in self.pairs()],
            "collinear_groups": [] if collinear is None else collinear.groups,
            "collinearity": None if collinear is None else collinear.to_dict(),
            "findings": self.findings,
            "notes": self.notes,
        }
        return plain(report)
