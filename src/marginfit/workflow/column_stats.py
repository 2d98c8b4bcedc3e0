"""Mergeable statistics of a table's columns."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from marginfit.core.design import merge_all
from marginfit.core.jit import jit_fast
from marginfit.core.simd import LANES, load, maximum, minimum, splat, store
from marginfit.core.types import Array
from marginfit.workflow.cells import kind_of, labels, numbers, plain_matrix
from marginfit.workflow.rows import narrow_slices

# Beyond this, a column's levels are no longer counted: they could fill the memory.
MOST_LEVELS = 50_000


@dataclass(frozen=True)
class NumberStats:
    """The present cells of a numeric column; `mean` and `squares` are of logs if it is logged."""

    count: int
    low: float
    high: float
    mean: float
    squares: float  # About the mean.

    @property
    def spread(self) -> float:
        """The standard deviation."""
        return float(np.sqrt(self.squares / self.count))


@dataclass(frozen=True)
class NumberTable:
    """The fields of `NumberStats` for many columns, one to a row, which merge all at once."""

    values: Array

    def __add__(self, other: "NumberTable") -> "NumberTable":
        (n, low, high, mean, squares), theirs = self.values.T, other.values.T
        with np.errstate(all="ignore"):  # Infinities are refused later, from `low` and `high`.
            count, step = n + theirs[0], theirs[3] - mean
            share = theirs[0] / np.maximum(count, 1)
            mean, squares = mean + step * share, squares + theirs[4] + step * n * share * step
        low, high = np.minimum(low, theirs[1]), np.maximum(high, theirs[2])
        return NumberTable(np.array([count, low, high, mean, squares]).T)

    def stats(self) -> list[NumberStats]:
        return [NumberStats(int(count), *rest) for count, *rest in self.values.tolist()]


@jit_fast
def _describe(columns: Array, lows: Array, highs: Array, found: Array) -> None:
    n_rows = columns.shape[1]
    whole = n_rows - n_rows % LANES
    for j in range(len(columns)):
        values = columns[j]
        low = high = splat(values[0])
        for row in range(0, whole, LANES):
            low, high = minimum(load(values, row), low), maximum(load(values, row), high)
        store(lows, 0, low)
        store(highs, 0, high)
        least, most = lows[0], highs[0]
        for lane in range(LANES):
            last = values[max(0, n_rows - 1 - lane)]
            least, most = min(least, lows[lane], last), max(most, highs[lane], last)
        total = squares = 0.0
        for row in range(n_rows):
            total += values[row]
        mean = total / n_rows
        for row in range(n_rows):
            squares += (values[row] - mean) ** 2
        found[j, 0], found[j, 1], found[j, 2], found[j, 3] = least, most, mean, squares


def describe_columns(X: Array) -> Array:
    """For each column: least, greatest, mean, and squares about the mean. NaN reaches the mean."""
    found = np.empty((X.shape[1], 4))
    _describe(np.ascontiguousarray(X.T, np.float64), np.empty(LANES), np.empty(LANES), found)
    return found


def _describe_one(values: Array, log: bool) -> tuple[float, ...]:
    if np.isnan(low := values.min()):
        values = values[~np.isnan(values)]
        low = values.min(initial=np.inf)
    if not len(values):
        return 0, np.inf, -np.inf, 0.0, 0.0
    high = values.max()
    with np.errstate(all="ignore"):  # What has no logarithm is refused later too.
        values = np.log(values) if log else values
        mean = values.mean()
        centred = values - mean
        return len(values), low, high, mean, np.einsum("i,i", centred, centred)


def _describe_slice(
    table: pa.Table, logged: Mapping[str, bool], na: tuple[str, ...]
) -> NumberTable:
    """The plain, complete columns are done together, and the others one by one."""
    names, found = list(logged), np.full((len(logged), 5), np.nan)
    plain = [] if na else [index for index, log in enumerate(logged.values()) if not log]
    if (X := plain_matrix(table, [names[index] for index in plain])) is not None:
        found[plain, 0], found[plain, 1:] = len(X), describe_columns(X)
    for index in np.flatnonzero(~np.isfinite(found[:, 3])):
        found[index] = _describe_one(numbers(table, names[index], na), logged[names[index]])
    return NumberTable(found)


def describe_numbers(
    table: pa.Table, logged: Mapping[str, bool], na: tuple[str, ...], known: Mapping[str, Array]
) -> NumberTable:
    """The statistics of the columns in `logged`, of which those `known` need not be read."""
    if others := {name: log for name, log in logged.items() if name not in known}:
        slices = narrow_slices(table, len(others))
        found = merge_all(_describe_slice(part, others, na) for _, part in slices)
        known = {**known, **dict(zip(others, found.values, strict=True))}
    return NumberTable(np.array([known[name] for name in logged]).reshape(-1, 5))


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
    if table.num_rows > 10 * most and kind_of(table[name].type) == "number":
        values = numbers(table, name, na)
        present = ~np.isnan(values)
        if len(set(values[: 10 * most][present[: 10 * most]].tolist())) > most:
            return LevelStats(int(np.count_nonzero(present)), None, most)
    codes, levels = labels(table, name, na)
    counts = np.bincount(codes + 1, minlength=len(levels) + 1)[1:]
    if np.count_nonzero(counts) > most:
        return LevelStats(int(counts.sum()), None, most)
    found: Counter[str] = Counter()
    for position in np.flatnonzero(counts):
        found[levels[position]] += int(counts[position])
    return LevelStats(int(counts.sum()), found, most)
