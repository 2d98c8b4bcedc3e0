"""A fixed choice of rows, spread evenly over a table, that can be drawn along with any pass.

Row i has the key i × φ mod 1, with φ the golden ratio, and a sample is the usable rows of least
key. It does not depend on how the table is cut, nor on knowing its length beforehand.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from marginfit.core.types import Array
from marginfit.workflow.cells import decoded
from marginfit.workflow.row_filter import RowFilter
from marginfit.workflow.rows import Rows, spread_rows

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_CELLS = 2**21
_ROWS = (10_000, 100_000)
_CHECKED_ROWS = 10_000
# A pass draws this many times the rows that it expects to need.
_MARGIN = 1.25


@dataclass(frozen=True)
class Draw:
    """Usable rows and their keys, in order. They include the `size` of least key, or all drawn."""

    size: int
    keys: tuple[Array, ...]
    tables: tuple[pa.Table, ...]

    def __len__(self) -> int:
        return sum(map(len, self.keys))

    def __add__(self, later: "Draw") -> "Draw":
        both = Draw(self.size, self.keys + later.keys, self.tables + later.tables)
        return both.trimmed(self.size) if len(both) > 3 * self.size else both

    def trimmed(self, size: int) -> "Draw":
        """One table of no more than `size` rows."""
        keys, table = np.concatenate(self.keys), pa.concat_tables(self.tables)
        if len(keys) > size:
            kept = np.sort(np.argpartition(keys, size)[:size])
            keys, table = keys[kept], table.take(kept)
        return Draw(self.size, (keys,), (table.combine_chunks(),))


@dataclass(frozen=True)
class Sampling:
    """How to draw `size` rows: by taking those whose keys lie below `share`."""

    size: int
    share: float

    @classmethod
    def of(cls, rows: Rows, least: int = 0) -> "Sampling":
        """Enough rows for tuning and checks, fewer if they are wide."""
        size = max(least, int(np.clip(_CELLS // len(rows.schema), *_ROWS)))
        doubt = 1 if rows.n_rows is not None else 2
        return cls(size, doubt * _MARGIN * size / max(1, rows.estimate_count()))


def draw(piece: pa.Table, first_row: int, row_filter: RowFilter, sampling: Sampling) -> Draw:
    """The rows that a piece gives to the sample."""
    keys = np.arange(first_row, first_row + piece.num_rows, dtype=np.uint64)
    keys *= _GOLDEN
    if sampling.share < 1:
        chosen = np.flatnonzero(keys < np.uint64(sampling.share * 2.0**64))
        keys, piece = keys[chosen], piece.take(chosen)
    usable, _ = row_filter.usable(piece)
    if not usable.all():
        keys, piece = keys[usable], piece.filter(usable)
    # A dictionary would keep the levels of all the rows that were passed over.
    for position, type_ in enumerate(piece.schema.types):
        if pa.types.is_dictionary(type_):
            piece = piece.set_column(position, piece.field(position).name, decoded(piece[position]))
    return Draw(sampling.size, (keys,), (piece,))


def fewer_rows(sample: pa.Table) -> pa.Table:
    """Enough rows to judge each column by."""
    if sample.num_rows <= _CHECKED_ROWS:
        return sample
    return sample.take(spread_rows(sample.num_rows, _CHECKED_ROWS))


def sample_rows(
    rows: Rows, row_filter: RowFilter, n_usable: int, least: int = 0, drawn: Draw | None = None
) -> pa.Table:
    """The usable rows, or a sample of many. That takes a pass, unless enough were `drawn`."""
    size = Sampling.of(rows, least).size
    if n_usable <= _MARGIN * size:  # Choosing would cost more than it saves.
        size = n_usable
        if rows.table is not None:
            return row_filter.apply(rows.table)[0]
    share = _MARGIN * size / n_usable
    while drawn is None or len(drawn) < size:
        drawn = rows.reduce(draw, row_filter, Sampling(size, share))
        if share >= 1:
            break
        share *= 2
    return drawn.trimmed(size).tables[0]
