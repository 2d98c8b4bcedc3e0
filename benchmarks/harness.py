"""Timing of one piece of work by marginfit and by its peers, in one run on the same arrays."""

import math
import re
import time
import tracemalloc
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, TextIO

SHORT_SECONDS = 0.01
LONG_SECONDS = 3.0
# BLAS and OpenMP threads spin for a while after a call, and would slow the next contender.
SETTLE_SECONDS = 0.15


@dataclass
class Case:
    """One piece of work, done by us and by each peer."""

    ours: Callable[[], Any]
    peers: Mapping[str, Callable[[], Any]]
    # The checker: it gives a result's objective, gap or error, whoever computed the result.
    error: Callable[[Any], float] | None = None
    # Where given, our peak extra memory is reported as a share of it.
    input_bytes: int | None = None
    # What holds for all contenders while they are timed, such as a limit on threads.
    setting: Callable[[], AbstractContextManager[Any]] = nullcontext


def time_once(work: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    start = time.perf_counter()
    for _ in range(repeats):
        result = work()
    return (time.perf_counter() - start) / repeats, result


def best_times(works: Sequence[Callable[[], Any]]) -> list[tuple[float, Any]]:
    """Each contender's best of four, and its result. Short work is repeated; a long run is not.

    They take turns, because a shared machine's speed drifts from second to second.
    """
    best: list[tuple[float, Any]] = [(math.inf, None)] * len(works)
    for _ in range(4):
        for index, work in enumerate(works):
            if LONG_SECONDS < best[index][0] < math.inf:
                continue
            time.sleep(SETTLE_SECONDS)
            seconds, result = time_once(work)
            if seconds < 5 * SHORT_SECONDS:  # The first run after a pause is a slow one.
                seconds, _ = time_once(work, max(1, int(5 * SHORT_SECONDS / seconds)))
            best[index] = min(best[index][0], seconds), result
    return best


def peak_bytes(work: Callable[[], Any]) -> int:
    """The most memory that NumPy, Numba and Python held at once for the work."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def describe(case: Case, seconds: float, result: Any) -> str:
    text = f"{seconds:.3g} s" if seconds >= 0.1 else f"{seconds * 1e3:.3g} ms"
    return text if case.error is None else f"{text} ({case.error(result):.7g})"


def quietly(work: Callable[[], Any]) -> Callable[[], Any]:
    def run() -> Any:
        with warnings.catch_warnings(action="ignore"):
            return work()

    return run


def run_case(case: Case, peer_pattern: str) -> str:
    peers = {name: work for name, work in case.peers.items() if re.search(peer_pattern, name)}
    case.ours()
    with case.setting():
        (ours, result), *others = best_times([case.ours, *map(quietly, peers.values())])
    our_text = describe(case, ours, result)
    if case.input_bytes:
        our_text += f", memory {peak_bytes(case.ours) / case.input_bytes:.1%} of the input"
    times = [seconds for seconds, _ in others]
    texts = [f"{name} {describe(case, *run)}" for name, run in zip(peers, others, strict=True)]
    ratio = f"{min(times) / ours:.1f}×" if times else ""
    return f"{ratio} | {our_text} | {'; '.join(texts)}"


def run_suite(
    title: str,
    cases: Mapping[str, Callable[[], Case]],
    pattern: str,
    peer_pattern: str,
    only_list: bool,
    out: TextIO,
) -> None:
    print(f"\n| {title} | Ratio | marginfit | Peers |\n|---|---|---|---|", file=out)
    for name, build in cases.items():
        if re.search(pattern, name):
            try:
                cells = "" if only_list else run_case(build(), peer_pattern)
            except (FileNotFoundError, ModuleNotFoundError) as missing:
                cells = f"| skipped: {missing} |"
            print(f"| {name} | {cells} |", file=out, flush=True)
