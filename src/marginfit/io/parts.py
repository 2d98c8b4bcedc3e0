"""The tasks that a pass over files is made of."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from math import inf
from typing import Any, NamedTuple, TypeAlias, TypeVar

from marginfit.core.design import merge
from marginfit.core.memory import require_memory
from marginfit.core.progress import Advance, silent
from marginfit.core.threads import checkpoint, map_tasks, thread_count
from marginfit.io.column_store import ColumnStore
from marginfit.io.parquet import RowGroups
from marginfit.io.pieces import Batch, Piece, Plan, Skipped

Result = TypeVar("Result")

# The columns that a pass needs; None is all.
Names: TypeAlias = Collection[str] | None

# Decoding a row group more often than this would not be worth the memory saved.
_MOST_TURNS = 32
# Threads share a decoder that holds more than this, however much room there is.
_OWN_DECODER_BYTES = 2**28


class Part(NamedTuple):
    """A piece of a file and how to read it: a task for any thread or machine."""

    piece: Piece
    plan: Plan
    batch_bytes: int

    def only(self, names: Names) -> "Part":
        """The same rows, with fewer columns."""
        if names is None:
            return self
        return self._replace(plan=[entry for entry in self.plan if entry[1].name in names])

    def batches(self) -> Iterator[Batch]:
        """The typed rows."""
        for table, skipped in self.piece.read(self.plan, self.batch_bytes):
            wanted = [i for i, (_, form) in enumerate(self.plan) if form.kind != "empty"]
            yield Batch(table if len(wanted) == len(self.plan) else table.select(wanted), skipped)

    def count_rows(self) -> int:
        """The number of rows. Which lines are rows does not depend on the columns read."""
        if self.piece.n_rows is not None:
            return self.piece.n_rows
        quickest = max(self.plan, key=lambda entry: entry[1].plain)
        return sum(b.table.num_rows for b in self.piece.read([quickest], self.batch_bytes))

    def reduce(
        self, first_row: int, function: Callable[..., Result], args: tuple[Any, ...]
    ) -> tuple[Result, list[Skipped]]:
        """Merge `function(table, its first row, *args)` over the batches; and the lines skipped."""
        return reduce_batches(self.batches(), first_row, function, args)


def reduce_batches(
    batches: Iterable[Batch],
    first_row: int,
    function: Callable[..., Result],
    args: tuple[Any, ...],
    advance: Advance = silent,
) -> tuple[Result, list[Skipped]]:
    result: Any = None
    lines: list[Skipped] = []
    for table, skipped in batches:
        checkpoint()
        if table.num_rows:
            result = merge(result, function(table, first_row, *args))
        first_row += table.num_rows
        lines += skipped
        advance(table.num_rows)
    return result, lines


@dataclass(frozen=True)
class _Decoded:
    """A batch that a shared reader gave, as a piece."""

    batch: Batch
    n_rows: int

    def read(self, plan: Plan, batch_bytes: int) -> Iterator[Batch]:
        yield self.batch


def within_room(
    part: Part, room: float, threads: int, store: ColumnStore, *, shared: bool
) -> Iterator[Part]:
    """The part, or its batches, so that the threads' Parquet decoders hold at most `room` bytes.

    Each thread decodes a part of its own if there is room, unless the decoder is to be `shared`.
    """
    piece, plan = part.piece, part.plan
    if not isinstance(piece, RowGroups) or piece.n_rows <= piece.batch_rows(plan, part.batch_bytes):
        yield part
        return
    piece = replace(piece, store=store)
    paging, row_bytes = piece.paging_bytes(plan), 8 * len(plan)
    whole = row_bytes * piece.n_rows if len(piece.groups) == 1 else inf
    if not shared and min(whole, paging) <= min(room / threads, _OWN_DECODER_BYTES):
        own = replace(piece, held_rows=piece.n_rows) if whole <= paging else piece
        yield part._replace(piece=own)
        return
    piece = replace(piece, threaded=threads > 1)
    if paging > room and whole < inf:
        # The next rows are decoded while the last batches of these are still in use.
        rows = piece.n_rows if 2 * whole <= room else int(room / 2 / row_bytes)
        piece = replace(piece, held_rows=max(rows, piece.n_rows // _MOST_TURNS))
    require_memory(
        paging if piece.held_rows is None else row_bytes * piece.held_rows,
        f"Decoding {len(plan):,} columns of {piece.file.label}",
        "Read fewer columns, or write the file in smaller row groups.",
    )
    for batch in piece.read(plan, part.batch_bytes):
        yield part._replace(piece=_Decoded(batch, batch.table.num_rows))


def read_ahead(parts: Iterator[Part], most_threads: int | None) -> Iterator[Batch]:
    """The batches in order, while each thread reads the first batch of a later part."""
    threads = min(thread_count(), most_threads or thread_count())
    while readers := [part.batches() for part in islice(parts, threads)]:
        firsts = map_tasks(lambda reader: list(islice(reader, 1)), readers)
        for reader in readers:
            yield from firsts.pop(0)
            yield from reader
