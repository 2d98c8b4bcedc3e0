"""What `pearson` and `spearman` return."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from marginfit.core.errors import InputError
from marginfit.core.types import Array
from marginfit.stats.render import Heading, Part, Rendered, Table, name_list, p_value
from marginfit.stats.significance import student_pvalues

_WIDEST_MATRIX = 10
_MOST_LINES = 20


class Interval(NamedTuple):
    """The ends of confidence intervals."""

    low: Any
    high: Any


@dataclass(frozen=True, eq=False, repr=False)
class Correlation(Rendered):
    """Correlation coefficients: a matrix, one for each column against y, or a single number.

    It unpacks as `statistic, pvalue`. As an array it is `statistic`, except that the columns'
    coefficients against y lose their signs, since `SelectKBest` ranks by that array.

    Attributes
    ----------
    method : str
        "Pearson" or "Spearman".
    statistic : ndarray or float
        NaN where a column is constant, or fewer than two rows are left.
    pvalue : ndarray or float
        Two-sided, against independence.
    n_rows : ndarray or int
        The rows behind each coefficient.
    names : list of str
        The columns of X.
    """

    method: str
    statistic: Any
    n_rows: Any
    column_names: Sequence[str] | None
    exact_pvalue: Array | None = None  # NaN where there are too many rows to count orders.

    @cached_property
    def names(self) -> list[str]:
        if self.column_names is None:
            return [f"x{index}" for index in range(len(np.atleast_1d(self.statistic)))]
        return [str(name) for name in self.column_names]

    @cached_property
    def pvalue(self) -> Any:
        if np.ndim(self.statistic) == 2:
            lower = np.tril_indices(len(self.statistic))
            pvalues = np.empty_like(self.statistic)
            pvalues[lower] = pvalues.T[lower] = student_pvalues(
                self.statistic[lower], self.n_rows[lower]
            )
        else:
            pvalues = student_pvalues(self.statistic, self.n_rows)
        if self.method == "Spearman":
            # Nothing is rarer than a perfect order or its reverse.
            pvalues = np.maximum(pvalues, 2 * special.rgamma(np.maximum(self.n_rows, 2) + 1))
        if self.exact_pvalue is not None:
            pvalues = np.where(np.isnan(self.exact_pvalue), pvalues, self.exact_pvalue)
        return pvalues[()]

    @property
    def scores(self) -> tuple[Array, Array]:
        """The sizes and p-values, for selectors such as `SelectFdr` that need both."""
        return np.abs(self.statistic), self.pvalue

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        is_scores = np.ndim(self.statistic) == 1
        return np.array(np.abs(self.statistic) if is_scores else self.statistic, dtype)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.statistic, self.pvalue))

    def confidence_interval(self, confidence_level: float = 0.95) -> Interval:
        """Intervals by Fisher's transformation, with Bonett and Wright's variance for Spearman."""
        if not 0 < confidence_level < 1:
            raise InputError(f"confidence_level must lie between 0 and 1. Got {confidence_level}.")
        r = self.statistic
        variance = (1 + r**2 / 2 if self.method == "Spearman" else 1) / np.maximum(
            self.n_rows - 3, 1
        )
        shift = np.tanh(special.ndtri((1 + confidence_level) / 2) * np.sqrt(variance))
        known = (self.n_rows > 3) | np.isnan(r)
        return Interval(
            np.where(known, (r - shift) / (1 - r * shift), -1.0)[()],
            np.where(known, (r + shift) / (1 + r * shift), 1.0)[()],
        )

    def strongest_pairs(self, count: int = 10) -> list[tuple[str, str, float]]:
        """The most correlated pairs of a matrix, or columns against y, strongest first."""
        sizes = np.abs(np.atleast_1d(self.statistic))
        if sizes.ndim == 2:
            sizes[np.tri(len(sizes), dtype=bool)] = np.nan
        return [
            (
                self.names[place[0]],
                self.names[place[1]] if len(place) == 2 else "y",
                float(np.atleast_1d(self.statistic)[place]),
            )
            for place in zip(*np.unravel_index(_largest(sizes, count), sizes.shape), strict=True)
        ]

    def parts(self) -> list[Part]:
        fewest, most = np.min(self.n_rows), np.max(self.n_rows)
        rows = f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"
        is_matrix = np.ndim(self.statistic) == 2
        own = self.statistic.diagonal() if is_matrix else np.atleast_1d(self.statistic)
        parts: list[Part] = [
            Heading(f"{self.method} correlation{'' if is_matrix else ' with y'}, {rows} rows"),
            *(self._matrix_parts() if is_matrix else self._column_parts()),
        ]
        if undefined := [self.names[column] for column in np.flatnonzero(np.isnan(own))]:
            parts.append(f"Undefined for {name_list(undefined)}: the values do not vary.")
        return parts

    def _matrix_parts(self) -> list[Part]:
        if len(self.names) <= _WIDEST_MATRIX:
            lines = zip(self.names, self.statistic, strict=True)
            return [Table(["", *self.names], [[name, *map(_cell, row)] for name, row in lines])]
        pairs = [[a, b, _cell(r)] for a, b, r in self.strongest_pairs(_MOST_LINES)]
        return [
            Table(["column", "with", "r"], pairs, text_columns=2),
            f"The strongest pairs among {len(self.names):,} columns; .statistic has them all.",
        ]

    def _column_parts(self) -> list[Part]:
        r, p, low, high = np.atleast_1d(self.statistic, self.pvalue, *self.confidence_interval())
        is_long = len(r) > _MOST_LINES
        lines = [
            [self.names[j], _cell(r[j]), _cell(low[j]), _cell(high[j]), p_value(p[j])]
            for j in (_largest(np.abs(r), _MOST_LINES) if is_long else range(len(r)))
        ]
        table = Table(["column", "r", "2.5%", "97.5%", "p"], lines)
        note = f"The strongest of {len(r):,} columns; .statistic has them all."
        return [table, note] if is_long else [table]


def _largest(sizes: Array, count: int) -> Array:
    """The flat positions of the largest values that are not NaN, in falling order."""
    keys = -sizes.ravel()
    cutoff = np.partition(keys, count)[count] if count < len(keys) else np.nan
    places = np.flatnonzero(keys <= np.fmin(cutoff, 0.0))
    return places[np.argsort(keys[places], kind="stable")][:count]


def _cell(value: float) -> str:
    return "NaN" if np.isnan(value) else f"{value:z.3f}"
