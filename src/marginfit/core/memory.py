"""Refusing, before it starts, a job that cannot fit in memory."""

from pathlib import Path

import psutil

from marginfit.core.errors import TooLargeError

_ALWAYS_FITS = 2**26
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def available_memory() -> int:
    """Bytes that this process can still take, within a container's or `ulimit -v`'s cap."""
    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().available]
    if hasattr(psutil, "RLIMIT_AS"):
        cap, _ = process.rlimit(psutil.RLIMIT_AS)
        if cap != psutil.RLIM_INFINITY:
            room.append(cap - used.vms)
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        room.append(int(limit) - used.rss)
    return max(0, int(min(room)))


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
