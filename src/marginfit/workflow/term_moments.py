"""Moments taken before the encoding is known, so that surveying a table also fits it.

A term is a column's number (zero where it is missing), the mark of its missing cells, or the
indicator of one of its levels. Scaling, filling in the mean, pooling levels and choosing a
reference are linear in these, so the moments of any such encoding follow from theirs.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from marginfit.core.column_view import ColumnView, Indicator
from marginfit.core.design import Block, merge, merge_all
from marginfit.core.moments import Moments, moments_by_turn
from marginfit.core.types import Array
from marginfit.workflow.cells import labels, numbers, stored_numbers

# With more terms, reading the table again costs little beside their moments.
MOST_TERMS = 512


class Term(NamedTuple):
    """A column's number if `level` is None; otherwise an indicator, where "" marks missing."""

    column: str
    level: str | None = None


class TermRequest(NamedTuple):
    """Whose moments to take, and how."""

    numbers: Mapping[str, bool]  # Whether each is logged.
    categories: Sequence[str]
    weights: str | None
    most_levels: int
    n_folds: int
    # Whether rows with a missing cell are kept. If not, their moments would be of no use.
    keeps_gaps: bool


@dataclass(frozen=True)
class TermMoments:
    """The moments of terms, with row i in fold i mod `n_folds`; none if they were given up.

    `lost` names the columns that have no terms, as some rows had too many levels or no values.
    """

    n_rows: int = 0
    n_folds: int = 1
    terms: tuple[Term, ...] = ()
    folds: Mapping[int, Moments] | None = None
    lost: frozenset[str] = frozenset()

    def combine(self, factors: Array, offsets: Array, n_columns: int) -> dict[int, Moments]:
        """Each fold's moments of `factors @ terms + offsets`."""
        folds = (self.folds or {}).items()
        return {fold: each.combine(factors, offsets, n_columns) for fold, each in folds}

    def _over(self, terms: tuple[Term, ...]) -> Mapping[int, Moments] | None:
        """The folds' moments of other terms, of which those that these rows lack are zero."""
        if terms == self.terms:
            return self.folds
        return self.combine(_selection(terms, self.terms), np.zeros(len(terms)), len(terms))

    def __add__(self, later: "TermMoments") -> "TermMoments":
        lost = self.lost | later.lost
        terms = tuple(t for t in dict.fromkeys(self.terms + later.terms) if t.column not in lost)
        if self.folds is None or later.folds is None or len(terms) > 2 * MOST_TERMS:
            return TermMoments()
        turned = (later._over(terms) or {}).items()
        folds = {(self.n_rows + fold) % self.n_folds: moments for fold, moments in turned}
        n_rows = self.n_rows + later.n_rows
        return TermMoments(n_rows, self.n_folds, terms, merge(self._over(terms), folds), lost)


def _selection(wanted: Sequence[Term], given: Sequence[Term]) -> Array:
    """The matrix that adds each given term to the wanted one of its name, if there is one."""
    position = {term: index for index, term in enumerate(wanted)}
    factors = np.zeros((len(wanted), len(given)))
    for index, term in enumerate(given):
        if term in position:
            factors[position[term], index] = 1.0
    return factors


class _Terms:
    """The terms of a piece, as columns that are mostly read where they lie."""

    def __init__(self) -> None:
        self.terms: list[Term] = []
        self.columns: list[Array | Indicator] = []
        self.lost: set[str] = set()
        self.has_gaps = False
        # With all of a category's indicators, the moments would be singular, and so costly.
        self.implied: list[Term] = []

    def add(self, term: Term, values: Array | Indicator) -> None:
        self.terms.append(term)
        self.columns.append(values)

    def add_number(self, name: str, values: Array, may_lack: bool) -> None:
        if may_lack and (missing := np.isnan(values)).any():
            if missing.all():
                self.lost.add(name)
                return
            self.has_gaps, values = True, np.where(missing, 0.0, values)
            self.add(Term(name, ""), missing.astype(np.float32))
        self.add(Term(name), values)

    def add_category(self, name: str, codes: Array, levels: list[str], rows: Counter[str]) -> None:
        ((commonest, _),) = rows.most_common(1)
        self.implied.append(Term(name, commonest))
        for code, level in enumerate(levels):
            if level != commonest and level in rows:
                self.add(Term(name, level), Indicator(codes, code))
        if rows.total() < len(codes):
            self.has_gaps = True
            self.add(Term(name, ""), Indicator(codes, -1))

    def completed(self, found: TermMoments) -> TermMoments:
        """The moments with the implied levels, and with one term for each level."""
        if not self.implied:
            return found
        terms = (*dict.fromkeys(self.terms), *self.implied)
        factors, offsets = _selection(terms, self.terms), np.zeros(len(terms))
        for row, implied in enumerate(self.implied, len(terms) - len(self.implied)):
            factors[row] -= [term.column == implied.column for term in self.terms]
            offsets[row] = 1.0
        return replace(found, terms=terms, folds=found.combine(factors, offsets, len(terms)))


def _terms_of(
    table: pa.Table,
    request: TermRequest,
    na: Sequence[str],
    levels: Mapping[str, Counter[str] | None],
    suspects: set[str],
) -> _Terms:
    found = _Terms()
    for name, log in request.numbers.items():
        values, may_lack = stored_numbers(table, name, na)
        if log:
            with np.errstate(all="ignore"):  # The survey refuses what has no logarithm.
                values = np.log(values, dtype=np.float64)
        found.add_number(name, values, may_lack or name in suspects)
    for name in request.categories:
        if (rows := levels[name]) and len(rows) <= request.most_levels:
            found.add_category(name, *labels(table, name, na), rows)
        else:
            found.lost.add(name)
    return found


def term_moments(
    table: pa.Table,
    request: TermRequest,
    na: Sequence[str],
    levels: Mapping[str, Counter[str] | None],
) -> tuple[TermMoments, dict[str, Array]]:
    """The moments of some usable rows, whose `levels` have been counted.

    For complete, finite columns they also give the fields of `NumberStats`.
    """
    weight = None if request.weights is None else numbers(table, request.weights, na)
    if weight is not None and not (weight.min() > 0 and weight.max() < np.inf):
        return TermMoments(), {}
    suspects: set[str] = set()
    while True:  # Looking for NaN first would cost every table a pass over memory.
        own = _terms_of(table, request, na, levels, suspects)
        if not 0 < len(own.terms) <= MOST_TERMS or (own.has_gaps and not request.keeps_gaps):
            return TermMoments(), {}
        X = ColumnView(own.columns)
        block = Block(X, np.empty((table.num_rows, 0)), weight, 0)
        folds = moments_by_turn(block, request.n_folds, "adaptive")
        total = merge_all(folds.values())
        unsound = np.flatnonzero(~np.isfinite(total.sums[0].diagonal()[:-1]))
        if suspects or not len(unsound):
            break
        suspects = {own.terms[index].column for index in unsound}

    terms, lost = tuple(own.terms), frozenset(own.lost)
    found = own.completed(TermMoments(table.num_rows, request.n_folds, terms, folds, lost))
    if weight is not None:
        return found, {}
    altered = suspects | {term.column for term in terms if term.level is not None}
    with np.errstate(all="ignore"):
        squares = total.sums[0].diagonal()[:-1] - total.sums[0, -1, :-1] ** 2 / total.weight
        count = np.full(len(terms), table.num_rows)
        facts = np.column_stack([count, *X.extremes, total.mean, np.maximum(squares, 0.0)])
    return found, {
        name: values
        for (name, _), values in zip(terms, facts, strict=True)
        if name not in altered and not request.numbers[name]
    }
