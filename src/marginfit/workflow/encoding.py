"""From rows of a table to rows of a matrix, and from coefficients back to the table's units."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pyarrow as pa

from marginfit.core.column_view import ColumnView, Indicator
from marginfit.core.types import Array, Matrix
from marginfit.io.options import ColumnType
from marginfit.workflow.cells import numbers, plain_matrix, sparse_matrix, stored_numbers
from marginfit.workflow.features import CategoryFeature, Feature, NumberFeature, SparseFeatures
from marginfit.workflow.target import ClassTarget, NumberTarget

_FEW_ROWS = 5000


@dataclass(frozen=True)
class Encoding:
    """How a table becomes X, y and weights.

    The columns of X are those of `features` in order, then those of `interactions`. A sparse
    block stands alone.

    Attributes
    ----------
    target : NumberTarget or ClassTarget
    features : tuple of NumberFeature and CategoryFeature
    interactions : tuple of (int, int)
        Positions in `features`: X gains the product of each encoded column of one with each of
        the other, leaving aside the marks of missing numbers.
    missing : {"drop", "impute", "error"}
        With "drop", a row with a missing cell gets no prediction.
    na : tuple of str
        Values that mean "missing".
    weights : str, optional
        The column of weights, which is divided by `weight_scale`.
    """

    target: NumberTarget | ClassTarget
    features: tuple[Feature, ...]
    interactions: tuple[tuple[int, int], ...] = ()
    sparse: SparseFeatures | None = None
    missing: str = "impute"
    na: tuple[str, ...] = ()
    weights: str | None = None
    weight_scale: float = 1.0

    def spans(self) -> list[range]:
        """The columns of X that each feature fills."""
        spans = [range(0)]
        for feature in self.features:
            spans.append(range(spans[-1].stop, spans[-1].stop + len(feature.names)))
        return spans[1:]

    def _factors(self) -> list[list[tuple[int, int]]]:
        """For each interaction, the pairs of columns of X that it multiplies."""
        if not self.interactions:
            return []
        spans = [
            span[:1] if isinstance(feature, NumberFeature) else span
            for feature, span in zip(self.features, self.spans(), strict=True)
        ]
        return [list(product(spans[a], spans[b])) for a, b in self.interactions]

    def products(self) -> list[tuple[int, int]]:
        """The two factors of each column of X that follows the features'."""
        return [pair for pairs in self._factors() for pair in pairs]

    @property
    def names(self) -> list[str]:
        """The names of the columns of X."""
        if self.sparse is not None:
            return self.sparse.names
        names = [name for feature in self.features for name in feature.names]
        return names + [f"{names[a]}:{names[b]}" for a, b in self.products()]

    @property
    def dense_width(self) -> int:
        """The number of values in a row of X, unless it is sparse."""
        return 0 if self.sparse else len(self.names)

    def column_types(self) -> dict[str, ColumnType]:
        """How to read the features from a new file."""

        def type_of(feature: Feature) -> ColumnType:
            if isinstance(feature, CategoryFeature):
                return "text"
            return "number" if feature.origin is None else "date"

        return {feature.name: type_of(feature) for feature in self.features}

    @property
    def columns(self) -> list[str]:
        """The columns of the table that a prediction needs."""
        return [each.name for each in ([self.sparse] if self.sparse else self.features)]

    def expandable_columns(self) -> list[int]:
        """The columns of X whose powers say something new: numbers of three values or more."""
        pairs = zip(self.features, self.spans(), strict=True)
        return [
            span.start
            for feature, span in pairs
            if isinstance(feature, NumberFeature) and not feature.two_valued
        ]

    def terms(self) -> dict[str, list[int]]:
        """The columns of X for each category, and for each interaction of several columns."""
        spans = self.spans()
        pairs = zip(self.features, spans, strict=True)
        terms = {each.name: list(span) for each, span in pairs if isinstance(each, CategoryFeature)}
        start = spans[-1].stop if spans else 0
        for (a, b), factors in zip(self.interactions, self._factors(), strict=True):
            if len(factors) > 1:
                name = f"{self.features[a].label}:{self.features[b].label}"
                terms[name] = list(range(start, start + len(factors)))
            start += len(factors)
        return terms

    def read(self, table: pa.Table) -> list[Array]:
        """The cells of each feature."""
        return [feature.read(table, self.na) for feature in self.features]

    def matrix(self, table: pa.Table, cells: list[Array] | None = None) -> Matrix:
        """X for these rows. `cells` saves reading them again."""
        if self.sparse is not None:
            X = sparse_matrix(table, self.sparse.name, self.sparse.width)
            return X if X.shape[1] == self.sparse.width else X[:, : self.sparse.width]
        spans, products = self.spans(), self.products()
        start = spans[-1].stop if spans else 0
        plain, values = self._plain(table) if cells is None else ([], None)
        if values is not None and len(plain) == start + len(products):
            return values
        X = np.empty((table.num_rows, start + len(products)), order="F")
        if values is not None:
            X[:, [spans[position].start for position in plain]] = values
        for position in sorted({*range(len(spans))}.difference(plain)):
            feature, span = self.features[position], spans[position]
            own = feature.read(table, self.na) if cells is None else cells[position]
            feature.write(own, X[:, span.start : span.stop])
        for column, (a, b) in enumerate(products, start):
            np.multiply(X[:, a], X[:, b], out=X[:, column])
        return X

    def in_place(self, table: pa.Table) -> ColumnView:
        """X for these rows, with columns of plain numbers left where they lie.

        That needs features that are neither scaled nor filled in, and no interactions.
        """
        columns: list[Array | Indicator] = []
        for feature in self.features:
            if isinstance(feature, CategoryFeature):
                columns += feature.in_place(feature.read(table, self.na))
            elif feature.origin is None:
                columns.append(stored_numbers(table, feature.name, self.na)[0])
            else:
                columns.append(feature.values(feature.read(table, self.na)))
        return ColumnView(columns)

    def _plain(self, table: pa.Table) -> tuple[list[int], Array | None]:
        """The features that are complete numbers, at most standardised, and their columns of X.

        Together they take a few calls, but a second copy unless they are all of X.
        """
        plain = {
            position: each
            for position, each in enumerate(self.features)
            if isinstance(each, NumberFeature)
            and not (each.log or each.flag_missing or each.origin is not None)
        }
        is_all = len(plain) == len(self.features) and not self.interactions
        if self.na or not (is_all or table.num_rows <= _FEW_ROWS):
            return [], None
        X = plain_matrix(table, [each.name for each in plain.values()])
        if X is None or np.isnan(X.min()):
            return [], None
        X = X.astype(np.float64, copy=False)
        if any(each.centre or each.scale != 1 for each in plain.values()):
            X -= [each.centre for each in plain.values()]
            X /= [each.scale for each in plain.values()]
        return list(plain), X

    def weight(self, table: pa.Table) -> Array | None:
        """The weight of each row."""
        if self.weights is None:
            return None
        return numbers(table, self.weights, self.na) / self.weight_scale

    def in_table_units(self, coef: Array, intercept: Array) -> tuple[Array, Array]:
        """Undo the standardising in `coef`, of shape (outputs, columns), and in `intercept`."""
        centre, scale = np.zeros(coef.shape[1]), np.ones(coef.shape[1])
        for feature, span in zip(self.features, self.spans(), strict=True):
            if isinstance(feature, NumberFeature):
                centre[span.start], scale[span.start] = feature.centre, feature.scale
        coef = coef / scale
        intercept = intercept - coef @ centre
        products = self.products()
        for column, (a, b) in enumerate(products, coef.shape[1] - len(products)):
            coef[:, column] /= scale[a] * scale[b]
            coef[:, a] -= coef[:, column] * centre[b]
            coef[:, b] -= coef[:, column] * centre[a]
            intercept += coef[:, column] * centre[a] * centre[b]
        if isinstance(self.target, NumberTarget):
            return coef * self.target.scale, intercept * self.target.scale + self.target.centre
        return coef, intercept
