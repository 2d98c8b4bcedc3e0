"""The target: whether it holds classes or amounts, and how it is coded."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from marginfit.core.errors import InputError
from marginfit.core.types import Array
from marginfit.workflow.cells import kind_of, labels, numbers
from marginfit.workflow.column_stats import LevelStats, NumberStats
from marginfit.workflow.options import TableOptions
from marginfit.workflow.wording import count, quoted

FEW_VALUES = 20
MOST_CLASSES = 1000


@dataclass(frozen=True)
class NumberTarget:
    """A numeric target, coded as (value - centre) / scale; the value may be the cell's log."""

    name: str
    low: float
    high: float
    log: bool = False
    centre: float = 0.0
    scale: float = 1.0

    @property
    def label(self) -> str:
        return f"log({self.name})" if self.log else self.name

    def read(self, table: pa.Table, na: Sequence[str]) -> Array:
        """The target in its own units."""
        return numbers(table, self.name, na)

    def encode(self, values: Array) -> Array:
        values = np.log(values) if self.log else values
        return (values - self.centre) / self.scale if self.centre or self.scale != 1 else values

    def decode(self, coded: Array) -> Array:
        """Predictions in the target's own units."""
        values = coded * self.scale + self.centre
        with np.errstate(over="ignore"):
            return np.exp(values) if self.log else values


@dataclass(frozen=True)
class ClassTarget:
    """A target of classes, coded by position in `levels`; `values` has them in their own type."""

    name: str
    levels: tuple[str, ...]
    values: tuple[str | bool | int | float, ...]
    counts: tuple[int, ...]

    @property
    def label(self) -> str:
        return self.name

    def read(self, table: pa.Table, na: Sequence[str]) -> Array:
        """The code of each cell; -1 for a class that training never met."""
        found, levels = labels(table, self.name, na)
        codes = {level: code for code, level in enumerate(self.levels)}
        return np.array([*(codes.get(level, -1) for level in levels), -1])[found]

    def encode(self, codes: Array) -> Array:
        return codes.astype(np.float64)

    def decode(self, codes: Array) -> Array:
        """The classes with these codes."""
        return np.array(self.values, object if isinstance(self.values[0], str) else None)[codes]

    def level_of(self, label: object) -> str:
        """The class that `--class-weight` names."""
        for level, value in zip(self.levels, self.values, strict=True):
            if label == value or str(label).strip() in (level, str(value)):
                return level
        raise InputError(f"--class-weight names {label!r}; the classes are {quoted(self.levels)}.")


def infer_task(
    name: str, type_: pa.DataType, stats: LevelStats, options: TableOptions, tasks: Sequence[str]
) -> str:
    """Text, booleans and two values are classes; a few whole numbers could be either."""
    is_text = kind_of(type_) == "text"
    task = options.task or (tasks[0] if len(tasks) == 1 else None)
    if is_text and task == "regression":
        remedy = "Leave out --task" if options.task else "Choose --model svm, linear-svm or sgd"
        raise InputError(
            f"The target {name!r} holds text, so it is classes, not amounts. {remedy}."
        )
    if task is not None:
        return task
    if is_text or name in options.categorical:
        return "classification"
    levels = stats.levels
    if levels is None or len(levels) < 2 or name in options.log:
        return "regression"
    if len(levels) == 2:
        return "classification"
    if 2 * len(levels) <= stats.count and all(float(level).is_integer() for level in levels):
        raise InputError(
            f"The target {name!r} takes {len(levels)} whole values, which may be classes or "
            "amounts. Say which, with --task classification or --task regression."
        )
    return "regression"


def learn_classes(name: str, type_: pa.DataType, stats: LevelStats) -> ClassTarget:
    """The classes, in the order of their values."""
    if stats.levels is None or len(stats.levels) > max(FEW_VALUES, stats.count // 2):
        raise InputError(
            f"The target {name!r} has too many different values to be classes "
            f"(at most {MOST_CLASSES:,}, and two rows for each). Check --target and --task."
        )
    if sum(rows >= 3 for rows in stats.levels.values()) < 2:
        sizes = ", ".join(f"{k!r} has {count(n, 'row')}" for k, n in stats.levels.most_common(3))
        raise InputError(f"The target {name!r} needs two classes of three rows or more: {sizes}.")
    values: dict[str, str | bool | int | float] = {level: level for level in stats.levels}
    if pa.types.is_boolean(type_):
        values = {level: level == "true" for level in values}
    elif kind_of(type_) == "number":
        whole = all(level.lstrip("-").isdecimal() for level in values)
        values = {level: int(level) if whole else float(level) for level in values}
    levels = tuple(sorted(values, key=values.__getitem__))
    return ClassTarget(
        name, levels, tuple(map(values.__getitem__, levels)), tuple(stats.levels[k] for k in levels)
    )


def learn_amount(name: str, stats: NumberStats, log: bool, standardise: bool) -> NumberTarget:
    """The coding of a numeric target."""
    scaling = (stats.mean, stats.spread) if standardise else (0.0, 1.0)
    return NumberTarget(name, stats.low, stats.high, log, *scaling)
