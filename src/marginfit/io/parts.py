"""The tasks that a pass over files is made of."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from marginfit.core.design import merge
from marginfit.core.memory import require_memory
from marginfit.core.progress import Advance, silent
from marginfit.core.threads import checkpoint, map_tasks, thread_count
from marginfit.io.parquet import RowGroups
from marginfit.io.pieces import Batch, Piece, Plan, Skipped

Result = TypeVar("Result")

_SHARED_READER_BYTES = 2**26


class Part(NamedTuple):
    """A piece of a file and how to read it: a task for any thread or machine."""

    piece: Piece
    plan: Plan
    batch_bytes: int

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


def share_large_readers(parts: Iterator[Part], threaded: bool) -> Iterator[Part]:
    """Split into batches the parts that take too much memory for each thread to read one."""
    for part in parts:
        piece = part.piece
        if isinstance(piece, RowGroups) and piece.reader_bytes(part.plan) > _SHARED_READER_BYTES:
            require_memory(
                piece.reader_bytes(part.plan),
                f"Decoding {len(part.plan):,} columns of {piece.file.label}",
                "Read fewer columns, or write the file in smaller row groups.",
            )
            for batch in replace(piece, threaded=threaded).read(part.plan, part.batch_bytes):
                yield part._replace(piece=_Decoded(batch, batch.table.num_rows))
        else:
            yield part


def read_ahead(parts: Iterator[Part], most_threads: int | None) -> Iterator[Batch]:
    """The batches in order, while each thread reads the first batch of a later part."""
    threads = min(thread_count(), most_threads or thread_count())
    while readers := [part.batches() for part in islice(parts, threads)]:
        firsts = map_tasks(lambda reader: list(islice(reader, 1)), readers)
        for reader in readers:
            yield from firsts.pop(0)
            yield from reader
