"""The rows of a table as a design, encoded a slice at a time, so that X never exists as a whole."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

import pyarrow as pa

from marginfit.core.design import ArrayDesign, BatchDesign, Block, merge_all
from marginfit.workflow.encoding import Encoding
from marginfit.workflow.row_filter import RowFilter
from marginfit.workflow.rows import Rows, narrow_slices
from marginfit.workflow.survey import Survey

Result = TypeVar("Result")


class BlockMaker(Protocol):
    """Turns some usable rows into a block. It is picklable."""

    @property
    def encoding(self) -> Encoding: ...

    def block(self, table: pa.Table, start: int) -> Block: ...


class Usable(NamedTuple):
    """The rows that pass a filter."""

    row_filter: RowFilter
    n_rows: int
    # For the first row of each piece with usable rows, how many of those come before it.
    starts: Mapping[int, int]

    @classmethod
    def of(cls, row_filter: RowFilter, found: Survey) -> "Usable | None":
        """None if the survey left out no row."""
        if not any(found.left_out.values()):
            return None
        starts, before = {}, 0
        for first_row, length in found.pieces:
            starts[first_row], before = before, before + length
        return cls(row_filter, found.n_rows, starts)


class EncodedDesign(BatchDesign):
    """The `usable` rows of a table, or else all of them, as the blocks that `maker` gives."""

    def __init__(
        self, rows: Rows, maker: BlockMaker, usable: Usable | None, n_targets: int = 1
    ) -> None:
        self.rows, self._maker, self._usable = rows, maker, usable
        self.column_names = maker.encoding.names
        self.n_columns, self.n_targets = len(self.column_names), n_targets
        self.batches = partial(_in_order, rows, maker, usable)

    @property
    def n_rows(self) -> int:  # type: ignore[override]
        return self.rows.count() if self._usable is None else self._usable.n_rows

    def reduce(self, function: Callable[..., Result], *args: Any) -> Result:
        return self._reduce(self._maker, self._maker.encoding.dense_width, function, args)

    def _reduce(
        self, maker: BlockMaker, width: int, function: Callable[..., Result], args: tuple[Any, ...]
    ) -> Result:
        """`width` is the number of values that `maker` writes for each row."""
        result: Any = self.rows.reduce(_call_on_blocks, self._usable, maker, width, function, args)
        return result


def _call_on_blocks(
    piece: pa.Table,
    start: int,
    usable: Usable | None,
    maker: BlockMaker,
    width: int,
    function: Callable[..., Result],
    args: tuple[Any, ...],
) -> Result | None:
    if usable is not None:
        if start not in usable.starts:
            return None
        piece, start = usable.row_filter.apply(piece)[0], usable.starts[start]
    blocks = (maker.block(part, start + offset) for offset, part in narrow_slices(piece, width))
    return merge_all(function(block, *args) for block in blocks)


def _in_order(rows: Rows, maker: BlockMaker, usable: Usable | None) -> Iterator[ArrayDesign]:
    """The rows for solvers that step through them."""
    start = 0
    for batch in rows.batches():
        table = batch if usable is None else usable.row_filter.apply(batch)[0]
        if table.num_rows:
            for offset, part in narrow_slices(table, maker.encoding.dense_width):
                yield ArrayDesign(*maker.block(part, start + offset)[:3])
        start += table.num_rows
