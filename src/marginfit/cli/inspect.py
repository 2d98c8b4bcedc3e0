"""`marginfit inspect`."""

from typing import Any

import typer

from marginfit.cli.options import READING, TARGET, AsJson, Data, Report, keywords, with_options
from marginfit.cli.printing import check_outputs, show
from marginfit.cli.reporting import open_once, write_page


@with_options(TARGET, READING)
def inspect(
    context: typer.Context,
    data: Data,
    report: Report = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Show the columns, their correlations, and which are collinear."""
    from marginfit.workflow.inspection import inspect_table

    inputs = check_outputs([report], data)
    rows = data if report is None else open_once(data, options)
    result = inspect_table(rows, **keywords(options))
    show(result, as_json)
    if report is not None:
        write_page(context, result, rows, report, inputs)
