"""Threads working through items that arrive one after another, such as the pieces of a file."""

import threading
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from marginfit.core.design import merge
from marginfit.core.threads import checkpoint, map_tasks, thread_count

Item = TypeVar("Item")
Result = TypeVar("Result")

_POLL_SECONDS = 0.05


def reduce_in_order(
    function: Callable[[Item], Result], items: Iterable[Item], most_threads: int | None = None
) -> Result:
    """Merge `function(item)` from left to right, whichever thread computed each.

    A thread takes the next item when it is free, so only one item for each is held at a time.
    """
    threads = min(thread_count(), most_threads or thread_count())
    numbered = enumerate(items)
    taking, merging = threading.Lock(), threading.Condition()
    waiting: dict[int, Result] = {}
    total: Any = None
    n_merged = 0

    def work(_: int) -> None:
        nonlocal total, n_merged
        while True:
            checkpoint()
            with taking:
                taken = next(numbered, None)
            if taken is None:
                return
            index, result = taken[0], function(taken[1])
            del taken
            with merging:
                waiting[index] = result
                while n_merged in waiting:
                    total = merge(total, waiting.pop(n_merged))
                    n_merged += 1
                merging.notify_all()
                # Results must not pile up behind one slow item.
                while len(waiting) > 4 * threads:
                    merging.wait(_POLL_SECONDS)
                    checkpoint()

    map_tasks(work, range(threads))
    return total


class RunningTotal:
    """A total that one task publishes and the next one waits for, such as a first row's index."""

    def __init__(self, value: int | None = None) -> None:
        self._value, self._known = 0, threading.Event()
        if value is not None:
            self.publish(value)

    def publish(self, value: int) -> None:
        self._value = value
        self._known.set()

    def wait(self) -> int:
        while not self._known.wait(_POLL_SECONDS):
            checkpoint()
        return self._value
