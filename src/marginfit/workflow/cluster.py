"""Passes over files on a Dask cluster, whose workers read the files themselves."""

import logging
import socket
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from itertools import accumulate
from typing import Any, TypeVar

from marginfit.core.errors import InputError
from marginfit.core.progress import Advance
from marginfit.core.threads import thread_count
from marginfit.io.parts import Part
from marginfit.io.pieces import Piece, TableFile
from marginfit.io.source import TableSource

Result = TypeVar("Result")

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 60
# A task must outweigh the scheduler's cost for it.
_TASK_BATCHES = 2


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


class ClusterReader:
    """`TableSource.reduce` on a cluster. It connects on the first pass, and closes when dropped."""

    def __init__(self, source: TableSource, scheduler: str) -> None:
        if not all(file.stream.content is None for file in source.files):
            raise InputError("Workers cannot read a pipe. Name files, or leave out --scheduler.")
        self.source, self.scheduler = source, scheduler
        self._client: Any = None
        self._tasks: list[tuple[Part, int]] = []

    def _map(self, function: Callable[..., Result], inputs: list[Any], *args: Any) -> Result:
        from marginfit.core.dask_design import reduce_tasks

        sealed = [[_Sealed(each)] for each in inputs]
        return reduce_tasks(_unsealed, sealed, function, *args, client=self._client)

    def _start(self) -> None:
        cleanup = ExitStack()
        weakref.finalize(self, cleanup.close)
        self._client = connect(self.scheduler, cleanup)
        source = self.source
        files = [(file,) for file in source.files]
        located = self._map(_locate, files, _TASK_BATCHES * source.batch_bytes)
        parts = list(source.parts(located))
        lengths: list[Any] = [part.piece.n_rows for part in parts]
        if None in lengths:
            lengths = self._map(_count, [(part,) for part in parts])
        *starts, source.n_rows = accumulate(lengths, initial=0)
        self._tasks = list(zip(parts, starts, strict=True))

    def reduce(
        self, function: Callable[..., Result], args: tuple[Any, ...], advance: Advance
    ) -> Result:
        if self._client is None:
            self._start()
        result, self.source.skipped = self._map(Part.reduce, self._tasks, function, args) or (
            None,
            [],
        )
        advance(self.source.n_rows or 0)
        return result
