"""Passes over files on a Dask cluster, whose workers read the files themselves."""

import logging
import socket
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cached_property
from itertools import accumulate
from typing import Any, TypeVar

from marginfit.core.errors import InputError
from marginfit.core.threads import thread_count
from marginfit.io.parts import Names, Part
from marginfit.io.pieces import Piece, Skipped, TableFile
from marginfit.io.source import TableSource
from marginfit.workflow.file_rows import StreamedRows

Result = TypeVar("Result")

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 60
# A task must outweigh the scheduler's cost for it.
_TASK_BATCHES = 2
_TASKS_AHEAD = 4


def connect(scheduler: str, cleanup: ExitStack) -> Any:
    """A client of the scheduler at this address, or of a new cluster on loopback if "local"."""
    try:
        from distributed import Client, LocalCluster
        from distributed.comm.addressing import get_address_host_port
    except ImportError:
        raise InputError("--scheduler needs Dask: pip install 'dask[complete]'.") from None
    address: Any = scheduler
    if scheduler == "local":
        cluster = LocalCluster(
            n_workers=thread_count(),
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
        )
        address = cleanup.enter_context(cluster)
    try:
        if scheduler != "local":  # A client that fails to connect is slow and noisy to close.
            socket.create_connection(get_address_host_port(scheduler), _CONNECT_SECONDS).close()
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {scheduler}. Give its address as tcp://HOST:PORT, "
            "start one with `dask scheduler`, or pass --scheduler local."
        ) from error
    cleanup.callback(client.close)
    try:
        client.wait_for_workers(1, timeout=_WORKER_SECONDS)
    except TimeoutError as error:
        raise InputError(
            f"The scheduler at {scheduler} has no workers. Start one with `dask worker`."
        ) from error
    return client


def _locate(file: TableFile, piece_bytes: int) -> list[list[Piece]]:
    return [file.remote_pieces(piece_bytes)]


def _count(part: Part) -> list[int]:
    return [part.count_rows()]


class _Sealed:
    """Hides a value from Dask, which would search it for tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _unsealed(sealed: _Sealed, function: Callable[..., Result], *args: Any) -> Result:
    return function(*sealed.value, *args)


def _listed(part: Part, first_row: int, function: Callable[..., Any], args: Any) -> list[Any]:
    return [part.reduce(first_row, function, args)]


class ClusterRows(StreamedRows):
    """Rows that workers read. It connects on the first pass, and closes when dropped."""

    def __init__(self, source: TableSource, scheduler: str, verbose: bool) -> None:
        if not all(file.stream.content is None for file in source.files):
            raise InputError("Workers cannot read a pipe. Name files, or leave out --scheduler.")
        super().__init__(source, verbose)
        self.scheduler = scheduler

    @cached_property
    def _client(self) -> Any:
        cleanup = ExitStack()
        weakref.finalize(self, cleanup.close)
        return connect(self.scheduler, cleanup)

    def _on_workers(self, function: Callable[..., Result], inputs: list[Any], *args: Any) -> Result:
        client = self._client  # Says so if Dask is not installed.
        from marginfit.core.dask_design import reduce_tasks

        sealed = [[_Sealed(each)] for each in inputs]
        return reduce_tasks(_unsealed, sealed, function, *args, client=client)

    @cached_property
    def _tasks(self) -> list[tuple[Part, int]]:
        """Each part, with its first row."""
        source = self.source
        files = [(file,) for file in source.files]
        located = self._on_workers(_locate, files, _TASK_BATCHES * source.batch_bytes)
        parts = list(source.parts(located))
        lengths: list[Any] = [part.piece.n_rows for part in parts]
        if None in lengths:
            lengths = self._on_workers(_count, [(part,) for part in parts])
        *starts, source.n_rows = accumulate(lengths, initial=0)
        return list(zip(parts, starts, strict=True))

    def count(self) -> int:
        if self.n_rows is None:
            _ = self._tasks
        return super().count()

    def estimate_count(self) -> int:
        return self.count()

    def reduce(self, function: Callable[..., Result], *args: Any, only: Names = None) -> Result:
        tasks = [(part.only(only), start) for part, start in self._tasks]
        with self._one_pass() as advance:
            outcome: Any = self._on_workers(Part.reduce, tasks, function, args) or (None, [])
            result, self.source.skipped = outcome
            advance(self.count())
        return result

    def map(
        self, function: Callable[..., Result], *args: Any, only: Names = None
    ) -> Iterator[Result]:
        tasks = [(part.only(only), start) for part, start in self._tasks]
        starts = [*(start for _, start in tasks), self.count()]
        # Only so many results are held at a time.
        length = _TASKS_AHEAD * max(1, sum(self._client.nthreads().values()))
        skipped: list[Skipped] = []
        with self._one_pass() as advance:
            for first in range(0, len(tasks), length):
                some = tasks[first : first + length]
                for result, lines in self._on_workers(_listed, some, function, args):
                    skipped += lines
                    if result is not None:
                        yield result
                advance(starts[first + len(some)] - starts[first])
            self.source.skipped = skipped
