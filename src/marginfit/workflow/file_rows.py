"""Files as rows: read whole if they fit the memory budget, else in batches, here or on Dask."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from marginfit.core.errors import InputError
from marginfit.core.memory import available_memory
from marginfit.core.progress import Advance, progress
from marginfit.io.parts import Names
from marginfit.io.read import Paths, ReadOptions, ReadResult, open_table, read_whole
from marginfit.io.source import BATCH_BYTES, TableSource
from marginfit.workflow.rows import Rows

Result = TypeVar("Result")

_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
# What Python and the libraries take before any row is read.
_BASE_BYTES = 300e6
_LEAST_BATCH_BYTES = 2**18
# A table in memory comes with its decoder's pages, a matrix, folds and predictions.
_WORKING_COPIES = 4
# A batch is held as text, as columns and as a matrix, beside the pages being decoded.
_THREAD_BATCHES = 8
_DECODERS_SHARE = 0.6


def parse_memory(budget: str | int) -> float:
    """Bytes, from a number of them or from text such as "1GB" or "512 MiB"."""
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) *([kmgt]?)(i?)b?", str(budget).strip().lower())
    size = float(match[1]) * (1024 if match[3] else 1000) ** _UNITS[match[2]] if match else 0
    if size < 1000:
        raise InputError(f"--memory takes a size such as 500MB or 2GB, not {budget!r}.")
    return size


def file_rows(paths: Paths, read: ReadOptions) -> Rows | ReadResult:
    """The files as streamed rows, or as a table that was read whole."""
    room, batch_bytes = None, BATCH_BYTES
    if read.memory is not None:
        budget = parse_memory(read.memory)
        room = max(budget - _BASE_BYTES, budget / 4)
        batch_bytes = int(min(BATCH_BYTES, max(_LEAST_BATCH_BYTES, room / 2 / _THREAD_BATCHES)))
    source = open_table(paths, read, batch_bytes)
    if isinstance(source, ReadResult):
        return source
    if read.scheduler is not None:
        from marginfit.workflow.cluster import ClusterRows

        return ClusterRows(source, read.scheduler, read.progress)
    needed = np.inf if read.streamed else _WORKING_COPIES * source.estimate_bytes()
    if room is None:
        room = available_memory() if needed > BATCH_BYTES else BATCH_BYTES
    if needed > room:
        source.most_threads = max(1, int(room // (_THREAD_BATCHES * batch_bytes)))
        source.room = _DECODERS_SHARE * room
        return StreamedRows(source, read.progress)
    return read_whole(source)


class StreamedRows(Rows):
    """Rows that every pass reads again. The notes and counts are complete after the first."""

    def __init__(self, source: TableSource, verbose: bool) -> None:
        # Storing a bound method as `batches` would make a cycle, and keep a cluster running.
        self.schema, self.n_rows, self.names = source.schema, source.n_rows, source.names
        self.source, self._verbose = source, verbose
        self.notes, self.passes = source.notes, 0

    def reduce(self, function: Callable[..., Result], *args: Any, only: Names = None) -> Result:
        with self._one_pass() as advance:
            return self.source.reduce(function, args, advance, only)

    def batches(self, only: Names = None) -> Iterator[pa.Table]:
        with self._one_pass() as advance:
            for batch in self.source.batches(only):
                yield batch
                advance(batch.num_rows)

    def _batches_of(self, only: Names) -> Iterator[pa.Table]:
        return self.batches(only)

    def count(self) -> int:
        self.n_rows = self.source.count_rows()
        return self.n_rows

    def estimate_count(self) -> int:
        return self.n_rows or self.source.estimate_bytes() // (8 * len(self.schema))

    @contextmanager
    def _one_pass(self) -> Iterator[Advance]:
        title = f"Pass {self.passes + 1} over the files"
        with progress(self._verbose, title, self.estimate_count()) as advance:
            yield advance
        source, self.passes = self.source, self.passes + 1
        self.n_rows, self.notes, self.skipped_rows = (
            source.n_rows,
            source.notes,
            source.skipped_rows,
        )
        pa.default_memory_pool().release_unused()  # Or later work would come on top of it.
