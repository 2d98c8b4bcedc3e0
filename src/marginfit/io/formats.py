"""Which columns the files of a table share, and the format in which each is read."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from marginfit.core.errors import InputError
from marginfit.io.columns import BadCellError, ColumnFormat
from marginfit.io.infer import Judge, Verdict
from marginfit.io.names import find_names
from marginfit.io.options import ColumnType, ReadOptions
from marginfit.io.pieces import Plan, TableFile

_SAMPLE_CELLS = 5000
# A column that starts with one word over and over is text, if it stays so for this many batches.
_PATIENCE = 8


class TableColumns:
    """The columns of some files. Making this reads just enough to settle each one's type.

    Attributes
    ----------
    names : tuple of str
        Every column of the files.
    formats : list of ColumnFormat
        Those that are read.
    notes : list of str
    """

    def __init__(self, files: Sequence[TableFile], options: ReadOptions, batch_bytes: int) -> None:
        self.files, self.batch_bytes = files, batch_bytes
        self.names = tuple(name for name in files[0].names if name not in files[0].nameless)
        self.notes = list(files[0].notes)
        if not (wanted := select_columns(self.names, options)):
            # Rows can only be counted in a column.
            wanted, options = list(self.names[:1]), replace(options, types={self.names[0]: "text"})
        self.formats = self._settle_formats(wanted, options)

    def plan(self, file: TableFile) -> Plan:
        """How to read one of the files."""
        # Nothing may appear unnoticed under a column that looked empty.
        unnamed = [(i, name) for i, name in enumerate(file.names) if name in file.nameless]
        checks = [(i, ColumnFormat(name, "empty")) for i, name in unnamed]
        return [*self._plan(file, self.formats), *checks]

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
            self.notes += [verdict.note] if verdict.note else []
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
