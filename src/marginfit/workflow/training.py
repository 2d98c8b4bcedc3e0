"""The training rows as estimators take them: a design that is encoded as it is read."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from marginfit.core.design import ArrayDesign, Block, Design
from marginfit.core.memory import require_memory
from marginfit.core.types import Array
from marginfit.workflow.encoded_design import EncodedDesign, Usable
from marginfit.workflow.encoded_moments import encoded_folds
from marginfit.workflow.encoding import Encoding
from marginfit.workflow.learning import Style, learn_encoding
from marginfit.workflow.options import TableOptions
from marginfit.workflow.profile import Profile
from marginfit.workflow.row_filter import RowFilter
from marginfit.workflow.rows import Rows
from marginfit.workflow.sample import sample_rows
from marginfit.workflow.splits import FoldKeys, fold_keys
from marginfit.workflow.target import ClassTarget

# A matrix of so few values is cheaper to keep than to encode again for each pass.
_KEPT_VALUES = 2**23
# With so many columns, solvers work on the columns themselves rather than on their moments.
_WIDE = 2000


class Encoder(NamedTuple):
    """Makes the blocks of a fit. `class_factors` multiply the weights of the classes' rows."""

    encoding: Encoding
    class_factors: Array | None = None

    def block(self, table: pa.Table, start: int) -> Block:
        encoding = self.encoding
        y = encoding.target.read(table, encoding.na)
        weight = encoding.weight(table)
        if self.class_factors is not None:
            weight = self.class_factors[y] * (1 if weight is None else weight)
        return Block(encoding.matrix(table), encoding.target.encode(y)[:, None], weight, start)


def _class_totals(block: Block, n_classes: int) -> Array:
    return np.bincount(block.y[:, 0].astype(np.intp), block.weight, n_classes)


def _store(block: Block, X: Array | None) -> list[Block]:
    if X is None:
        return [block]
    X[block.start : block.start + len(block.y)] = block.X
    return [block._replace(X=None)]


def _usable(piece: pa.Table, first_row: int, row_filter: RowFilter, names: list[str]) -> list[Any]:
    return [row_filter.apply(piece)[0].select(names)]


@dataclass
class Training:
    """Rows, and the encoding learned from them."""

    rows: Rows
    profile: Profile
    encoding: Encoding
    notes: list[str]

    @classmethod
    def prepare(cls, rows: Rows, profile: Profile, style: Style) -> "Training":
        """Learn the encoding of this style."""
        encoding, notes = learn_encoding(profile, style)
        return cls(rows, profile, encoding, [*profile.notes, *notes])

    @property
    def options(self) -> TableOptions:
        return self.profile.options

    @property
    def n_rows(self) -> int:
        return self.profile.found.n_rows

    @property
    def has_classes(self) -> bool:
        return isinstance(self.encoding.target, ClassTarget)

    def _design(self, encoder: Encoder) -> EncodedDesign:
        usable = Usable.of(self.profile.row_filter, self.profile.found)
        return EncodedDesign(self.rows, encoder, usable)

    @cached_property
    def _weighing(self) -> tuple[Encoder, Array | None]:
        """The encoder, with the classes' weights scaled to a mean of one, and their totals."""
        target, setting = self.encoding.target, self.options.class_weight
        if not isinstance(target, ClassTarget):
            return Encoder(self.encoding), None
        totals = np.array(target.counts, dtype=np.float64)
        if self.encoding.weights is not None:
            unweighed = self._design(Encoder(self.encoding))
            totals = unweighed.reduce(_class_totals, len(totals))
        if setting is None:
            return Encoder(self.encoding), totals
        factors = 1 / totals
        if setting != "balanced":
            factors = np.array([setting.get(level, 1.0) for level in target.levels])
        factors *= self.n_rows / (factors @ totals)
        return Encoder(self.encoding, factors), factors * totals

    def encode(self, table: pa.Table) -> ArrayDesign:
        """X, y and weights for some of the usable rows, in the order that row-wise solvers want."""
        X, y, weight, _ = self._weighing[0].block(table, 0)
        return ArrayDesign(X if sparse.issparse(X) else np.ascontiguousarray(X), y, weight)

    @cached_property
    def lazy(self) -> EncodedDesign:
        """The design that holds no X."""
        encoder, totals = self._weighing
        design = self._design(encoder)
        if totals is not None:
            design.class_totals = dict(enumerate(totals.tolist()))
        elif self.profile.found.moments is not None:
            design.known_folds = encoded_folds(self.profile.found.moments, self.encoding)
        return design

    def design(self, *, many_passes: bool = False) -> Design:
        """X in memory where that is cheap or pays, and otherwise the design that holds none."""
        if self.rows.table is None or self.lazy.known_folds:
            return self.lazy
        width = self.lazy.n_columns
        is_cheap = self.n_rows * width <= _KEPT_VALUES or self.encoding.sparse is not None
        pays = many_passes or width >= min(_WIDE, self.n_rows)
        return self.arrays if is_cheap or pays else self.lazy

    @cached_property
    def arrays(self) -> ArrayDesign:
        """The design in memory, for rows that are."""
        width = self.encoding.dense_width
        require_memory(
            8 * self.n_rows * width,
            f"Holding {self.n_rows:,} rows of {width:,} encoded columns",
            "Use fewer columns or a lower --max-levels, or work in batches with --memory.",
        )
        X = None if self.encoding.sparse else np.empty((self.n_rows, width))
        blocks = self.lazy.reduce(_store, X)
        if X is None:
            X = sparse.vstack([block.X for block in blocks], format="csr")
        y = np.concatenate([block.y for block in blocks])
        weights = [block.weight for block in blocks if block.weight is not None]
        design = ArrayDesign(
            X, y, np.concatenate(weights) if weights else None, self.encoding.names
        )
        design.class_totals = self.lazy.class_totals
        return design

    def columns(self, *names: str) -> pa.Table:
        """Whole columns of the usable rows."""
        row_filter = self.profile.row_filter
        needed = [*names, *row_filter.required]
        return pa.concat_tables(self.rows.reduce(_usable, row_filter, list(names), only=needed))

    @cached_property
    def sample(self) -> pa.Table:
        """The usable rows, or as many as tuning and the checks of a large table need."""
        row_filter, drawn = self.profile.row_filter, self.profile.found.drawn
        return sample_rows(self.rows, row_filter, self.n_rows, self.options.tune_rows, drawn)

    def fold_keys(self, table: pa.Table) -> FoldKeys:
        """What folds must know about some of the usable rows."""
        target, options = self.encoding.target, self.options
        classes = target.read(table, options.na) if self.has_classes else None
        return fold_keys(table, options, classes)
