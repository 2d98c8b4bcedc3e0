"""One table in one or many files, read in batches that all have the same columns and types."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import pyarrow as pa

from marginfit.core.memory import require_memory
from marginfit.core.pipeline import RunningTotal, reduce_in_order
from marginfit.core.progress import Advance, silent
from marginfit.core.threads import thread_count
from marginfit.io.column_store import ColumnStore
from marginfit.io.formats import TableColumns
from marginfit.io.options import ReadOptions
from marginfit.io.parts import Names, Part, read_ahead, reduce_batches, within_room
from marginfit.io.pieces import EMPTY_ROW, Batch, Piece, Skipped, TableFile

Result = TypeVar("Result")

BATCH_BYTES = 2**24
_SERIAL_BYTES = 2**18


class TableSource:
    """Files that share their columns. Opening reads just enough to settle each column's type.

    Attributes
    ----------
    names : tuple of str
        Every column of the files.
    schema : pyarrow.Schema
        The columns that are read.
    n_rows : int or None
        Known from the start for Parquet, and otherwise after a pass.
    skipped : list of Skipped
        The lines that the last whole pass left out.
    most_threads, room
        Limits on the threads that read, and on the bytes that their Parquet decoders hold.
    """

    def __init__(
        self, files: Sequence[TableFile], options: ReadOptions, batch_bytes: int = BATCH_BYTES
    ) -> None:
        self.files, self.batch_bytes = files, batch_bytes
        self.skipped: Sequence[Skipped] = ()
        self.most_threads: int | None = None
        self.room = float("inf")
        lengths = [file.n_rows for file in files if file.n_rows is not None]
        self.n_rows = sum(lengths) if len(lengths) == len(files) else None
        self._columns = TableColumns(files, options, batch_bytes)
        self.names = self._columns.names
        self.schema = pa.schema([(form.name, form.arrow_type) for form in self._columns.formats])

    @property
    def notes(self) -> tuple[str, ...]:
        """What the user should know about how the files were read."""
        lines: dict[str, Skipped] = {}
        for entry in self.skipped:
            first = lines.setdefault(entry.reason, entry._replace(lines=0))
            lines[entry.reason] = first._replace(lines=first.lines + entry.lines)
        return (*self._columns.notes, *map(_describe, lines.values()))

    @property
    def skipped_rows(self) -> int:
        """How many lines the last whole pass left out, other than empty ones."""
        return sum(entry.lines for entry in self.skipped if entry.reason != EMPTY_ROW)

    def estimate_bytes(self) -> int:
        """Roughly how much memory the whole table takes."""
        return sum(f.estimate_bytes() * len(self.schema) // len(f.names) for f in self.files)

    def parts(self, pieces: Iterable[Iterable[Piece]] | None = None) -> Iterator[Part]:
        """A new pass, as tasks that can run in any order. `pieces` gives those of each file."""
        pieces = pieces or (file.pieces(self.batch_bytes) for file in self.files)
        for file, own in zip(self.files, pieces, strict=True):
            plan = self._columns.plan(file)
            yield from (Part(piece, plan, self.batch_bytes) for piece in own)

    def _local_parts(self, only: Names = None, *, in_turn: bool = False) -> Iterator[Part]:
        threads = min(thread_count(), self.most_threads or thread_count())
        store = ColumnStore()
        for part in self.parts():
            # A part that is more than one thread's share would leave the others idle.
            is_most = threads * (part.piece.n_rows or 0) > 1.25 * (self.n_rows or float("inf"))
            shared = in_turn or is_most
            yield from within_room(part.only(only), self.room, threads, store, shared=shared)

    def batches(self, only: Names = None) -> Iterator[pa.Table]:
        """A new pass, in order."""
        skipped: list[Skipped] = []
        n_rows = 0
        for batch in read_ahead(self._local_parts(only, in_turn=True), self.most_threads):
            skipped += batch.skipped
            n_rows += batch.table.num_rows
            yield batch.table
        self.skipped, self.n_rows = skipped, n_rows

    def reduce(
        self,
        function: Callable[..., Result],
        args: tuple[Any, ...],
        advance: Advance = silent,
        only: Names = None,
    ) -> Result:
        """Merge `function(table, its first row, *args)` over the batches that have rows.

        Each thread reads a part and works on it while it is still in the cache.
        """
        parts, end = self._local_parts(only), RunningTotal(0)

        def tasks() -> Iterator[tuple[Part, RunningTotal, RunningTotal]]:
            nonlocal end
            for part in parts:
                start, end = end, RunningTotal()
                yield part, start, end

        def run(task: tuple[Part, RunningTotal, RunningTotal]) -> tuple[Result, list[Skipped]]:
            part, start, stop = task
            batches: Iterable[Batch] = part.batches()
            if (n_rows := part.piece.n_rows) is None:
                batches = list(batches)
                n_rows = sum(batch.table.num_rows for batch in batches)
            stop.publish(start.wait() + n_rows)
            return reduce_batches(batches, start.wait(), function, args, advance)

        outcome: Any = reduce_in_order(run, tasks(), self.most_threads) or (None, [])
        self.skipped, self.n_rows = outcome[1], end.wait()
        return outcome[0]

    def count_rows(self) -> int:
        """The number of rows; for text, a first call takes a pass over one column."""
        if self.n_rows is None:
            self.n_rows = reduce_in_order(Part.count_rows, self.parts(), self.most_threads)
        return self.n_rows

    def read(self) -> pa.Table:
        """The whole table."""
        remedy = "Read it in batches, with --memory or marginfit.scan."
        size = self.estimate_bytes()
        require_memory(size, f"Reading {self.files[0].label}", remedy)
        threads = 1 if size < _SERIAL_BYTES else None
        batches = reduce_in_order(lambda p: list(p.batches()), self._local_parts(), threads) or []
        self.skipped = [entry for batch in batches for entry in batch.skipped]
        tables = [batch.table for batch in batches] or [self.schema.empty_table()]
        return _with_common_dictionaries(pa.concat_tables(tables))


def _with_common_dictionaries(table: pa.Table) -> pa.Table:
    """Give each column of text one dictionary for all its chunks, or none if it is like a name."""
    for position, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type):
            column = table[position]
            repeats = 4 * sum(len(chunk.dictionary) for chunk in column.chunks) < len(column)
            column = column.unify_dictionaries() if repeats else column.cast(pa.string())
            table = table.set_column(position, field.name, column)
    return table


def _describe(entry: Skipped) -> str:
    if entry.lines == 1:
        return f"1 line was left out ({entry.reason}): {entry.place}."
    return f"{entry.lines:,} lines were left out ({entry.reason}), the first at {entry.place}."
