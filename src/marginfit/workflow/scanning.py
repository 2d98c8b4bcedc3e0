"""`scan`: files of any size, as rows that an estimator's `fit` accepts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from marginfit.core.design import Block
from marginfit.core.errors import InputError
from marginfit.core.inputs import label_totals, require_valid_weights
from marginfit.core.types import Matrix
from marginfit.io.options import ColumnType
from marginfit.io.read import Paths, ReadOptions
from marginfit.workflow import roles
from marginfit.workflow.cells import kind_of, plain_matrix
from marginfit.workflow.column_stats import MOST_LEVELS
from marginfit.workflow.encoded_design import EncodedDesign, Usable
from marginfit.workflow.encoding import Encoding
from marginfit.workflow.features import NumberFeature
from marginfit.workflow.learning import Style, learn_category
from marginfit.workflow.options import TableOptions, choose, make_options
from marginfit.workflow.profile import Profile, require_references
from marginfit.workflow.row_filter import RowFilter
from marginfit.workflow.rows import Rows
from marginfit.workflow.sources import new_rows, training_rows
from marginfit.workflow.survey import Questions, survey
from marginfit.workflow.target import ClassTarget, NumberTarget, learn_classes
from marginfit.workflow.wording import quoted, tally

Result = TypeVar("Result")


class Scan(EncodedDesign):
    """Rows of files, which each pass reads anew. `marginfit.scan` makes one.

    Attributes
    ----------
    column_names : list of str
        The columns of X: a category gives one indicator for each level but the reference.
    n_rows : int
        For text files of numbers, the first use of this counts the rows.
    notes : list of str
        What was left out, and how the files were read.
    encoding : Encoding
        How a batch becomes X.
    """

    def __init__(
        self, rows: Rows, encoding: Encoding, has_target: bool, surveyed: Profile | None = None
    ) -> None:
        usable = None if surveyed is None else Usable.of(surveyed.row_filter, surveyed.found)
        super().__init__(rows, _Unaltered(encoding, has_target), usable, int(has_target))
        self.encoding, self._notes = encoding, [] if surveyed is None else surveyed.notes
        if has_target and isinstance(target := encoding.target, ClassTarget):
            totals = dict(enumerate(map(float, target.counts)))
            if encoding.weights is not None or surveyed is None:
                totals = self.reduce(_count_codes)
            self.class_totals = {label: totals.get(i, 0.0) for i, label in enumerate(target.values)}

    @property
    def notes(self) -> list[str]:
        return [*self.rows.notes, *self._notes]

    def reduce_to_moments(
        self, function: Callable[..., Result], *args: Any, numbered: bool = True
    ) -> Result:
        maker = _Unaltered(self.encoding, bool(self.n_targets), in_place=self.n_columns > 0)
        return self._reduce(maker, 0, function, args)

    def __repr__(self) -> str:
        target = self.encoding.target.name if self.n_targets else None
        return f"Scan({self.n_columns} columns, target={target!r})"


class _Unaltered(NamedTuple):
    """Makes blocks in which numbers keep their precision, and NaN is left for a fit to report."""

    encoding: Encoding
    has_target: bool
    in_place: bool = False

    def block(self, table: pa.Table, start: int) -> Block:
        target, y = self.encoding.target, np.empty((table.num_rows, 0))
        if self.has_target:
            y = target.encode(target.read(table, ()))[:, None]
            if isinstance(target, ClassTarget) and y.min() < 0:
                raise InputError(f"Row {start + y.argmin()} has no class that the first scan met.")
        if (weight := self.encoding.weight(table)) is not None:
            require_valid_weights(weight, start)
        return Block(self._matrix(table), y, weight, start)

    def _matrix(self, table: pa.Table) -> Matrix:
        encoding = self.encoding
        if self.in_place:
            return encoding.in_place(table)
        all_numbers = all(isinstance(each, NumberFeature) for each in encoding.features)
        X = plain_matrix(table, encoding.columns) if all_numbers else None
        return encoding.matrix(table) if X is None else X


def _count_codes(block: Block) -> dict[Any, float]:
    return label_totals(block.y[:, 0], block.weight)


def scan(
    paths: Paths,
    target: str | None = None,
    *,
    features: Sequence[str] | None = None,
    drop: Sequence[str] = (),
    categorical: Sequence[str] = (),
    reference: Mapping[str, str] | None = None,
    max_levels: int = 200,
    weights: str | None = None,
    missing: str = "error",
    like: Scan | None = None,
    memory: str | int | None = None,
    scheduler: str | None = None,
    verbose: bool = False,
    read: ReadOptions | None = None,
) -> Scan:
    """Open CSV or Parquet files as one table that is never held in memory.

    Pass the result in place of X, with no y: `LinearRegression().fit(scan("data/", "y"))`.
    Numbers are used as they are, dates as days since 1970, and text as categories. Columns of text
    are read now to find their levels, as is everything to find rows to drop; otherwise nothing is.

    Parameters
    ----------
    paths : path, folder, glob, or a list of them
    target : str, optional
        The column to predict.
    features : list of str, optional
        The only columns to use.
    drop : list of str
        Columns to leave out.
    categorical : list of str
        Columns of numbers to treat as categories.
    reference : dict, optional
        The reference level of a category, in place of its commonest.
    max_levels : int
        The rarest levels of a category with more than this many are pooled.
    weights : str, optional
        The column that serves as `sample_weight`.
    missing : {"error", "drop"}
        What to do about rows with a missing cell.
    like : Scan, optional
        Make the same columns as this earlier scan and keep every row, as `predict` needs.
    memory : str or int, optional
        A budget such as "500MB", which limits the size and number of batches in hand.
    scheduler : str, optional
        The address of a Dask scheduler whose workers read the files, or "local" to start one.
    verbose : bool
        Show a progress bar for each pass.
    read : ReadOptions, optional
        The delimiter, marks of missing values and so on.
    """
    read = read or ReadOptions()
    memory, scheduler = memory or read.memory, scheduler or read.scheduler
    read = replace(read, streamed=True, memory=memory, scheduler=scheduler, progress=verbose)
    if like is not None:
        return _scan_like(paths, like.encoding, target, weights, read)
    settings = {"features": features, "drop": drop, "categorical": categorical}
    options = make_options(
        {"target": target, "weights": weights, "reference": reference, "max_levels": max_levels}
        | settings
    )
    rows, options = training_rows(paths, options, read)
    names, _ = roles.candidates(rows.schema, options)
    kinds = {name: kind_of(rows.schema.field(name).type) for name in rows.schema.names}
    if not names or "sparse" in kinds.values():
        raise InputError(f"scan needs a table with feature columns; this has {quoted(kinds)}.")
    if options.weights is not None and kinds[options.weights] != "number":
        raise InputError(f"The weights in {options.weights!r} must be numbers.")
    # A missing number stays NaN, which a fit reports by its row and column.
    plain = {
        name: NumberFeature(name, -np.inf, np.inf, np.nan, origin=0 if kind == "date" else None)
        for name, kind in kinds.items()
    }
    goal = NumberTarget(options.target or "", -np.inf, np.inf)
    encoding = Encoding(goal, tuple(plain[name] for name in names), weights=options.weights)
    texts = [name for name in (*names, options.target) if name and kinds[name] == "text"]
    missing = choose("missing", missing, ("error", "drop"))
    if missing == "error" and not texts:
        return Scan(rows, encoding, options.target is not None)
    return _survey(rows, options, encoding, texts, missing)


def _survey(
    rows: Rows, options: TableOptions, encoding: Encoding, texts: list[str], missing: str
) -> Scan:
    """Find the levels of the categories in `texts`, and any rows to drop, in one pass.

    Unless rows may be dropped, only the text is read.
    """
    drops = missing == "drop"
    used = filter(None, (options.target, options.weights, *encoding.columns))
    row_filter = RowFilter(tuple(dict.fromkeys(used if drops else texts)))
    questions = Questions({}, dict.fromkeys(texts, MOST_LEVELS))
    found = survey(rows, row_filter, questions, None if drops else texts)
    gaps = {str(name): lacking for name, lacking in found.left_out.items() if lacking}
    if gaps and missing == "error":
        raise InputError(f"Cells are missing in {tally(gaps)}. Pass missing='drop' to skip them.")
    if not found.n_rows:
        raise InputError("The files have no complete row.")
    if endless := [name for name in texts if found.levels[name].levels is None]:
        raise InputError(f"{quoted(endless)} has over {MOST_LEVELS:,} levels. Name it in drop.")
    notes = [f"Left out {sum(gaps.values()):,} incomplete rows: {tally(gaps)}."] if gaps else []

    profile = Profile(options, rows.schema, "", missing, texts, row_filter, found, {}, notes)
    require_references(profile)
    features = tuple(
        learn_category(each.name, profile, Style()) if each.name in texts else each
        for each in encoding.features
    )
    encoding = replace(encoding, features=features)
    if options.target in texts:
        classes = learn_classes(options.target, pa.string(), found.levels[options.target])
        encoding = replace(encoding, target=classes)
    return Scan(rows, encoding, options.target is not None, profile)


def _scan_like(
    paths: Paths, encoding: Encoding, target: str | None, weights: str | None, read: ReadOptions
) -> Scan:
    is_text = isinstance(encoding.target, ClassTarget)
    also: dict[str, ColumnType] = {} if weights is None else {weights: "number"}
    if target is not None:
        also[target] = "text" if is_text else "number"
    rows, known_as = new_rows(paths, encoding, also, read)
    spelled = {known: name for name, known in known_as.items()}
    if lacking := [name for name in also if name not in spelled]:
        raise InputError(f"The files have no column {quoted(lacking)}.")
    if respelled := [known for known in encoding.columns if spelled[known] != known]:
        raise InputError(f"The files spell {quoted(respelled)} in another letter case.")
    goal = replace(encoding.target, name=spelled.get(target or "", ""))
    encoding = replace(encoding, target=goal, weights=spelled.get(weights or ""))
    return Scan(rows, encoding, target is not None)
