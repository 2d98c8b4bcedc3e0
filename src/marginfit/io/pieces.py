"""What every file format provides: pieces that can be read on their own, anywhere."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import pyarrow as pa

from marginfit.core.errors import InputError
from marginfit.io.columns import BadCellError, ColumnFormat
from marginfit.io.streams import Stream

# The columns to read, in order: each one's position in the file, and its format.
Plan: TypeAlias = Sequence[tuple[int, ColumnFormat]]
EMPTY_ROW = "empty"


class Skipped(NamedTuple):
    """Lines that are not rows: why, how many, and where the first one is."""

    reason: str
    lines: int
    place: str


class Batch(NamedTuple):
    """Typed rows, and the lines among them that were left out."""

    table: pa.Table
    skipped: Sequence[Skipped] = ()


class Piece(Protocol):
    """Consecutive rows of one file. It is picklable, and independent of other pieces."""

    @property
    def n_rows(self) -> int | None:
        """The number of rows, if it is known without reading them."""

    def read(self, plan: Plan, batch_bytes: int) -> Iterator[Batch]:
        """The rows, in batches of about `batch_bytes` at most."""


class TableFile(Protocol):
    """One opened file."""

    stream: Stream
    label: str
    n_rows: int | None
    names: list[str]
    notes: list[str]
    # The columns that have neither a name nor, so far, a value.
    nameless: set[str]
    # The types that the file itself declares, if it does.
    types: Mapping[str, pa.DataType]
    delimiter: str | None

    def pieces(self, piece_bytes: int) -> Iterator[Piece]:
        """A new pass over the file."""

    def remote_pieces(self, piece_bytes: int) -> list[Piece]:
        """Pieces that say where their rows are, and hold none: for tasks on other machines."""

    def estimate_bytes(self) -> int:
        """Roughly how much memory the whole table takes."""


def convert_columns(columns: Sequence[Any], plan: Plan, place: Callable[[int], str]) -> pa.Table:
    """A typed table from the planned columns' cells. `place` names a row for a message."""
    try:
        values = [form.convert(cells) for cells, (_, form) in zip(columns, plan, strict=True)]
    except BadCellError as bad:
        raise InputError(f"{place(bad.row)}, {bad.complaint}") from None
    return pa.table(values, names=[form.name for _, form in plan])
