"""Refusing, before it starts, a job that cannot fit in memory."""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath

import psutil

from marginfit.core.errors import TooLargeError

_ALWAYS_FITS = 2**26
_OWN_GROUPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")
# By controller, for version 2 and version 1: the file of the limit, and the line of the use.
_GROUP_FILES = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}


@cache
def _group_limits() -> list[tuple[Path, str]]:
    """The limit files of this process's control groups: a container's, or a batch job's."""
    found = []
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controller, group = line.split(":", 2)
        if controller in _GROUP_FILES:
            name, use = _GROUP_FILES[controller]
            own = PurePosixPath(group.lstrip("/"))
            found += [(_GROUPS / controller / each / name, use) for each in (own, *own.parents)]
    return [(file, use) for file, use in found if os.access(file, os.R_OK)]


def _rooms() -> Iterator[int]:
    system, process = psutil.virtual_memory(), psutil.Process()
    yield system.available
    if hasattr(psutil, "RLIMIT_AS"):
        cap, _ = process.rlimit(psutil.RLIMIT_AS)
        if cap != psutil.RLIM_INFINITY:
            yield cap - process.memory_info().vms
    for file, use in _group_limits():
        if (limit := file.read_text().strip()).isdigit() and int(limit) < system.total:
            # The whole group's use counts, but not its cache of files, which gives way.
            stat = file.with_name("memory.stat")
            uses = dict(map(str.split, stat.read_text().splitlines())) if stat.exists() else {}
            yield int(limit) - int(uses.get(use, process.memory_info().rss))


def available_memory() -> int:
    """Bytes that this process can still take, within a control group's or `ulimit -v`'s cap."""
    return max(0, min(_rooms()))


def format_bytes(size: float) -> str:
    """A size in MB or GB."""
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


def require_memory(size: float, job: str, remedy: str) -> None:
    """Raise `TooLargeError` unless `size` bytes are free for `job`."""
    if size > _ALWAYS_FITS and size > (free := available_memory()):
        raise TooLargeError(
            f"{job} needs {format_bytes(size)} of memory, and {format_bytes(free)} is free. "
            f"{remedy}"
        )
