"""How each column of a table becomes columns of a matrix. All of it is plain data.

A feature first reads its cells (`read`), then writes its columns from them (`write`).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from marginfit.core.column_view import Indicator
from marginfit.core.errors import InputError
from marginfit.core.types import Array
from marginfit.workflow.cells import MICROSECONDS_A_DAY, is_missing, kind_of, labels, numbers

MISSING_LEVEL = "(missing)"
POOLED_LEVEL = "(other)"


@dataclass(frozen=True)
class NumberFeature:
    """A numeric column or a date: (value - centre) / scale, with `fill` for a missing value.

    Attributes
    ----------
    low, high : float
        The range of the cells in training; for dates, in microseconds since 1970.
    origin : float, optional
        For a date, the microsecond from which its value counts days.
    log : bool
        Whether the value is the natural logarithm of the cell.
    flag_missing : bool
        Whether a second column marks the missing cells.
    two_valued : bool
        Whether training met no value but `low` and `high`.
    """

    name: str
    low: float
    high: float
    fill: float
    centre: float = 0.0
    scale: float = 1.0
    origin: float | None = None
    log: bool = False
    flag_missing: bool = False
    two_valued: bool = False

    @property
    def label(self) -> str:
        return f"log({self.name})" if self.log else self.name

    @property
    def names(self) -> list[str]:
        return [self.label, f"{self.name}={MISSING_LEVEL}"][: 1 + self.flag_missing]

    def read(self, table: pa.Table, na: Sequence[str]) -> Array:
        """The cells as numbers, with NaN where one is missing."""
        is_date = self.origin is not None
        differs = (kind_of(table[self.name].type) == "date") != is_date
        if differs and not is_missing(table, self.name, na).all():
            held = "dates" if is_date else "numbers"
            raise InputError(f"The column {self.name!r} must hold {held}, as it did in training.")
        return numbers(table, self.name, na)

    def is_missing(self, cells: Array) -> Array:
        return np.isnan(cells)

    def is_invalid(self, cells: Array) -> Array:
        """Which cells are present and have no finite value."""
        return np.isinf(cells) | (cells <= 0) if self.log else np.isinf(cells)

    def values(self, cells: Array) -> Array:
        """The cells as days or logarithms where that applies, before filling and scaling."""
        if self.origin is not None:
            return (cells - self.origin) / MICROSECONDS_A_DAY
        return np.log(cells) if self.log else cells

    def write(self, cells: Array, out: Array) -> None:
        column = out[:, 0]
        np.subtract(self.values(cells), self.centre, out=column)
        if self.flag_missing:
            out[:, 1] = np.isnan(column)
        if np.isnan(column.min(initial=0)):
            column[np.isnan(column)] = self.fill - self.centre
        if self.scale != 1:
            column /= self.scale


@dataclass(frozen=True)
class CategoryFeature:
    """A column of levels: one indicator for each level but the reference.

    Attributes
    ----------
    levels : tuple of str
        The levels; "(other)" and "(missing)" are among them if training had such cells.
    counts : tuple of int
        The training rows of each level.
    reference : str, optional
        The level without an indicator. Kernel models have none.
    pooled : tuple of str
        The rare levels that "(other)" stands for.

    A level that training never met counts as "(other)" if there is one, and otherwise as the
    average of the levels: each indicator takes its share of the training rows.
    """

    name: str
    levels: tuple[str, ...]
    counts: tuple[int, ...]
    reference: str | None
    pooled: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        return self.name

    @property
    def names(self) -> list[str]:
        return [f"{self.name}={level}" for level in self.levels if level != self.reference]

    @property
    def unseen_code(self) -> int:
        return len(self.levels)

    def codes_of_levels(self) -> dict[str, int]:
        """The code of every level that training met. A missing cell has the code -1."""
        codes = {level: code for code, level in enumerate(self.levels)}
        return dict.fromkeys(self.pooled, codes.get(POOLED_LEVEL, 0)) | codes

    def indicators(self) -> Array:
        """The encoded row for each code: the levels, then an unseen level, then a missing cell."""
        known = np.eye(len(self.levels))
        average = np.array(self.counts) / sum(self.counts)
        extra = [
            known[self.levels.index(level)] if level in self.levels else average
            for level in (POOLED_LEVEL, MISSING_LEVEL)
        ]
        return np.vstack([known, *extra])[:, [level != self.reference for level in self.levels]]

    def read(self, table: pa.Table, na: Sequence[str]) -> Array:
        """The code of each cell."""
        found, levels = labels(table, self.name, na)
        codes = self.codes_of_levels()
        return np.array([*(codes.get(level, self.unseen_code) for level in levels), -1])[found]

    def is_missing(self, cells: Array) -> Array:
        return cells < 0

    def in_place(self, cells: Array) -> list[Array | Indicator]:
        """The columns that `write` gives; as mere comparisons, if every cell has a level."""
        if 0 <= cells.min() <= cells.max() < self.unseen_code:
            shown = (code for code, level in enumerate(self.levels) if level != self.reference)
            return [Indicator(cells.astype(np.int64, copy=False), code) for code in shown]
        return list(self.indicators()[cells].T)

    def write(self, cells: Array, out: Array) -> None:
        table = self.indicators()
        # Setting one value in each row is faster than copying rows that are nearly all zero.
        by_columns = out.T.reshape(-1)  # A view, as X is in Fortran order.
        by_columns[:] = 0
        places = (table.argmax(axis=1) * len(cells))[cells] + np.arange(len(cells))
        by_columns[places] = table.max(axis=1)[cells]
        if (blended := (np.count_nonzero(table, axis=1) > 1)[cells]).any():
            out[blended] = table[cells[blended]]


@dataclass(frozen=True)
class SparseFeatures:
    """The features of wide LIBSVM text, which stay sparse and unscaled."""

    name: str
    width: int

    @property
    def label(self) -> str:
        return self.name

    @property
    def names(self) -> list[str]:
        return [f"x{column}" for column in range(self.width)]


Feature: TypeAlias = NumberFeature | CategoryFeature
