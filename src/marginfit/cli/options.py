"""The options that several commands share, declared once.

A command gains a group of options by `@with_options(group)`, and receives their values in its
keyword arguments.
"""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, TypeVar

import typer

from marginfit.cli.printing import shows_progress
from marginfit.core.errors import InputError

if TYPE_CHECKING:
    from marginfit.io.options import ReadOptions

Command = TypeVar("Command", bound=Callable[..., None])
# By name: the type, the placeholder of the value, and the help.
Group: TypeAlias = Mapping[str, tuple[Any, str | None, str]]

Data = Annotated[
    list[str],
    typer.Argument(
        metavar="FILE...",
        help="CSV, TSV, Parquet, xlsx or LIBSVM text; several files, a folder or a glob; "
        "- for standard input; or sample:diabetes.",
    ),
]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL.mfit", help="A model saved by --out.")]
Report = Annotated[
    Path | None,
    typer.Option("--report", metavar="F.html", help="Write a page with findings and plots."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]

TARGET: Group = {
    "target": (str, "NAME", "The column to predict."),
    "drop": (list[str], "COLS", "Columns to leave out, with commas between."),
    "categorical": (list[str], "COLS", "Columns of numbers to treat as categories."),
}
MODELLING: Group = {
    "task": (str, "TASK", "regression or classification, for a target of a few whole numbers."),
    "features": (list[str], "COLS", "The only columns to use."),
    "keep": (list[str], "COLS", "Columns to use although they look like identifiers."),
    "reference": (list[str], "COL=LEVEL", "A category's reference level. [default: commonest]"),
    "max_levels": (int, "N", "Pool the rarest levels beyond this many. [default: 200]"),
    "log": (list[str], "COLS", "Columns to replace by their logarithm; the target too."),
    "interact": (list[str], "A:B", "Add the product of two columns."),
    "missing": (str, "HOW", "drop, impute or error. [default: drop in fit's ols, else impute]"),
    "weights": (str, "COL", "The column of row weights."),
    "class_weight": (str, "SPEC", "balanced, or weights such as yes=3,no=1."),
    "group": (str, "COL", "Keep rows with the same value in the same fold."),
    "time": (str, "COL", "Score each fold by training only on earlier rows."),
    "degree": (str, "N|auto", "Fit a polynomial in the numeric columns."),
    "batch_size": (int, "N", "Rows in a step of sgd; 0 takes them all. [default: 1]"),
    "landmarks": (int, "N", "Approximate the kernel of svm by this many rows."),
    "tune_rows": (int, "N", "Tune svm on at most this many rows. [default: 3000]"),
    "seed": (int, "N", "Seeds the folds and sgd. [default: 0]"),
}
INFERENCE: Group = {
    "cov": (str, "KIND", "Standard errors of ols: classical, HC0, HC1, HC2 or HC3."),
    "cluster_by": (str, "COL", "Cluster the standard errors of ols by this column."),
    "weight_kind": (str, "KIND", "precision, or frequency if weights count repeated rows."),
}
READING: Group = {
    "na": (list[str], "VALUE", "A value that means missing, such as --na=-200. May be repeated."),
    "sheet": (str, "NAME", "A workbook's sheet, by name or position."),
    "header": (int, "LINE", "The line of the column names; 0 if there is none."),
    "delimiter": (str, "CHAR", "One character, or tab, or space."),
    "decimal": (str, "MARK", "The decimal mark: . or ,"),
    "date_order": (str, "ORDER", "dmy or mdy, for dates such as 01/02/2024."),
    "encoding": (str, "NAME", "The encoding, if not UTF-8, UTF-16 or Windows-1252."),
    "memory": (str, "SIZE", "Read in batches if the files need more than this, such as 1GB."),
    "scheduler": (str, "ADDRESS", "Work on a Dask cluster; local starts one."),
    "skip_bad_lines": (bool, None, "Leave out, and count, lines with the wrong number of cells."),
}


def _parameter(name: str, kind: Any, placeholder: str | None, text: str) -> inspect.Parameter:
    option = typer.Option(f"--{name.replace('_', '-')}", metavar=placeholder, help=text)
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=False if kind is bool else None,
        annotation=Annotated[kind if kind is bool else kind | None, option],
    )


def with_options(*groups: Group) -> Callable[[Command], Command]:
    """Show Typer the groups' options in place of the command's `**options`."""

    def decorate(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        added = [_parameter(name, *spec) for group in groups for name, spec in group.items()]
        command.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        return command

    return decorate


def keywords(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were given, as the workflow takes them: those of reading under `read`."""
    given = {name: value for name, value in options.items() if value not in (None, [])}
    if "reference" in given:
        if not all("=" in item for item in given["reference"]):
            raise InputError("--reference takes a column and its level, as in cut=Fair.")
        given["reference"] = dict(item.split("=", 1) for item in given["reference"])
    read = _read_options({name: given.pop(name) for name in READING if name in given})
    return {**given, "read": read}


def _read_options(given: dict[str, Any]) -> "ReadOptions":
    from marginfit.io.options import ReadOptions

    return ReadOptions(**{**given, "na": tuple(given.get("na", ()))}, progress=shows_progress())
