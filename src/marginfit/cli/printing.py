"""Results go to standard output, and everything else to standard error."""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from marginfit.core.errors import InputError


def tell(message: str) -> None:
    """One line on standard error, with nothing in it that a terminal would obey."""
    from marginfit.stats.render import inert

    print(inert(message), file=sys.stderr)


def show(result: Any, as_json: bool) -> None:
    """Print a result's report, or its `to_dict()` as one JSON object."""
    print(
        json.dumps(result.to_dict(), indent=2, allow_nan=False) if as_json else result, flush=True
    )


def shows_progress() -> bool:
    """Whether someone is watching."""
    return sys.stderr.isatty()


def check_outputs(
    outputs: Sequence[Path | None], data: Sequence[str], *others: Path
) -> list[str | Path]:
    """Refuse, before any long work, to write where that must fail or harm. Returns the inputs."""
    from marginfit.io.write import check_output

    # The shell may have opened a file as standard input.
    piped = "/dev/stdin" if Path("/dev/stdin").exists() else "-"
    inputs: list[str | Path] = [*(piped if name == "-" else name for name in data), *others]
    named = [output for output in outputs if output is not None]
    for output in named:
        check_output(output, inputs)
    if len({os.path.realpath(os.path.expanduser(output)) for output in named}) < len(named):
        raise InputError(f"Two outputs would both be written to {named[-1]}. Name another file.")
    return inputs
