"""`marginfit fit`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from marginfit.cli.options import (
    INFERENCE,
    MODELLING,
    READING,
    TARGET,
    AsJson,
    Data,
    Report,
    keywords,
    with_options,
)
from marginfit.cli.printing import check_outputs, show, shows_progress, tell
from marginfit.cli.reporting import open_once, write_page

_MODEL_HELP = (
    "ols, ridge, lasso, elastic-net, linear-svm, sgd, svm or baseline. "
    "[default: ols for amounts, svm for classes]"
)


@with_options(TARGET, MODELLING, INFERENCE, READING)
def fit(
    context: typer.Context,
    data: Data,
    model: Annotated[str | None, typer.Option("--model", metavar="NAME", help=_MODEL_HELP)] = None,
    out: Annotated[Path | None, typer.Option(metavar="M.mfit", help="Save the model.")] = None,
    report: Report = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Fit a model of one column, and print its summary."""
    from marginfit.workflow.fitting import fit_table
    from marginfit.workflow.model_file import save

    inputs = check_outputs([out, report], data)
    rows = data if report is None else open_once(data, options)
    fitted = fit_table(rows, model=model, verbose=shows_progress(), **keywords(options))
    if out is not None:
        save(fitted, out, inputs)
    show(fitted, as_json)
    if out is not None:
        tell(f"Saved the model to {out}.")
    if report is not None:
        write_page(context, fitted, rows, report, inputs)
