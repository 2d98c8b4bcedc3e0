"""Files as rows: read whole if they fit the memory budget, else in batches, here or on Dask."""

import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import pyarrow as pa

from marginfit.core.errors import InputError
from marginfit.core.memory import available_memory
from marginfit.core.progress import progress
from marginfit.io.read import Paths, ReadOptions, ReadResult, open_table, read_whole
from marginfit.io.source import BATCH_BYTES, TableSource
from marginfit.workflow.rows import Rows

Result = TypeVar("Result")

_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
# What Python and the libraries take before any row is read.
_BASE_BYTES = 300e6
_LEAST_BATCH_BYTES = 2**18
# A table in memory comes with a matrix, folds and predictions.
_WORKING_COPIES = 3
# A batch is held as text, as columns and as a matrix, beside the pages being decoded.
_THREAD_BATCHES = 8


def parse_memory(budget: str | int) -> float:
    """Bytes, from a number of them or from text such as "1GB" or "512 MiB"."""
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) *([kmgt]?)(i?)b?", str(budget).strip().lower())
    size = float(match[1]) * (1024 if match[3] else 1000) ** _UNITS[match[2]] if match else 0
    if size < 1000:
        raise InputError(f"--memory takes a size such as 500MB or 2GB, not {budget!r}.")
    return size


def file_rows(paths: Paths, read: ReadOptions) -> Rows | ReadResult:
    """The files as streamed rows, or as a table that was read whole."""
    budget = None if read.memory is None else parse_memory(read.memory)
    room = available_memory() if budget is None else max(budget - _BASE_BYTES, budget / 4)
    batch_bytes = int(min(BATCH_BYTES, max(_LEAST_BATCH_BYTES, room / 2 / _THREAD_BATCHES)))
    source = open_table(paths, read, batch_bytes)
    if isinstance(source, ReadResult):
        return source
    if read.scheduler is not None:
        from marginfit.workflow.cluster import ClusterReader

        return StreamedRows(source, ClusterReader(source, read.scheduler).reduce, read.progress)
    if read.streamed or _WORKING_COPIES * source.estimate_bytes() > room:
        source.most_threads = max(1, int(room // (_THREAD_BATCHES * batch_bytes)))
        return StreamedRows(source, source.reduce, read.progress)
    return read_whole(source)


class StreamedRows(Rows):
    """Rows that every pass reads again. The notes and counts are complete after the first."""

    def __init__(self, source: TableSource, reduce: Callable[..., Any], verbose: bool) -> None:
        # Storing a bound method as `batches` would make a cycle, and keep a cluster running.
        self.schema, self.n_rows, self.names = source.schema, source.n_rows, source.names
        self.source, self._reduce, self._verbose = source, reduce, verbose
        self.notes, self.passes = source.notes, 0

    def reduce(self, function: Callable[..., Result], *args: Any) -> Result:
        with self._progress() as advance:
            result = self._reduce(function, args, advance)
        self._finish_pass()
        return result

    def count(self) -> int:
        if self.n_rows is None and self._reduce == self.source.reduce:
            self.n_rows = self.source.count_rows()
        return super().count()

    def batches(self) -> Iterator[pa.Table]:
        with self._progress() as advance:
            for batch in self.source.batches():
                yield batch
                advance(batch.num_rows)
        self._finish_pass()

    def _progress(self) -> Any:
        total = self.n_rows or self.source.estimate_bytes() / (8 * len(self.schema))
        return progress(self._verbose, f"Pass {self.passes + 1} over the files", total)

    def _finish_pass(self) -> None:
        source = self.source
        self.n_rows, self.notes, self.skipped_rows = (
            source.n_rows,
            source.notes,
            source.skipped_rows,
        )
        self.passes += 1
        pa.default_memory_pool().release_unused()  # Or later work would come on top of it.
