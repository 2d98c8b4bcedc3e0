"""One table in one or many files, read in batches that all have the same columns and types."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from marginfit.core.errors import InputError
from marginfit.core.memory import require_memory
from marginfit.core.pipeline import RunningTotal, reduce_in_order
from marginfit.core.progress import Advance, silent
from marginfit.core.threads import thread_count
from marginfit.io.columns import BadCellError, ColumnFormat
from marginfit.io.infer import Judge, Verdict
from marginfit.io.names import find_names
from marginfit.io.options import ColumnType, ReadOptions
from marginfit.io.parts import Names, Part, read_ahead, reduce_batches, within_room
from marginfit.io.pieces import EMPTY_ROW, Batch, Piece, Plan, Skipped, TableFile

Result = TypeVar("Result")

BATCH_BYTES = 2**24
# What each thread's Parquet decoder may hold, however much memory there is.
_DECODER_BYTES = 2**28
_SERIAL_BYTES = 2**18
_SAMPLE_CELLS = 5000
# A column that starts with one word over and over is text, if it stays so for this many batches.
_PATIENCE = 8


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
        self.names = tuple(name for name in files[0].names if name not in files[0].nameless)
        self._notes = list(files[0].notes)
        if not (wanted := select_columns(self.names, options)):
            # Rows can only be counted in a column.
            wanted, options = list(self.names[:1]), replace(options, types={self.names[0]: "text"})
        self._formats = self._settle_formats(wanted, options)
        self.schema = pa.schema([(form.name, form.arrow_type) for form in self._formats])

    @property
    def notes(self) -> tuple[str, ...]:
        """What the user should know about how the files were read."""
        lines: dict[str, Skipped] = {}
        for entry in self.skipped:
            first = lines.setdefault(entry.reason, entry._replace(lines=0))
            lines[entry.reason] = first._replace(lines=first.lines + entry.lines)
        return (*self._notes, *map(_describe, lines.values()))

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
            # Nothing may appear unnoticed under a column that looked empty.
            unnamed = [(i, name) for i, name in enumerate(file.names) if name in file.nameless]
            checks = [(i, ColumnFormat(name, "empty")) for i, name in unnamed]
            plan = [*self._plan(file, self._formats), *checks]
            yield from (Part(piece, plan, self.batch_bytes) for piece in own)

    def _local_parts(self, only: Names = None, *, in_turn: bool = False) -> Iterator[Part]:
        threads = min(thread_count(), self.most_threads or thread_count())
        room = min(self.room, _DECODER_BYTES * max(2, threads))
        for part in self.parts():
            # A part that is more than one thread's share would leave the others idle.
            is_most = threads * (part.piece.n_rows or 0) > 1.25 * (self.n_rows or float("inf"))
            yield from within_room(part.only(only), room, threads, shared=in_turn or is_most)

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

    def _plan(self, file: TableFile, formats: Sequence[ColumnFormat]) -> Plan:
        return list(zip(self._positions(file, [f.name for f in formats]), formats, strict=True))

    def _positions(self, file: TableFile, names: Sequence[str]) -> list[int]:
        found = find_names(names, file.names)
        position = {found[name]: i for i, name in enumerate(file.names) if name in found}
        if lacking := [name for name in names if name not in position]:
            raise InputError(
                f"{file.label} lacks the column {lacking[0]!r}, which {self.files[0].label} has. "
                "Leave that file out, or name the column in --drop."
            )
        return [position[name] for name in names]

    def _settle_formats(self, names: list[str], options: ReadOptions) -> list[ColumnFormat]:
        forced = {
            have: options.types[want] for have, want in find_names(options.types, names).items()
        }
        kinds: dict[str, set[Any]] = {name: set() for name in names}
        for file in self.files:
            for name, position in zip(names, self._positions(file, names), strict=True):
                kinds[name].add(file.types.get(file.names[position]))
            extra = set(file.names) - file.nameless - set(find_names(self.names, file.names))
            if extra and options.columns is None and select_columns(list(extra), options):
                raise InputError(
                    f"{file.label} has a column {min(extra)!r}, which {self.files[0].label} lacks. "
                    "Leave that file out, or name the column in --drop."
                )
        formats = {n: _declared_format(n, kinds[n], forced.get(n), options) for n in names}
        unknown = [name for name in names if formats[name] is None]
        declared = {name for name in unknown if None not in kinds[name]}
        judge = Judge(options, self.files[0].delimiter)
        for name, verdict in self._survey(unknown, lambda s: judge.judge(s, forced, declared)):
            if verdict.doubt:
                self._raise_at_cell(name, *verdict.doubt)
            formats[name] = verdict.format
            self._notes += [verdict.note] if verdict.note else []
        return [form for form in formats.values() if form]

    def _survey(
        self, names: list[str], judge: Callable[[dict[str, Any]], dict[str, Verdict]]
    ) -> Iterable[tuple[str, Verdict]]:
        """Judge the columns by their first cells, and read on for those that stay open."""
        samples = {name: pa.array([], pa.string()) for name in names}
        verdicts: dict[str, Verdict] = {}
        for count, table in enumerate(self._cells(samples)):
            for name in list(samples):
                cells = table[name].combine_chunks()
                if count or len(cells) > _SAMPLE_CELLS:
                    cells = pc.unique(pa.concat_arrays([samples[name], cells]))
                samples[name] = cells
            verdicts |= judge(samples)
            for name in list(samples):
                settled_text = count >= _PATIENCE and verdicts[name].format.kind == "text"
                if settled_text or not verdicts[name].open:
                    del samples[name]
            if not samples:
                break
        return (verdicts or judge(samples)).items()

    def _cells(self, wanted: dict[str, Any]) -> Iterator[pa.Table]:
        """Batches of text, for whichever columns are still in `wanted` when a piece is reached."""
        for file in self.files if wanted else ():
            for piece in file.pieces(self.batch_bytes):
                plan = self._plan(file, [ColumnFormat(name, "cells") for name in wanted])
                yield from (batch.table for batch in piece.read(plan, self.batch_bytes // 8))

    def _raise_at_cell(self, name: str, cell: str, complaint: str) -> None:
        finder = _Finder(name, "cells", cell=cell, complaint=f"column {name!r}: {complaint}")
        for file in self.files:
            for piece in file.pieces(self.batch_bytes):
                list(piece.read(self._plan(file, [finder]), self.batch_bytes))
        raise InputError(f"{self.files[0].label}, {finder.complaint}")


@dataclass(frozen=True)
class _Finder(ColumnFormat):
    """Fails on one cell, so that the reader names its line."""

    cell: str = ""
    complaint: str = ""

    def convert(self, cells: Any) -> Any:
        row = pc.index(pc.utf8_trim_whitespace(cells.cast(pa.string())), self.cell).as_py()
        if row >= 0:
            raise BadCellError(row, self.complaint)
        return cells


def _with_common_dictionaries(table: pa.Table) -> pa.Table:
    """Give each column of text one dictionary for all its chunks, or none if it is like a name."""
    for position, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type):
            column = table[position]
            repeats = 4 * sum(len(chunk.dictionary) for chunk in column.chunks) < len(column)
            column = column.unify_dictionaries() if repeats else column.cast(pa.string())
            table = table.set_column(position, field.name, column)
    return table


def select_columns(names: Sequence[str], options: ReadOptions) -> list[str]:
    """The columns that the options ask for, in the file's order."""
    dropped = find_names(options.drop, names)
    asked = names if options.columns is None else find_names(options.columns, names)
    wanted = set(asked) - set(dropped)
    return [name for name in names if name in wanted]


def _declared_format(
    name: str, kinds: set[Any], forced: ColumnType | None, options: ReadOptions
) -> ColumnFormat | None:
    """The format of a column whose cells need no judging; `kinds` are its types in the files."""
    form = ColumnFormat(name, forced or "number", options.na)
    kinds = kinds - {pa.null()}
    if forced == "text":
        return form
    if kinds & {None, pa.string()}:
        return None
    if forced is None and kinds == {pa.bool_()}:
        return replace(form, kind="bool")
    if forced is None and any(map(pa.types.is_timestamp, kinds)):
        return replace(form, kind="date")
    if kinds in ({pa.int64()}, {pa.float32()}):
        return replace(form, number_type=str(*kinds))
    return form


def _describe(entry: Skipped) -> str:
    if entry.lines == 1:
        return f"1 line was left out ({entry.reason}): {entry.place}."
    return f"{entry.lines:,} lines were left out ({entry.reason}), the first at {entry.place}."
