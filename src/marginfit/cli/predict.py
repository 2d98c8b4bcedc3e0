"""`marginfit predict`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from marginfit.cli.options import READING, Data, ModelFile, keywords, with_options
from marginfit.cli.printing import check_outputs, tell


@with_options(READING)
def predict(
    model: ModelFile,
    data: Data,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="CSV, TSV or Parquet. [default: CSV on standard output]"),
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COLS", help="Columns to copy to the output.")
    ] = None,
    interval: Annotated[
        bool, typer.Option("--interval", help="Add the prediction interval of least squares.")
    ] = False,
    level: Annotated[
        float | None, typer.Option(metavar="P", help="The level of the interval. [default: 0.95]")
    ] = None,
    proba: Annotated[
        bool, typer.Option("--proba", help="Add the calibrated probability of each class.")
    ] = False,
    threshold: Annotated[
        float | None,
        typer.Option(metavar="P", help="Predict the second of two classes from this probability."),
    ] = None,
    **options: Any,
) -> None:
    """Write a prediction for every row of a file, in order."""
    from marginfit.io.write import write_table
    from marginfit.workflow.table_model import load_table_model
    from marginfit.workflow.wording import count

    inputs = check_outputs([out], data, model)
    predictions = load_table_model(model).predictions(
        data,
        interval=0.95 if interval and level is None else level,
        proba=proba,
        threshold=threshold,
        keep=keep or (),
        **keywords(options),
    )
    write_table(predictions, out, inputs)
    for note in predictions.notes:
        tell(note)
    if out is not None:
        tell(f"Wrote {count(predictions.n_rows, 'row')} to {out}.")
