"""What `--report` adds to a command."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from marginfit.cli.options import keywords
from marginfit.cli.printing import tell

if TYPE_CHECKING:
    from marginfit.workflow.rows import Rows


def open_once(data: Sequence[str], options: Mapping[str, Any]) -> "Rows":
    """The rows for both the work and its plots, since standard input cannot be read twice."""
    from marginfit.workflow.options import make_options
    from marginfit.workflow.sources import training_rows

    given = keywords(options)
    read = given.pop("read")
    return training_rows(data, make_options(given), read)[0]


def command_line(context: typer.Context) -> str:
    """The command that was run, quoted for a shell."""
    words = ["marginfit", str(context.info_name), *context.params["data"]]
    for option in sorted(context.command.params, key=lambda each: each.name == "report"):
        value, flag = context.params.get(str(option.name)), option.opts[0]
        if option.name == "data" or value is None or value == option.default:
            continue
        for each in value if isinstance(value, list | tuple) else [value]:
            if each is True:
                words.append(flag)
            else:
                words += [f"{flag}={each}"] if str(each).startswith("-") else [flag, str(each)]
    return shlex.join(words)


def write_page(
    context: typer.Context, result: Any, rows: Any, path: Path, inputs: Sequence[str | Path]
) -> None:
    """Write the report of a command's result."""
    from marginfit.report.page import write_report

    write_report(result, path, rows, command=command_line(context), inputs=inputs)
    tell(f"Wrote the report to {path}.")
