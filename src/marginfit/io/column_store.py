"""Where the columns of a Parquet row group are kept while its batches are in use."""

import weakref
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from marginfit.core.cold_copy import cold_copy
from marginfit.core.types import Array


def _is_fixed_width(kind: pa.DataType) -> bool:
    return any(
        test(kind) for test in (pa.types.is_floating, pa.types.is_integer, pa.types.is_timestamp)
    )


class ColumnStore:
    """Large buffers, each of which serves again once nothing refers to the columns in it.

    An allocator would carve small arrays out of a freed one, and then need another.
    """

    def __init__(self) -> None:
        self._free: list[pa.Buffer] = []

    def _borrow(self, size: int) -> Array:
        try:
            buffer = self._free.pop()
        except IndexError:
            buffer = None
        if buffer is None or buffer.size < size:
            buffer = None  # The small one goes first.
            buffer = pa.allocate_buffer(size)
        loan = np.frombuffer(buffer, np.uint8)
        weakref.finalize(loan, self._free.append, buffer)
        return loan

    def keep(self, columns: Iterator[pa.Array], n_columns: int) -> list[pa.Array]:
        """Columns of one length, with numbers and times copied as they come.

        The decoder's own buffers then stay in cache. They are also up to twice the size needed,
        and so aligned that a row of every column would fall into one set of the cache.
        """
        kept, space = [], None
        for position, column in enumerate(columns):
            if _is_fixed_width(column.type) and not column.offset:
                stride = 4096 * -(-len(column) // 512) + 64 * 21  # An odd number of cache lines.
                space = self._borrow(n_columns * stride) if space is None else space
                (valid, values), start = column.buffers(), position * stride
                size = len(column) * column.type.byte_width
                cold_copy(np.frombuffer(values, np.uint8, size), space[start : start + size])
                buffers = [valid, pa.py_buffer(space).slice(start, size)]
                column = pa.Array.from_buffers(column.type, len(column), buffers, column.null_count)
            kept.append(column)
        return kept
