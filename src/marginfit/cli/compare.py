"""`marginfit compare`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from marginfit.cli.options import (
    MODELLING,
    READING,
    TARGET,
    AsJson,
    Data,
    Report,
    keywords,
    with_options,
)
from marginfit.cli.printing import check_outputs, show, tell
from marginfit.cli.reporting import write_page

_METRIC_HELP = "What decides: rmse, mae or r2; accuracy, balanced-accuracy or auc. [default: first]"


@with_options(TARGET, MODELLING, READING)
def compare(
    context: typer.Context,
    data: Data,
    metric: Annotated[str | None, typer.Option(metavar="NAME", help=_METRIC_HELP)] = None,
    models: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMES", help="The models to try. [default: all that suit]"),
    ] = None,
    folds: Annotated[int, typer.Option(metavar="N", help="The number of held-out folds.")] = 5,
    out: Annotated[
        Path | None, typer.Option(metavar="M.mfit", help="Save the recommended model.")
    ] = None,
    report: Report = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Score every suitable model on held-out rows, and recommend one."""
    from marginfit.workflow import comparison
    from marginfit.workflow.model_file import save

    inputs = check_outputs([out, report], data)
    result = comparison.compare(
        data,
        metric=metric,
        models=models,
        folds=folds,
        refit=out is not None,
        verbose=True,
        **keywords(options),
    )
    if out is not None:
        save(result.model, out, inputs)
    show(result, as_json)
    if out is not None:
        tell(f"Saved {result.recommended}, fitted on all rows, to {out}.")
    if report is not None:
        write_page(context, result, None, report, inputs)
