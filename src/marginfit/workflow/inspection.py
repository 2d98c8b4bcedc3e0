"""What a table holds: its columns, how they go with the target, and which repeat each other."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from marginfit.core.design import ArrayDesign, Block, Design, merge_all
from marginfit.core.errors import InputError
from marginfit.core.types import Array
from marginfit.io.options import ReadOptions
from marginfit.stats.collinearity import collinearity
from marginfit.stats.correlation import pearson, spearman
from marginfit.workflow import roles
from marginfit.workflow.cells import MICROSECONDS_A_DAY, is_missing, kind_of, labels, numbers
from marginfit.workflow.checks import (
    ROWS_IN_A_BIN,
    explained_alone,
    leak_findings,
    sentinel_findings,
)
from marginfit.workflow.column_stats import MOST_LEVELS
from marginfit.workflow.inspection_result import ColumnFacts, Inspection
from marginfit.workflow.options import TableOptions, make_options
from marginfit.workflow.row_filter import RowFilter
from marginfit.workflow.rows import Rows, narrow_slices
from marginfit.workflow.sample import Sampling, fewer_rows, sample_rows
from marginfit.workflow.sources import training_rows
from marginfit.workflow.survey import Questions, Survey, survey
from marginfit.workflow.wording import count, quoted

Result = TypeVar("Result")

# Pairs take memory and time that grow with the square of the columns.
_MOST_PAIRED_COLUMNS = 5000
_MOST_RANKED_CELLS = 2**25


class _NumberDesign(Design):
    """Columns as numbers, with NaN for missing cells. `marks` turns text into 0 and 1."""

    def __init__(
        self, rows: Rows, names: Sequence[str], marks: Mapping[str, str], row_filter: RowFilter
    ) -> None:
        self.rows, self.column_names = rows, names
        self.n_rows, self.n_columns, self.n_targets = rows.count(), len(names), 0
        self._settings = names, marks, row_filter

    def reduce(self, function: Callable[..., Result], *args: Any) -> Result:
        result: Any = self.rows.reduce(_call_on_numbers, *self._settings, function, args)
        return result


def _matrix(
    table: pa.Table, names: Sequence[str], marks: Mapping[str, str], na: Sequence[str]
) -> Array:
    X = np.empty((table.num_rows, len(names)), order="F")
    for column, name in enumerate(names):
        if name in marks:
            codes, levels = labels(table, name, na)
            X[:, column] = np.array([*(level == marks[name] for level in levels), np.nan])[codes]
        else:
            X[:, column] = numbers(table, name, na)
            if kind_of(table[name].type) == "date":
                X[:, column] /= MICROSECONDS_A_DAY
    return X


def _call_on_numbers(
    piece: pa.Table,
    first_row: int,
    names: Sequence[str],
    marks: Mapping[str, str],
    row_filter: RowFilter,
    function: Callable[..., Result],
    args: tuple[Any, ...],
) -> Result | None:
    table, _ = row_filter.apply(piece)
    blocks = (
        Block(_matrix(part, names, marks, row_filter.na), np.empty((len(part), 0)), None, first_row)
        for _, part in narrow_slices(table, len(names))
    )
    return merge_all(function(block, *args) for block in blocks if len(block.y))


def inspect_table(
    data: Any, target: str | None = None, *, read: ReadOptions | None = None, **options: Any
) -> Inspection:
    """Describe each column of a table, its correlations, and the groups that are collinear.

    Parameters
    ----------
    data, read
        As in `fit_table`.
    target : str, optional
        The column that the others are correlated with. Two classes count as 0 and 1.
    **options
        `features`, `drop`, `categorical` and `na`, as in `TableOptions`.
    """
    rows, settings = training_rows(data, make_options({"target": target, **options}), read)
    target = settings.target
    names, notes = roles.candidates(rows.schema, settings)
    kinds = {n: kind_of(rows.schema.field(n).type) for n in filter(None, [*names, target])}
    if "sparse" in kinds.values():
        raise InputError("inspect is for tables with named columns, not for wide LIBSVM text.")
    kinds |= {name: "text" for name in settings.categorical if name in kinds}
    everything = RowFilter(na=settings.na)
    texts = [name for name, kind in kinds.items() if kind == "text"]
    asked = Questions(
        {n: False for n in kinds if n not in texts}, dict.fromkeys(texts, MOST_LEVELS)
    )
    if rows.table is None:
        asked = asked._replace(sampling=Sampling.of(rows))
    found = survey(rows, everything, asked)
    if not (found.n_rows and kinds):
        raise InputError("The table has no rows, or no columns, to inspect.")

    columns = {name: _facts(name, kind, found) for name, kind in kinds.items()}
    result = Inspection(found.n_rows, target, columns, notes=[*rows.notes, *notes])
    for reason, idle in roles.useless(names, found, settings, "drop").items():
        result.notes.append(f"A fit would leave out {quoted(idle)}: {reason}.")
    if endless := [
        n for n, s in found.numbers.items() if s.count and np.isinf([s.low, s.high]).any()
    ]:
        result.findings.append(f"Infinite values in {quoted(endless)}: correct them, or use --na.")
    varying = [n for n, s in found.numbers.items() if s.low < s.high and n not in endless]
    least = 0 if rows.table is None else _MOST_RANKED_CELLS // len(rows.schema)
    sample = sample_rows(rows, everything, found.n_rows, least, found.drawn)
    few = fewer_rows(sample)
    plain = {name: numbers(few, name, settings.na) for name in varying if kinds[name] == "number"}
    result.findings += sentinel_findings(plain)
    _correlate(result, rows, sample, varying, found, settings)
    _find_collinear(result, rows, [name for name in varying if name != target], found, settings)
    if target is not None:
        _explain(result, few, target, settings)
    return result


def _facts(name: str, kind: str, found: Survey) -> ColumnFacts:
    facts = ColumnFacts(kind, found.n_rows - roles.present(name, found))
    if kind == "text":
        if levels := found.levels[name].levels:
            facts.levels, facts.commonest = len(levels), roles.commonest_first(levels)[0]
    elif (stats := found.numbers[name]).count:
        facts.low, facts.mean, facts.high = stats.low, stats.mean, stats.high
    return facts


def _correlate(
    result: Inspection,
    rows: Rows,
    sample: pa.Table,
    varying: list[str],
    found: Survey,
    options: TableOptions,
) -> None:
    target, marks = options.target, {}
    if target in found.levels and len(levels := found.levels[target].levels or ()) == 2:
        marks[target] = max(levels, key=roles.natural_order)
        result.notes.append(f"In correlations, {marks[target]!r} is 1 and the other class 0.")
    others = [name for name in varying if name != target]
    aimed = [target] if target is not None and target in (*varying, *marks) else []
    if found.n_rows < 2 or len(names := [*others, *aimed]) < 2:
        return
    X = _matrix(sample, names, marks, options.na)
    if len(others) <= _MOST_PAIRED_COLUMNS:
        design: Design = ArrayDesign(X, column_names=names)
        if sample.num_rows < found.n_rows:
            design = _NumberDesign(rows, names, marks, RowFilter(na=options.na))
        result.correlation = pearson(design, nan_policy="omit")
        linear = result.correlation.statistic[-1]
    else:
        result.notes.append(f"Pairs are sought among up to {_MOST_PAIRED_COLUMNS:,} columns.")
        linear = pearson(X, X[:, -1], nan_policy="omit").statistic
    if aimed:
        ranked = spearman(X[:, :-1], X[:, -1], nan_policy="omit").statistic
        for name, r, rho in zip(others, linear.tolist(), ranked.tolist(), strict=False):
            result.columns[name].pearson, result.columns[name].spearman = r, rho
        if sample.num_rows < found.n_rows:
            result.notes.append(f"Spearman's correlation is of {count(len(X), 'random row')}.")


def _find_collinear(
    result: Inspection, rows: Rows, names: list[str], found: Survey, options: TableOptions
) -> None:
    # A column that is mostly missing would leave few complete rows for the rest.
    names = [name for name in names if 2 * found.numbers[name].count > found.n_rows]
    if len(names) < 2:
        return
    gaps = tuple(name for name in names if found.numbers[name].count < found.n_rows)
    complete = RowFilter(gaps, na=options.na)
    n_rows = survey(rows, complete, Questions({}, {})).n_rows if gaps else found.n_rows
    if len(names) >= min(n_rows, _MOST_PAIRED_COLUMNS):
        result.notes.append(
            f"Collinear groups are not sought among {len(names):,} columns of "
            f"{count(n_rows, 'complete row')}. Ridge and the lasso suit such tables."
        )
        return
    design = _NumberDesign(rows, names, {}, complete)
    design.n_rows = n_rows
    result.collinearity = collinearity(design)
    for name, vif in zip(names, result.collinearity.vif.tolist(), strict=True):
        result.columns[name].vif = vif
    if gaps:
        result.notes.append(f"Collinearity is that of the {count(n_rows, 'complete row')}.")


def _explain(result: Inspection, table: pa.Table, target: str, options: TableOptions) -> None:
    def cells(name: str) -> Array:
        if result.columns[name].kind == "text":
            return labels(table, name, options.na).codes
        return numbers(table, name, options.na)

    has_classes = result.columns[target].kind == "text"
    y = cells(target)
    known = ~is_missing(table, target, options.na) & np.isfinite(y)
    if known.sum() < ROWS_IN_A_BIN:
        return  # Too few to judge, which is not the same as explaining nothing.
    others = (name for name in result.columns if name != target)
    shares = {name: explained_alone(cells(name)[known], y[known], has_classes) for name in others}
    for name, share in shares.items():
        result.columns[name].explains = share
    result.findings += leak_findings(shares, target)
