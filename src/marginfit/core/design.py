"""The rows as solvers see them: anything that can be reduced block by block."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from marginfit.core.errors import InputError
from marginfit.core.threads import checkpoint, map_tasks, split_range, thread_count
from marginfit.core.types import Array, Matrix

Result = TypeVar("Result")

# A block is large enough to hide Python's overhead and small enough for Ctrl-C to land.
BLOCK_VALUES = 2**22
_SERIAL_VALUES = 2**16
_SERIAL_PRODUCTS = 2**25


class Block(NamedTuple):
    """Consecutive rows of a design, never empty and never to be written to."""

    X: Matrix  # Dense in any order, or CSR; float64 or float32.
    y: Array  # Float64 in C order, (rows, targets). Classes are coded 0, 1, ...
    weight: Array | None  # None means all ones.
    start: int  # The index of the first row in the whole design.

    def slice(self, rows: slice) -> "Block":
        """A view of consecutive rows."""
        weight = None if self.weight is None else self.weight[rows]
        return Block(row_slice(self.X, rows), self.y[rows], weight, self.start + rows.start)

    def pieces(self, most_rows: int) -> Iterator["Block"]:
        """Views of nearly equal length that cover the block."""
        n_rows = len(self.y)
        if n_rows <= most_rows:
            yield self
            return
        for rows in split_range(n_rows, -(-n_rows // max(1, most_rows))):
            checkpoint()
            yield self.slice(rows)


def row_slice(X: Matrix, rows: slice) -> Matrix:
    """Consecutive rows of a dense or CSR matrix, without copying their values."""
    if not sparse.issparse(X):
        return X[rows]
    pointers = X.indptr[rows.start : rows.stop + 1]
    first, last = pointers[0], pointers[-1]
    # The constructor would scan the arrays, and copy views of much larger ones.
    view = sparse.csr_array((len(pointers) - 1, X.shape[1]), dtype=X.dtype)
    view.data, view.indices = X.data[first:last], X.indices[first:last]
    view.indptr = pointers - first
    return view


def merge(left: Any, right: Any) -> Any:
    """Join the results of neighbouring blocks.

    Tuples and dicts merge item by item, None is neutral, and anything else uses `+`: numbers,
    arrays and moments add up, and lists grow in row order.
    """
    if left is None or right is None:
        return right if left is None else left
    if isinstance(left, tuple):
        items = [merge(a, b) for a, b in zip(left, right, strict=True)]
        return type(left)(*items) if hasattr(left, "_fields") else tuple(items)
    if isinstance(left, dict):
        return {key: merge(left.get(key), right.get(key)) for key in left | right}
    return left + right


def merge_all(results: Iterable[Result]) -> Result:
    """Merge results from left to right, holding one at a time."""
    total: Any = None
    for result in results:
        total = merge(total, result)
    return total


class Design(ABC):
    """Rows of (X, y, weight), wherever they lie.

    Centring and scaling are never applied to the rows: solvers pass them to `reduce` as
    arguments. Values are not checked for NaN up front either, which would cost a pass; a
    solver that computes a non-finite result calls `require_finite`.
    """

    n_rows: int
    n_columns: int
    n_targets: int
    column_names: Sequence[str] | None = None
    # If y holds codes of known classes: the weight of each class, in the order of the codes.
    class_totals: dict[Any, float] | None = None
    # If an earlier pass gave them: the precise `Moments` of k folds, with row i in fold i mod k.
    known_folds: Sequence[Any] = ()

    @abstractmethod
    def reduce(self, function: Callable[..., Result], *args: Any) -> Result:
        """Merge `function(block, *args)` over all blocks, in a fixed order.

        `function` and `args` must be picklable, and the result must suit `merge`.
        """

    def reduce_to_moments(
        self, function: Callable[..., Result], *args: Any, numbered: bool = True
    ) -> Result:
        """`reduce`, for a function that gives the `Moments` of a block, or a dict of some.

        That allows short cuts: X may be a `ColumnView`, and `start` wrong unless `numbered`.
        """
        return self.reduce(function, *args)

    def column_name(self, index: int) -> str:
        """The name that messages and summaries use for a column."""
        return f"x{index}" if self.column_names is None else str(self.column_names[index])

    def require_finite(self) -> None:
        """Raise an error that names the first NaN or infinite value, if there is one."""
        if found := self.reduce(_first_non_finite):
            row, column, value = found[0]
            place = "y" if column is None else f"X, column {self.column_name(column)!r},"
            kind = "NaN" if np.isnan(value) else "infinity"
            raise InputError(
                f"Input {place} contains {kind} in row {row}. Remove or impute such values."
            )


def _first_non_finite(block: Block) -> list[tuple[int, int | None, float]]:
    values: Matrix
    for is_target, values in ((False, block.X), (True, block.y)):
        stored: Any = values.data if sparse.issparse(values) else values
        if np.isfinite(stored).all():
            continue
        first = int(np.argmin(np.isfinite(stored)))
        if sparse.issparse(values):
            row, column = np.searchsorted(values.indptr, first, "right") - 1, values.indices[first]
        else:
            row, column = divmod(first, values.shape[1])
        return [(block.start + int(row), None if is_target else int(column), stored.flat[first])]
    return []


class ArrayDesign(Design):
    """Rows in memory. Solvers that need columns or random rows read `X`, `y` and `weight`.

    `X` is dense, CSR or CSC as the user gave it; `by_rows` and `by_columns` convert once.
    """

    block_values = BLOCK_VALUES

    def __init__(
        self,
        X: Matrix,
        y: Array | None = None,
        weight: Array | None = None,
        column_names: Sequence[str] | None = None,
    ) -> None:
        self.X = X
        self.n_rows, self.n_columns = X.shape
        self.y = np.empty((self.n_rows, 0)) if y is None else y if y.ndim == 2 else y[:, None]
        self.n_targets = self.y.shape[1]
        self.weight = weight
        self.column_names = column_names
        self.is_sparse = not isinstance(X, np.ndarray)
        self._formats: dict[str, Matrix] = {}

    def _in_format(self, name: str) -> Matrix:
        if self.is_sparse and name not in self._formats:
            self._formats[name] = self.X.asformat(name)
        return self._formats.get(name, self.X)

    @property
    def by_rows(self) -> Matrix:
        """X, as CSR if it is sparse."""
        return self._in_format("csr")

    @property
    def by_columns(self) -> Matrix:
        """X, as CSC if it is sparse."""
        return self._in_format("csc")

    def take(self, rows: Array) -> "ArrayDesign":
        """A copy of the given rows."""
        weight = None if self.weight is None else self.weight[rows]
        return ArrayDesign(self.by_rows[rows], self.y[rows], weight, self.column_names)

    def with_targets(self, targets: Array | slice) -> "ArrayDesign":
        """The same rows with only the given targets."""
        y = np.ascontiguousarray(self.y[:, targets])
        return ArrayDesign(self.X, y, self.weight, self.column_names)

    def reduce_to_moments(
        self, function: Callable[..., Result], *args: Any, numbered: bool = True
    ) -> Result:
        # Each further block costs a merge, and much Python that threads cannot share.
        values = self.n_rows * (self.n_columns + self.n_targets)
        if not self.is_sparse and values * max(64, self.n_columns) <= _SERIAL_PRODUCTS:
            return function(Block(self.X, self.y, self.weight, 0), *args)
        return self.reduce(function, *args)

    def reduce(self, function: Callable[..., Result], *args: Any) -> Result:
        whole = Block(self.by_rows, self.y, self.weight, 0)
        # A stored sparse value costs several dense ones.
        values = (4 * self.X.nnz if self.is_sparse else self.X.size) + self.n_rows
        if values <= _SERIAL_VALUES:
            return function(whole, *args)
        block_rows = max(1, self.n_rows * self.block_values // values)

        def reduce_lane(rows: slice) -> Result:
            blocks = whole.slice(rows).pieces(block_rows)
            return merge_all(function(block, *args) for block in blocks)

        return merge_all(map_tasks(reduce_lane, split_range(self.n_rows, thread_count())))


class BatchDesign(Design):
    """Rows that arrive as batches, only one of which is held at a time.

    `batches()` starts a new pass, and must yield the same rows in the same order each time.
    """

    def __init__(
        self,
        batches: Callable[[], Iterable[ArrayDesign]],
        n_rows: int,
        n_columns: int,
        n_targets: int = 1,
        column_names: Sequence[str] | None = None,
    ) -> None:
        self.batches = batches
        self.n_rows, self.n_columns, self.n_targets = n_rows, n_columns, n_targets
        self.column_names = column_names

    def reduce(self, function: Callable[..., Result], *args: Any) -> Result:
        def results() -> Iterator[Result]:
            start = 0
            for batch in self.batches():
                if batch.n_rows:
                    yield batch.reduce(call_at_offset, start, function, args)
                start += batch.n_rows

        return merge_all(results())


def call_at_offset(
    block: Block, offset: int, function: Callable[..., Result], args: tuple[Any, ...]
) -> Result:
    """Call `function` on a block of a batch whose first row is row `offset` of the design."""
    return function(block._replace(start=block.start + offset), *args)


class MappedDesign(Design):
    """Another design, whose blocks pass through the picklable `transform` as they are read."""

    def __init__(
        self,
        source: Design,
        transform: Callable[[Block], Block],
        n_columns: int,
        column_names: Sequence[str] | None = None,
    ) -> None:
        self.source, self.transform = source, transform
        self.n_columns, self.n_targets = n_columns, source.n_targets
        self.column_names = column_names

    @property
    def n_rows(self) -> int:  # type: ignore[override]
        return self.source.n_rows

    def reduce(self, function: Callable[..., Result], *args: Any) -> Result:
        return self.source.reduce(call_mapped, self.transform, self.n_columns, function, args)


def source_of(design: Design) -> Design:
    """The design whose rows are stored, beneath any that map them."""
    return source_of(design.source) if isinstance(design, MappedDesign) else design


def call_mapped(
    block: Block,
    transform: Callable[[Block], Block],
    n_columns: int,
    function: Callable[..., Result],
    args: tuple[Any, ...],
) -> Result:
    """Merge `function` over a transformed block, in pieces if `n_columns` is more than it had."""
    widens = n_columns > block.X.shape[1]
    most_rows = max(256, BLOCK_VALUES // 4 // n_columns) if widens else len(block.y)
    return merge_all(function(transform(piece), *args) for piece in block.pieces(most_rows))
