"""One table in one or many files, read in batches that all have the same columns and types."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from marginfit.core.errors import InputError
from marginfit.core.memory import require_memory
from marginfit.core.pipeline import reduce_in_order
from marginfit.core.threads import map_tasks, thread_count
from marginfit.io.columns import BadCellError, ColumnFormat
from marginfit.io.infer import Judge, Verdict
from marginfit.io.names import find_names
from marginfit.io.options import ColumnType, ReadOptions
from marginfit.io.pieces import EMPTY_ROW, Batch, Piece, Plan, Skipped, TableFile

BATCH_BYTES = 2**23
_SAMPLE_CELLS = 5000
# A column that starts with one word over and over is text, if it stays so for this many batches.
_PATIENCE = 8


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


def _read_whole(part: Part) -> list[Batch]:
    return list(part.batches())


class TableSource:
    """Files that share their columns. Opening reads just enough to settle each column's type.

    Attributes
    ----------
    names : tuple of str
        Every column of the files.
    schema : pyarrow.Schema
        The columns that are read.
    skipped : list of Skipped
        The lines that the last whole pass left out.
    """

    def __init__(
        self, files: Sequence[TableFile], options: ReadOptions, batch_bytes: int = BATCH_BYTES
    ) -> None:
        self.files, self.batch_bytes = files, batch_bytes
        self.skipped: Sequence[Skipped] = ()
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

    def parts(self) -> Iterator[Part]:
        """A new pass, as tasks that can run in any order."""
        return self._parts(self._formats, self.files, whole_rows=True)

    def batches(self) -> Iterator[pa.Table]:
        """A new pass, in order."""
        skipped: list[Skipped] = []
        for batch in _read_ahead(self.parts()):
            skipped += batch.skipped
            yield batch.table
        self.skipped = skipped

    def read(self) -> pa.Table:
        """The whole table."""
        remedy = "Read it in batches, with --memory or marginfit.scan."
        require_memory(self.estimate_bytes(), f"Reading {self.files[0].label}", remedy)
        batches = reduce_in_order(_read_whole, self.parts()) or []
        self.skipped = [entry for batch in batches for entry in batch.skipped]
        return pa.concat_tables([batch.table for batch in batches] or [self.schema.empty_table()])

    def _parts(
        self, formats: Sequence[ColumnFormat], files: Iterable[TableFile], whole_rows: bool = False
    ) -> Iterator[Part]:
        for file in files:
            positions = self._positions(file, [form.name for form in formats])
            plan = list(zip(positions, formats, strict=True))
            if whole_rows:  # Nothing may appear unnoticed under a column that looked empty.
                unnamed = [(i, name) for i, name in enumerate(file.names) if name in file.nameless]
                plan += [(i, ColumnFormat(name, "empty")) for i, name in unnamed]
            for piece in file.pieces(self.batch_bytes):
                yield Part(piece, plan, self.batch_bytes)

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
                formats = [ColumnFormat(name, "cells") for name in wanted]
                plan = list(zip(self._positions(file, list(wanted)), formats, strict=True))
                yield from (batch.table for batch in piece.read(plan, self.batch_bytes // 8))

    def _raise_at_cell(self, name: str, cell: str, complaint: str) -> None:
        finder = _Finder(name, "cells", cell=cell, complaint=f"column {name!r}: {complaint}")
        for part in self._parts([finder], self.files):
            _read_whole(part)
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


def _read_ahead(parts: Iterator[Part]) -> Iterator[Batch]:
    """The batches in order, while each thread reads the first batch of a later part."""
    while readers := [part.batches() for part in islice(parts, thread_count())]:
        firsts = map_tasks(lambda reader: list(islice(reader, 1)), readers)
        for reader in readers:
            yield from firsts.pop(0)
            yield from reader


def _describe(entry: Skipped) -> str:
    if entry.lines == 1:
        return f"1 line was left out ({entry.reason}): {entry.place}."
    return f"{entry.lines:,} lines were left out ({entry.reason}), the first at {entry.place}."
