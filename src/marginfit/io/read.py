"""From a file's name to a typed table."""

import os

import pyarrow.csv
import pyarrow.parquet

from marginfit.io import samples
from marginfit.io.options import ReadOptions, ReadResult

__all__ = ["ReadOptions", "ReadResult", "read_table"]


def read_table(source: str | os.PathLike[str], options: ReadOptions | None = None) -> ReadResult:
    """Read a file or a `sample:` data set."""
    name, target = os.fspath(source), None
    if name.startswith(samples.PREFIX):
        table, target = samples.read_sample(name)
    elif name.endswith(".parquet"):
        table = pyarrow.parquet.read_table(name)
    else:
        convert = pyarrow.csv.ConvertOptions(strings_can_be_null=True)
        table = pyarrow.csv.read_csv(name, convert_options=convert)
    return ReadResult(table, tuple(table.column_names), default_target=target)
