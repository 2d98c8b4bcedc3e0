"""A model together with rows, in one form for estimators, pipelines and table models."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pyarrow as pa
from scipy import sparse

from marginfit.core.dense import dense
from marginfit.core.design import ArrayDesign, BatchDesign
from marginfit.core.errors import InputError
from marginfit.core.inputs import (
    as_matrix,
    as_targets,
    check_weights,
    column_names_of,
    require_in_memory,
)
from marginfit.core.kernel import count_rows, take_rows
from marginfit.core.types import Array
from marginfit.estimators.classes import as_labels
from marginfit.io.options import ColumnType, ReadOptions
from marginfit.report.plot.fitted import unwrap
from marginfit.stats.diagnostics import Diagnostics
from marginfit.workflow.cells import is_missing
from marginfit.workflow.encoding import Encoding
from marginfit.workflow.features import CategoryFeature, NumberFeature
from marginfit.workflow.predictor import class_scores
from marginfit.workflow.rows import narrow_slices, spread_rows
from marginfit.workflow.sources import new_rows
from marginfit.workflow.table_model import TableModel
from marginfit.workflow.target import ClassTarget

# Each limit keeps one step to a second or two, or to a few hundred megabytes.
_MOST_PREDICTED_ROWS = 200_000
_MOST_ENCODED_VALUES = 2**23
_MOST_PRODUCTS = 2**36
_MOST_DIAGNOSED_ROWS = 2_000_000
_MOST_DIAGNOSED_PRODUCTS = 2**35
_MOST_STREAMED_CELLS = 2**22


class Column(NamedTuple):
    """A column as the user knows it."""

    name: str
    kind: str = "number"  # Or "date", in microseconds; or "category", as codes.


@dataclass
class Subject:
    """A model, and all of some rows or a fixed random sample of them.

    Attributes
    ----------
    estimator
        The model's last step, and `X` its input for the sample.
    y, weight : ndarray
        The sample's amounts, or its positions in `classes`; and its weights.
    positions, row_numbers : ndarray
        Where the sample lies among the usable rows, and what the user calls each usable row.
    n_rows : int
        The rows that the sample stands for.
    read_cells, prepare : callable
        The sample as a matrix of `columns`; and the map from such a matrix to the estimator's X.
    diagnose : callable
        The diagnostics of least squares on all usable rows.
    """

    estimator: Any
    X: Any
    y: Array
    weight: Array | None
    target: str
    classes: list[str]
    columns: list[Column]
    positions: Array
    row_numbers: Array
    n_rows: int
    read_cells: Callable[[], Array] = field(repr=False)
    prepare: Callable[[Array], Any] = field(repr=False)
    diagnose: Callable[[], Diagnostics | None] = field(repr=False)
    centre: float = 0.0
    scale: float = 1.0

    def answers(self, X: Any) -> Array:
        """The predicted amounts, or a score for each row and class."""
        if self.classes:
            return class_scores(self.estimator, X, len(self.classes))
        return np.ravel(self.estimator.predict(X)) * self.scale + self.centre

    def winners(self, X: Any) -> Array:
        """The position of the predicted class."""
        return np.searchsorted(self.estimator.classes_, self.estimator.predict(X))

    @cached_property
    def fitted(self) -> Array:
        """The answers for the sample."""
        return self.answers(self.X)

    @cached_property
    def cells(self) -> Array:
        return self.read_cells()

    @cached_property
    def diagnostics(self) -> Diagnostics | None:
        """None unless the model is plain least squares, and these are its training rows."""
        try:
            return self.diagnose() if hasattr(self.estimator, "diagnostics") else None
        except InputError:
            return None

    def require(self, *, classes: bool) -> "Subject":
        """Raise unless the model predicts what the plot shows."""
        if bool(self.classes) != classes:
            shown = "classes" if classes else "amounts"
            raise InputError(f"This plot is for models of {shown}, and this model is not one.")
        return self


class _TableSubject(Subject):
    def winners(self, X: Any) -> Array:
        return (self.fitted if X is self.X else self.answers(X)).argmax(axis=1)


def affordable_rows(estimator: Any, width: int) -> int:
    """How many rows of this width a plot may have the estimator predict."""
    terms = max(width, len(getattr(estimator, "term_names_", ())), 1)
    is_kernel = not hasattr(estimator, "coef_")
    vectors = len(getattr(estimator, "support_", ())) if is_kernel else 0
    most = min(_MOST_ENCODED_VALUES // terms, _MOST_PRODUCTS // (1 + vectors * (terms + 30)))
    return int(np.clip(most, 500, _MOST_PREDICTED_ROWS))


def subject_of(model: Any, X: Any, y: Any = None, sample_weight: Any = None) -> Subject:
    """What a plot of `(model, X, y)` shows. A table model takes a table or a file as X."""
    if isinstance(model, Subject):
        return model
    if isinstance(model, TableModel):
        if X is None or y is not None or sample_weight is not None:
            raise InputError("A table model takes one table, with its target and weights in it.")
        return table_subject(model, X)
    if X is None or y is None:
        raise InputError("This plot needs the rows: pass the model, X and y.")
    return _of_arrays(model, X, y, sample_weight)


def _of_arrays(model: Any, X: Any, y: Any, sample_weight: Any) -> Subject:
    require_in_memory(X, "A plot")
    estimator, steps = unwrap(model)
    names = column_names_of(X)
    if names is None:
        X = as_matrix(X).tocsr() if sparse.issparse(X) else np.asarray(X)
        if X.ndim != 2:
            raise InputError(f"X must have rows and columns, but its shape is {X.shape}.")
    n_rows, classes = count_rows(X), list(getattr(estimator, "classes_", ()))
    weight = check_weights(sample_weight, n_rows)
    values = _codes(y, classes, n_rows) if classes else as_targets(y, n_rows, several=False)
    width = X.nnz // max(1, n_rows) if sparse.issparse(X) else X.shape[1]
    positions = spread_rows(n_rows, affordable_rows(estimator, width))
    sample = X if len(positions) == n_rows else take_rows(X, positions)

    def transform(rows: Any) -> Any:
        return rows if steps is None else steps.transform(rows)

    def prepare(cells: Array) -> Any:
        if names is None or not hasattr(model, "feature_names_in_"):
            return transform(cells)
        backend = nw.get_native_namespace(nw.from_native(X))
        return transform(nw.from_numpy(cells, names, backend=backend).to_native())

    return Subject(
        estimator,
        transform(sample),
        values[positions],
        None if weight is None else weight[positions],
        str(getattr(y, "name", None) or "y"),
        [str(name) for name in classes],
        [Column(name) for name in names or (f"x{j}" for j in range(X.shape[1]))],
        positions,
        np.arange(n_rows),
        n_rows,
        lambda: dense(sample),
        prepare,
        lambda: estimator.diagnostics(transform(X), values, weight),
    )


def _codes(y: Any, classes: list[Any], n_rows: int) -> Array:
    labels, found = np.unique(as_labels(y, n_rows), return_inverse=True)
    if unknown := [label for label in labels.tolist() if label not in classes]:
        raise InputError(f"y has the labels {unknown[:5]}, which are not among the classes.")
    return np.array([classes.index(label) for label in labels])[found]


def _usable(
    piece: pa.Table, first_row: int, encoding: Encoding, known_as: Mapping[str, str], chosen: Array
) -> tuple[list[pa.Table], list[Array]]:
    """The chosen rows that have a prediction and a target, and their numbers, from 1."""
    first, last = np.searchsorted(chosen, [first_row, first_row + piece.num_rows])
    numbers, target = chosen[first:last], encoding.target
    table = piece.rename_columns([known_as.get(name, name) for name in piece.column_names])
    if len(numbers) < table.num_rows:
        table = table.take(numbers - first_row)
    y = target.read(table, encoding.na)
    usable = ~is_missing(table, target.name, encoding.na) & np.isfinite(y)
    if isinstance(target, ClassTarget) or target.log:
        usable &= y >= 0 if isinstance(target, ClassTarget) else y > 0
    if (weight := _weights(encoding, table)) is not None:
        usable &= np.isfinite(weight) & (weight > 0)
    for feature, cells in zip(encoding.features, encoding.read(table), strict=True):
        if encoding.missing != "impute":
            usable &= ~feature.is_missing(cells)
        if isinstance(feature, NumberFeature):
            usable &= ~feature.is_invalid(cells)
    return [table if usable.all() else table.filter(usable)], [numbers[usable] + 1]


def _weights(encoding: Encoding, table: pa.Table) -> Array | None:
    return encoding.weight(table) if encoding.weights in table.column_names else None


def _batches(encoding: Encoding, table: pa.Table) -> Iterator[ArrayDesign]:
    for _, part in narrow_slices(table, encoding.dense_width):
        y = encoding.target.encode(encoding.target.read(part, encoding.na))
        yield ArrayDesign(encoding.matrix(part), y, _weights(encoding, part))


def _encode_cells(encoding: Encoding, cells: Array) -> Any:
    columns = [
        column.astype(np.intp) if isinstance(feature, CategoryFeature) else column
        for feature, column in zip(encoding.features, cells.T, strict=True)
    ]
    return encoding.matrix(pa.table({"rows": pa.nulls(len(cells))}), columns)


def table_subject(model: TableModel, data: Any, read: ReadOptions | None = None) -> Subject:
    """A table model with the usable rows of a table or a file."""
    encoding, estimator, target = model.encoding, model.estimator, model.encoding.target
    also: dict[str, ColumnType] = {} if encoding.weights is None else {encoding.weights: "number"}
    also[target.name] = "text" if isinstance(target, ClassTarget) else "number"
    rows, known_as = new_rows(data, encoding, also, read)
    if target.name not in known_as.values():
        raise InputError(f"This plot needs the target {target.name!r}, which the data lacks.")
    most = affordable_rows(estimator, encoding.dense_width)
    held = _MOST_DIAGNOSED_ROWS
    if rows.table is None:
        held = max(500, _MOST_STREAMED_CELLS // len(rows.schema))
    n_terms = 1 if model.summary is None else len(model.summary.names)
    is_whole = rows.count() <= min(held, max(most, _MOST_DIAGNOSED_PRODUCTS // n_terms**2))
    chosen = spread_rows(rows.count(), held if is_whole else min(held, most))
    pieces, numbers = rows.reduce(_usable, encoding, known_as, chosen) or ([], [])
    if not sum(map(len, pieces)):
        raise InputError("No row has both a prediction and a target.")
    table = pa.concat_tables(pieces)
    positions = spread_rows(len(table), most)
    sample = table if len(positions) == len(table) else table.take(positions)
    cells, y = encoding.read(sample), target.read(sample, encoding.na)

    def diagnose() -> Diagnostics | None:
        design = BatchDesign(partial(_batches, encoding, table), len(table), len(encoding.names), 1)
        return estimator.diagnostics(design) if is_whole else None

    kinds = {"number": "number", "date": "date", "text": "category"}
    subject = _TableSubject(
        estimator,
        encoding.matrix(sample, cells),
        y,
        _weights(encoding, sample),
        target.label,
        list(target.levels) if isinstance(target, ClassTarget) else [],
        [Column(name, kinds[kind]) for name, kind in encoding.column_types().items()],
        positions,
        np.concatenate(numbers),
        len(table) if is_whole else rows.count(),
        lambda: np.array(cells, dtype=np.float64).reshape(len(cells), len(y)).T,
        partial(_encode_cells, encoding),
        diagnose,
    )
    if not isinstance(target, ClassTarget):
        subject.centre, subject.scale = target.centre, target.scale
        subject.y = np.log(y) if target.log else y
    return subject
