"""`marginfit inspect`."""

from typing import Any

from marginfit.cli.options import READING, TARGET, AsJson, Data, keywords, with_options
from marginfit.cli.printing import show


@with_options(TARGET, READING)
def inspect(data: Data, as_json: AsJson = False, **options: Any) -> None:
    """Show the columns, their correlations, and which are collinear."""
    from marginfit.workflow.inspection import inspect_table

    show(inspect_table(data, **keywords(options)), as_json)
