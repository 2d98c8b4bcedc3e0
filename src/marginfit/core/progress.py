"""The progress bar behind `verbose=True`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol


class Advance(Protocol):
    """Reports finished steps and the current gap; safe to call from any thread."""

    def __call__(self, steps: float = 1, gap: float | None = None) -> None: ...


def silent(steps: float = 1, gap: float | None = None) -> None:
    """Report nothing."""


@contextmanager
def progress(verbose: bool | int, label: str, total: float | None = None) -> Iterator[Advance]:
    """Show a bar on standard error, with the time left if `total` steps are known."""
    if not verbose:
        yield silent
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
    from rich.progress import TimeRemainingColumn as TimeLeftColumn

    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[gap]}"),
        TimeElapsedColumn() if total is None else TimeLeftColumn(elapsed_when_finished=True),
        console=Console(stderr=True),
    ) as bar:
        task = bar.add_task(label, total=total, gap="")

        def advance(steps: float = 1, gap: float | None = None) -> None:
            bar.advance(task, steps)
            if gap is not None:
                bar.update(task, gap=f"gap {gap:.1e}")

        yield advance
