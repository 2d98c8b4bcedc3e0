"""Rows of a table, wherever they lie: anything that can be reduced piece by piece."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from marginfit.core.design import merge_all
from marginfit.core.threads import checkpoint, map_tasks, split_range, thread_count
from marginfit.core.types import Array
from marginfit.io.parts import Names

Result = TypeVar("Result")

_PIECE_CELLS = 2**22
_PIECE_ROWS = (2**12, 2**17)
_SLICE_VALUES = 2**21
_LEAST_SLICE_ROWS = 2**10


@dataclass
class Rows:
    """A table that arrives as batches, only one of which is held at a time.

    Attributes
    ----------
    batches : callable
        Starts a new pass, which must yield the same Arrow tables in the same order each time.
    schema : pyarrow.Schema
        The columns of every batch.
    n_rows : int, optional
        The number of rows, if it is known without a pass.
    table : pyarrow.Table, optional
        All the rows, if they are in memory.
    names : sequence of str
        Every column of the source, including those that were not read.
    notes, skipped_rows, default_target
        What the reader had to say about the source.
    """

    batches: Callable[[], Iterable[pa.Table]]
    schema: pa.Schema
    n_rows: int | None = None
    table: pa.Table | None = None
    names: Sequence[str] = ()
    notes: Sequence[str] = ()
    skipped_rows: int = 0
    default_target: str | None = None

    @classmethod
    def of(cls, table: pa.Table, **about: Any) -> "Rows":
        """A table in memory, as the case of one batch."""
        about.setdefault("names", table.column_names)
        return cls(lambda: [table], table.schema, table.num_rows, table, **about)

    def holding(self, table: pa.Table) -> "Rows":
        """Some rows of the same source, in memory."""
        return replace(self, batches=lambda: [table], n_rows=table.num_rows, table=table)

    def reduce(self, function: Callable[..., Result], *args: Any, only: Names = None) -> Result:
        """Merge `function(piece, first_row, *args)` over non-empty pieces, in a fixed order.

        `function` and `args` must be picklable, and the result must suit `core.design.merge`; it
        is None if there are no rows. Every pass cuts the same pieces, unless it names the `only`
        columns that need be read.
        """
        return merge_all(self.map(function, *args))

    def map(
        self, function: Callable[..., Result], *args: Any, only: Names = None
    ) -> Iterator[Result]:
        """The results that `reduce` would merge, as they come."""
        first_row = 0
        for batch in self._batches_of(only):
            if batch.num_rows:
                yield _reduce_table(batch, first_row, function, args)
            first_row += batch.num_rows
        self.n_rows = first_row

    def _batches_of(self, only: Names) -> Iterable[pa.Table]:
        return self.batches()

    def count(self) -> int:
        """The number of rows, which may take a pass."""
        return self.n_rows if self.n_rows is not None else self.reduce(_count) or 0

    def estimate_count(self) -> int:
        """Roughly the number of rows, without a pass; 0 if there is no telling."""
        return self.n_rows or 0


def spread_rows(n_rows: int, size: int) -> Array:
    """The sorted positions of a fixed random choice of at most `size` rows."""
    if n_rows <= size:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False, shuffle=False))


def narrow_slices(table: pa.Table, width: int) -> Iterator[tuple[int, pa.Table]]:
    """Slices, with their first rows, that stay small when encoded in `width` columns."""
    parts = -(-table.num_rows // max(_LEAST_SLICE_ROWS, _SLICE_VALUES // max(1, width)))
    for rows in split_range(table.num_rows, parts):
        checkpoint()
        yield rows.start, table.slice(rows.start, rows.stop - rows.start)


def _reduce_table(
    table: pa.Table, first_row: int, function: Callable[..., Result], args: tuple[Any, ...]
) -> Result:
    """`Rows.reduce` for one batch, whose pieces are shared among the threads."""
    length = int(np.clip(_PIECE_CELLS // max(1, table.num_columns), *_PIECE_ROWS))
    # Equal pieces, and an even number of them, share out well among threads.
    n_pieces = 2 * -(-table.num_rows // (2 * length)) if table.num_rows > length // 4 else 1
    length = max(1, -(-table.num_rows // n_pieces))
    starts = range(0, table.num_rows, length)

    def reduce_piece(start: int) -> Result:
        checkpoint()
        return function(table.slice(start, length), first_row + start, *args)

    lanes = [map(reduce_piece, starts[lane]) for lane in split_range(len(starts), thread_count())]
    return merge_all(map_tasks(merge_all, lanes))


def _count(piece: pa.Table, first_row: int) -> int:
    return int(piece.num_rows)
