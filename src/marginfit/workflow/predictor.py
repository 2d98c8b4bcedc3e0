"""Applying an encoding and an estimator to new rows, and noticing what is odd about them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from scipy.special import softmax

from marginfit.core.design import merge_all
from marginfit.core.errors import InputError
from marginfit.core.types import Array, Matrix
from marginfit.estimators.votes import Votes
from marginfit.workflow.cells import decoded, is_missing, labels
from marginfit.workflow.encoding import Encoding
from marginfit.workflow.features import CategoryFeature
from marginfit.workflow.metrics import ClassTally, ErrorTally
from marginfit.workflow.rows import narrow_slices
from marginfit.workflow.target import ClassTarget, NumberTarget
from marginfit.workflow.wording import count, series


@dataclass(frozen=True)
class Oddity:
    """How many rows share something odd, and the first of them, counted from 0."""

    n_rows: int
    first_row: int
    example: str | None = None

    def __add__(self, later: "Oddity") -> "Oddity":
        return Oddity(self.n_rows + later.n_rows, self.first_row, self.example)


# By (what is odd, column).
Oddities: TypeAlias = dict[tuple[str, str], Oddity]

_SENTENCES = {
    "blank": "No prediction where a cell is missing, as such rows were left out of the fit: {}. "
    "A model fitted with --missing impute fills them in.",
    "filled": "Missing cells were filled in as in training: {}.",
    "invalid": "No prediction where a value is infinite or has no logarithm: {}.",
    "unseen": "Levels that training never met count as the pooled or the average level: {}.",
    "outside": "Values outside the range of the training rows make predictions less sure: {}.",
    "class": "Classes that training never met count as errors: {}.",
    "untold": "Rows without a target or a weight were not scored: {}.",
}


def describe_oddities(oddities: Oddities | None) -> list[str]:
    """One sentence for each kind of oddity."""

    def item(name: str, odd: Oddity) -> str:
        example = "" if odd.example is None else f", {odd.example!r}"
        first = "" if odd.n_rows == 1 else f"{count(odd.n_rows, 'row')}, first "
        return f"{name!r} ({first}row {odd.first_row + 1:,}{example})"

    found = (oddities or {}).items()
    lists = {kind: [item(n, odd) for (k, n), odd in found if k == kind] for kind in _SENTENCES}
    return [_SENTENCES[kind].format(series(items)) for kind, items in lists.items() if items]


def class_scores(estimator: Any, X: Matrix, n_classes: int) -> Array:
    """A score for each row and class, the largest of which wins."""
    values = estimator.decision_function(X)
    if values.ndim == 1:
        values = np.column_stack([-values / 2, values / 2])
    elif getattr(estimator, "decision_function_shape", None) == "ovo":
        values = Votes(values, len(estimator.classes_), break_ties=True).log_probabilities(1.0)
    if values.shape[1] == n_classes:
        return values
    # A fold may lack a class.
    scores = np.full((len(values), n_classes), values.min() - 1)
    scores[:, estimator.classes_] = values
    return scores


class Request(NamedTuple):
    """What to write for each row, beside its prediction."""

    interval: float | None = None
    proba: bool = False
    threshold: float | None = None
    keep: tuple[str, ...] = ()


class Predictor(NamedTuple):
    """A fitted model, ready for the pieces of one table. `known_as` renames its columns."""

    encoding: Encoding
    estimator: Any
    temperature: float
    known_as: Mapping[str, str]

    def _slices(self, piece: pa.Table) -> list[tuple[int, pa.Table]]:
        piece = piece.rename_columns([self.known_as.get(n, n) for n in piece.column_names])
        return list(narrow_slices(piece, self.encoding.dense_width))

    def _encode(self, table: pa.Table, first_row: int) -> tuple[Matrix, Array, Oddities]:
        """X for the rows that can have a prediction, which rows those are, and the oddities."""
        encoding = self.encoding
        oddities: Oddities = {}
        cells, usable = encoding.read(table), np.ones(table.num_rows, dtype=bool)
        for feature, own in zip(encoding.features, cells, strict=True):
            missing = feature.is_missing(own)
            if encoding.missing == "error" and missing.any():
                raise InputError(
                    f"Row {first_row + missing.argmax() + 1:,} lacks {feature.name!r}, and the "
                    "model was fitted with --missing error. Fill it in, or fit with another choice."
                )
            marks = {"blank" if encoding.missing == "drop" else "filled": missing}
            if isinstance(feature, CategoryFeature):
                marks["unseen"] = own == feature.unseen_code
            else:
                marks["invalid"] = invalid = feature.is_invalid(own)
                marks["outside"] = ((own < feature.low) | (own > feature.high)) & ~invalid
            for kind, marked in marks.items():
                if marked.any():
                    oddities |= self._oddity(kind, feature.name, marked, table, first_row)
                    usable &= ~marked if kind in ("blank", "invalid") else True
        if not usable.all():
            table, cells = table.filter(usable), [own[usable] for own in cells]
        return encoding.matrix(table, cells), usable, oddities

    def _oddity(self, kind: str, name: str, marked: Array, table: pa.Table, start: int) -> Oddities:
        row, example = int(marked.argmax()), None
        if kind in ("unseen", "class"):
            codes, levels = labels(table.slice(row, 1), name)
            example = levels[codes[0]]
        return {(kind, name): Oddity(int(marked.sum()), start + row, example)}

    def answers(self, X: Matrix) -> Array:
        """Predictions in the target's units, or the scores of the classes."""
        target = self.encoding.target
        if isinstance(target, ClassTarget):
            shape = (0, len(target.levels))
            return class_scores(self.estimator, X, shape[1]) if X.shape[0] else np.empty(shape)
        return target.decode(self.estimator.predict(X)) if X.shape[0] else np.empty(0)

    def answers_unchecked(self, piece: pa.Table, first_row: int) -> list[Array]:
        """The `answers` for a piece of the training rows, in which nothing can be odd."""
        slices = narrow_slices(piece, self.encoding.dense_width)
        return [self.answers(self.encoding.matrix(part)) for _, part in slices]

    def predict(
        self, piece: pa.Table, first_row: int, request: Request
    ) -> tuple[list[pa.Table], Oddities]:
        """The output for a piece, with a row for each of its rows."""
        slices = self._slices(piece)
        return merge_all(self._predict(part, first_row + at, request) for at, part in slices)

    def _predict(
        self, table: pa.Table, first_row: int, request: Request
    ) -> tuple[list[pa.Table], Oddities]:
        X, usable, oddities = self._encode(table, first_row)
        target = self.encoding.target
        if isinstance(target, ClassTarget):
            columns = self._class_columns(target, X, request)
        else:
            columns = self._number_columns(X, request)
        output = pa.table(columns)
        if not usable.all():
            output = output.take(pa.array(np.cumsum(usable) - 1, mask=~usable))
        for position, name in enumerate(request.keep):
            label = f"{name} (input)" if name in columns else name
            output = output.add_column(position, label, decoded(table[name]))
        return [output], oddities

    def interval(self, X: Matrix, level: float) -> Array:
        """The lower and the upper ends of least squares' prediction intervals."""
        if not X.shape[0]:
            return np.empty((2, 0))
        return self.encoding.target.decode(
            self.estimator.predict_interval(X, level, "prediction")
        ).T

    def _number_columns(self, X: Matrix, request: Request) -> dict[str, Any]:
        columns = {"prediction": self.answers(X)}
        if request.interval is not None:
            columns["lower"], columns["upper"] = self.interval(X, request.interval)
        return columns

    def _class_columns(self, target: ClassTarget, X: Matrix, request: Request) -> dict[str, Any]:
        scores = self.answers(X)
        shares = softmax(scores / self.temperature, axis=1)
        winners = scores.argmax(axis=1)
        if request.threshold is not None:
            winners = (shares[:, 1] >= request.threshold).astype(np.intp)
        columns = {"prediction": pa.array(target.values).take(winners)}
        if request.proba:
            columns |= {f"probability_{k}": shares[:, i] for i, k in enumerate(target.levels)}
        return columns

    def tally(self, piece: pa.Table, first_row: int) -> tuple[Any, Oddities]:
        """The `ErrorTally` or `ClassTally` of the rows of a piece that can be scored."""
        return merge_all(self._tally(part, first_row + at) for at, part in self._slices(piece))

    def _tally(self, table: pa.Table, first_row: int) -> tuple[Any, Oddities]:
        encoding, target = self.encoding, self.encoding.target
        X, usable, oddities = self._encode(table, first_row)
        y, scored = target.read(table, encoding.na), usable.copy()
        weight = encoding.weight(table) if encoding.weights in table.column_names else None
        untold = {target.name: is_missing(table, target.name, encoding.na) | np.isinf(y)}
        if weight is not None:
            untold[str(encoding.weights)] = ~(np.isfinite(weight) & (weight > 0))
        for name, marked in untold.items():
            if marked.any():
                oddities |= self._oddity("untold", name, marked, table, first_row)
                scored &= ~marked
        if not scored.any():
            return None, oddities
        answers = self.answers(X)[scored[usable]]
        weight = None if weight is None else weight[scored]
        if isinstance(target, NumberTarget):
            return ErrorTally.of(y[scored], answers, weight, target.low), oddities
        if (unknown := scored & (y < 0)).any():
            oddities |= self._oddity("class", target.name, unknown, table, first_row)
        return ClassTally.of(y[scored], answers, weight), oddities
