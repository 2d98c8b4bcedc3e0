"""Mergeable statistics of columns, from which an encoding is learned in one pass."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from marginfit.core.types import Array
from marginfit.io.parts import Names
from marginfit.workflow.cells import is_missing, kind_of, labels, numbers, sparse_matrix
from marginfit.workflow.plain_numbers import describe_columns, plain_matrix
from marginfit.workflow.row_filter import RowFilter
from marginfit.workflow.rows import Rows
from marginfit.workflow.sample import Draw, Sampling, draw
from marginfit.workflow.term_moments import TermMoments, TermRequest, term_moments

# Beyond this, a column's levels are no longer counted: they could fill the memory.
MOST_LEVELS = 50_000


@dataclass(frozen=True)
class NumberStats:
    """The present cells of a numeric column; `mean` and `squares` are of logs if it is logged."""

    count: int = 0
    low: float = np.inf
    high: float = -np.inf
    mean: float = 0.0
    squares: float = 0.0  # About the mean.

    @classmethod
    def of(cls, values: Array, log: bool) -> "NumberStats":
        if np.isnan(low := values.min()):
            values = values[~np.isnan(values)]
            low = values.min(initial=np.inf)
        if not len(values):
            return cls()
        high = values.max()
        # Infinities, and logarithms that do not exist, are refused later from `low` and `high`.
        with np.errstate(all="ignore"):
            values = np.log(values) if log else values
            mean = values.mean()
            centred = values - mean
            squares = np.einsum("i,i", centred, centred)
        return cls(len(values), float(low), float(high), float(mean), float(squares))

    def __add__(self, other: "NumberStats") -> "NumberStats":
        if not (self.count and other.count):
            return self if self.count else other
        count, step = self.count + other.count, other.mean - self.mean
        return NumberStats(
            count,
            min(self.low, other.low),
            max(self.high, other.high),
            self.mean + step * other.count / count,
            self.squares + other.squares + step * step * self.count * other.count / count,
        )

    @property
    def spread(self) -> float:
        """The standard deviation."""
        return float(np.sqrt(self.squares / self.count))


@dataclass(frozen=True)
class LevelStats:
    """The present cells of a category; `levels` is None once there are more than `most`."""

    count: int = 0
    levels: Counter[str] | None = field(default_factory=Counter)
    most: int = MOST_LEVELS

    def __add__(self, other: "LevelStats") -> "LevelStats":
        both = None if self.levels is None or other.levels is None else self.levels + other.levels
        few = both is not None and len(both) <= self.most
        return LevelStats(self.count + other.count, both if few else None, self.most)


def count_levels(table: pa.Table, name: str, na: tuple[str, ...], most: int) -> LevelStats:
    """The rows of each level of a column, unless it has more than `most`."""
    # A numeric target shows within a few rows that it is no category.
    is_long = table.num_rows > 10 * most and kind_of(table[name].type) == "number"
    if is_long and len(labels(table.slice(0, 10 * most), name, na).levels) > most:
        return LevelStats(int((~is_missing(table, name, na)).sum()), None, most)
    codes, levels = labels(table, name, na)
    counts = np.bincount(codes + 1, minlength=len(levels) + 1)[1:]
    if np.count_nonzero(counts) > most:
        return LevelStats(int(counts.sum()), None, most)
    found: Counter[str] = Counter()
    for position in np.flatnonzero(counts):
        found[levels[position]] += int(counts[position])
    return LevelStats(int(counts.sum()), found, most)


class Questions(NamedTuple):
    """What a survey gathers."""

    numbers: Mapping[str, bool]  # Whether each is logged.
    levels: Mapping[str, int]  # The most levels to count in each.
    sparse: tuple[str, ...] = ()
    # What would otherwise take passes of their own.
    sampling: Sampling | None = None
    terms: TermRequest | None = None


class Survey(NamedTuple):
    """The statistics of the rows that pass a filter."""

    n_rows: int
    left_out: dict[str | None, int]
    pieces: list[tuple[int, int]]  # The first row of each piece, and how many of its rows pass.
    numbers: dict[str, NumberStats]
    levels: dict[str, LevelStats]
    sparse_widths: dict[str, list[int]]
    drawn: Draw | None = None
    moments: TermMoments | None = None

    def starts(self) -> dict[int, int]:
        """For the first row of each piece with usable rows, how many of those come before it."""
        before = accumulate((length for _, length in self.pieces), initial=0)
        return {first_row: next(before) for first_row, _ in self.pieces}


def survey(rows: Rows, row_filter: RowFilter, questions: Questions, only: Names = None) -> Survey:
    """Answer the questions in one pass, which may be told the `only` columns that they need."""
    found = rows.reduce(_survey_piece, row_filter, questions, only=only)
    return found or Survey(0, {}, [], {}, {}, {})


def _survey_piece(
    piece: pa.Table, first_row: int, row_filter: RowFilter, questions: Questions
) -> Survey:
    table, left_out = row_filter.apply(piece)
    if not table.num_rows:
        return Survey(0, left_out, [], {}, {}, {})
    na, sampling = row_filter.na, questions.sampling
    levels = {name: count_levels(table, name, na, most) for name, most in questions.levels.items()}
    moments, known = None, {}
    if questions.terms is not None:
        counts = {name: stats.levels for name, stats in levels.items()}
        moments, facts = term_moments(table, questions.terms, na, counts)
        known = {name: NumberStats(table.num_rows, *values) for name, values in facts.items()}
    others = {name: log for name, log in questions.numbers.items() if name not in known}
    stats = known | _number_stats(table, others, na)
    return Survey(
        table.num_rows,
        left_out,
        [(first_row, table.num_rows)],
        {name: stats[name] for name in questions.numbers},
        levels,
        {name: [sparse_matrix(table, name).shape[1]] for name in questions.sparse},
        None if sampling is None else draw(piece, first_row, row_filter, sampling),
        moments,
    )


def _number_stats(
    table: pa.Table, logged: Mapping[str, bool], na: tuple[str, ...]
) -> dict[str, NumberStats]:
    """The plain, complete columns are done together, and the others one by one."""
    stats = {}
    names = [] if na else [name for name, log in logged.items() if not log]
    if (X := plain_matrix(table, names)) is not None:
        for name, values in zip(names, describe_columns(X).tolist(), strict=True):
            if math.isfinite(values[2]):
                stats[name] = NumberStats(len(X), *values)
    return {
        name: stats.get(name) or NumberStats.of(numbers(table, name, na), log)
        for name, log in logged.items()
    }
