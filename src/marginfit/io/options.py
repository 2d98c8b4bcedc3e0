"""What a caller can say about a file, and what comes back from reading it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import pyarrow as pa

from marginfit.core.errors import InputError
from marginfit.core.types import Matrix

ColumnType: TypeAlias = Literal["number", "text", "date"]


@dataclass(frozen=True)
class ReadOptions:
    """Settings for reading a table. Whatever is left at None is found from the file.

    Parameters
    ----------
    sheet : str, optional
        The name of a workbook's sheet, or its position counted from 1.
    na : tuple of str
        Cells that mean "missing", besides empty ones and the usual marks such as `NA` and `?`.
        A number here also matches numeric cells of equal value.
    encoding : str, optional
        The encoding of a text file that is not in UTF-8, UTF-16 or Windows-1252.
    delimiter : str, optional
        One character, or "tab", or "space" for any run of blanks.
    decimal : str, optional
        "." or ",".
    date_order : str, optional
        "dmy" or "mdy", for dates such as 01/02/2024.
    header : int, optional
        The line of the column names, counted from 1; 0 if there is none.
    skip_bad_lines : bool
        Leave out, and count, lines with the wrong number of cells, instead of refusing the file.
    types : mapping
        Columns that must be read as "number", "text" or "date". Absent names are ignored.
    drop : tuple of str
        Columns that the caller will not use: they are left out, and their cells are not judged.
    columns : tuple of str, optional
        If given, the only columns to read. Absent names are ignored.
    sparse : bool, optional
        Whether LIBSVM features come as a sparse matrix; by default, if they are wide and sparse.
    memory : str or int, optional
        A budget such as "1GB", beyond which files are worked through in batches. By default it
        is the free memory.
    scheduler : str, optional
        The address of a Dask scheduler whose workers read the files, or "local" to start one.
    streamed : bool
        Whether files are worked through in batches even if they fit the budget.
    progress : bool
        Whether each pass over streamed files shows a progress bar.

    Names in `types`, `drop` and `columns` match in any letter case, unless one matches exactly.
    """

    sheet: str | None = None
    na: tuple[str, ...] = ()
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    header: int | None = None
    skip_bad_lines: bool = False
    types: Mapping[str, ColumnType] = field(default_factory=dict)
    drop: tuple[str, ...] = ()
    columns: tuple[str, ...] | None = None
    sparse: bool | None = None
    memory: str | int | None = None
    scheduler: str | None = None
    streamed: bool = False
    progress: bool = False

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal takes . or , but not {self.decimal!r}.")
        if self.date_order not in (None, "dmy", "mdy"):
            raise InputError(f"--date-order takes dmy or mdy, not {self.date_order!r}.")
        if self.header is not None and self.header < 0:
            raise InputError("--header takes the line of the column names, or 0 if there is none.")
        marks = [self.na] if isinstance(self.na, str | int | float) else self.na
        object.__setattr__(self, "na", tuple(str(mark).strip() for mark in marks))


@dataclass(frozen=True)
class ReadResult:
    """A file's rows, and what the reader has to say about them.

    Attributes
    ----------
    table : pyarrow.Table
        Columns of float64, float32, int64, bool, string or timestamp; missing cells are null
        or NaN, and strings may be coded in a dictionary. Numbers from text are always float64.
    names : tuple of str
        Every column of the file, including those that were left out.
    notes : tuple of str
        Sentences for the user, about titles, skipped lines and other choices made.
    skipped_rows : int
        Lines below the header that are not rows of `table`, other than empty ones.
    default_target : str, optional
        The target of a sample or of LIBSVM text.
    sparse_features : CSR matrix, optional
        The features of wide, sparse LIBSVM text, with index j in column j. `table` then holds
        only the label.
    """

    table: pa.Table
    names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    skipped_rows: int = 0
    default_target: str | None = None
    sparse_features: Matrix | None = None
