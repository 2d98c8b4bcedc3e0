"""Which columns of a table are worth using, judged from their names and statistics."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa

from marginfit.core.errors import InputError
from marginfit.workflow.cells import kind_of
from marginfit.workflow.column_stats import MOST_LEVELS, LevelStats, NumberStats
from marginfit.workflow.options import TableOptions
from marginfit.workflow.survey import Survey
from marginfit.workflow.wording import quoted

_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|key|uuid|no|nr|serial)\W*$|^id[\W_])|[a-z](Id|ID)$"
    r"|(?i:^(|#|index|idx|row|rowid|row.?(names?|number)|unnamed.*|__index_level_\d+__)$)"
)
_ROW_COUNTER_LEAST = 50


def candidates(schema: pa.Schema, options: TableOptions) -> tuple[list[str], list[str]]:
    """The columns that may become features, and notes on those that cannot."""
    if options.target in options.features:
        raise InputError(f"The target {options.target!r} cannot also be among --features.")
    asked = {*options.features, *options.keep, *(n for pair in options.interact for n in pair)}
    aside = {options.weights, options.cluster_by, options.group} - asked
    unused = {options.target, *options.drop, *aside}
    listed = [*options.features, *(n for n in schema.names if n in asked)]
    offered = dict.fromkeys(listed if options.features else schema.names)
    names = [name for name in offered if name not in unused]
    notes = []
    if grouping := sorted(filter(None, aside - {options.weights})):
        notes.append(f"{quoted(grouping)} only groups the rows; --keep also makes it a feature.")
    if nested := [name for name in names if kind_of(schema.field(name).type) == "other"]:
        notes.append(f"Left out {quoted(nested)}: neither numbers, dates nor text.")
    return [name for name in names if name not in nested], notes


def may_identify(field: pa.Field) -> bool:
    """Whether a numeric column is named like an identifier, so that its values are counted."""
    return kind_of(field.type) == "number" and bool(_IDENTIFIER_NAME.search(field.name))


def _identifies(stats: LevelStats, is_text: bool) -> bool:
    if stats.levels is None:
        return True
    distinct = len(stats.levels)
    if not is_text:
        return distinct >= 0.9 * stats.count and not any("." in level for level in stats.levels)
    return distinct == stats.count or distinct > max(20, stats.count / 2)


def _is_constant(name: str, found: Survey) -> bool:
    if name in found.numbers:
        return found.numbers[name].low == found.numbers[name].high
    levels = found.levels[name].levels
    return levels is not None and len(levels) == 1


def present(name: str, found: Survey) -> int:
    """The number of cells of a column that are not missing."""
    return (found.numbers[name] if name in found.numbers else found.levels[name]).count


def useless(
    names: list[str], found: Survey, options: TableOptions, missing: str
) -> dict[str, list[str]]:
    """The columns that say nothing about other rows, by the reason to leave them out."""
    wanted = {*options.features, *options.keep, *options.categorical}
    reasons: dict[str, list[str]] = {}
    for name in names:
        is_text = name not in found.numbers
        if not (cells := present(name, found)):
            reason = "empty"
        elif _is_constant(name, found):
            if missing == "impute" and cells < found.n_rows:
                continue  # Whether it is there at all may matter.
            reason = "constant"
        elif is_text and found.levels[name].levels is None:
            reason = f"over {MOST_LEVELS:,} different values, like an identifier"
        elif name in found.levels and name not in wanted:
            if not _identifies(found.levels[name], is_text):
                continue
            reason = "most values differ, like an identifier (--keep overrides this)"
        else:
            continue
        reasons.setdefault(reason, []).append(name)
    return reasons


def counts_rows(stats: NumberStats) -> bool:
    """Whether a column has the statistics of 1, 2, 3 and so on."""
    n = stats.count
    return (
        n >= _ROW_COUNTER_LEAST
        and stats.low in (0, 1)
        and stats.high - stats.low == n - 1
        and bool(np.isclose(stats.spread**2, (n * n - 1) / 12, rtol=1e-9))
    )


def commonest_first(levels: Counter[str]) -> list[str]:
    """Levels by falling count; ties go by name, so that the order of the rows is irrelevant."""
    return sorted(levels, key=lambda level: (-levels[level], natural_order(level)))


def natural_order(level: str) -> tuple[int, float, str]:
    """A sort key that puts numbers first, by value."""
    return (0, float(level), level) if re.fullmatch(r"-?\d+(\.\d+)?", level) else (1, 0.0, level)
