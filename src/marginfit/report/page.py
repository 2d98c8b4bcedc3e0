"""One self-contained HTML page for a fit, a comparison or an inspection."""

import os
import re
import threading
import warnings
from base64 import b64encode
from collections.abc import Iterable
from io import BytesIO
from typing import Any

import jinja2
from matplotlib import style
from matplotlib.figure import Figure

from marginfit import __version__
from marginfit.core.errors import InputError
from marginfit.io.options import ReadOptions
from marginfit.io.paths import PathLike
from marginfit.io.write import atomic_write, check_output
from marginfit.report.content import Content, Picture
from marginfit.report.fit_content import fit_content
from marginfit.report.table_content import comparison_content, inspection_content
from marginfit.stats.render import inert
from marginfit.workflow.comparison_result import Comparison
from marginfit.workflow.inspection_result import Inspection
from marginfit.workflow.table_model import TableModel

_MOST_LINES = 300
_INCHES = (4.0, 3.3)
_STYLE = {
    # Text stays text, so the reader's fonts cover every script.
    "svg.fonttype": "none",
    "svg.hashsalt": "marginfit",
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "font.size": 10.5,
    "axes.labelsize": 10,
    "xtick.labelsize": 9,
    "ytick.labelsize": 9,
    "axes.edgecolor": "#888888",
    "axes.formatter.limits": (-4, 6),
}
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])
# An option of the command line, which a line break must not split.
_OPTION = re.compile(r"(?<!\S)(--[a-z-]{2,20}(?:=[\w.-]{0,8}\w)?)")
# Matplotlib's settings belong to the whole process.
_DRAWING = threading.Lock()


def _image(picture: Picture) -> str:
    """The plot as the address of an SVG image."""
    figure, svg = Figure(_INCHES, layout="constrained"), BytesIO()
    picture.draw(ax=figure.add_subplot())
    figure.savefig(svg, format="svg", dpi=160, metadata=_NO_METADATA)
    return f"data:image/svg+xml;base64,{b64encode(svg.getvalue()).decode()}"


def _content(result: Any, data: Any, read: ReadOptions | None) -> Content:
    if isinstance(result, TableModel):
        return fit_content(result, data, read)
    if isinstance(result, Comparison):
        return comparison_content(result)
    if isinstance(result, Inspection):
        return inspection_content(result, data, read)
    raise InputError(
        "A report takes what fit_table, compare or inspect_table returns, not a "
        f"{type(result).__name__}. For an estimator, see marginfit.plot."
    )


def write_report(
    result: TableModel | Comparison | Inspection,
    path: PathLike,
    data: Any = None,
    *,
    read: ReadOptions | None = None,
    command: str | None = None,
    inputs: Iterable[PathLike] = (),
) -> None:
    """Write a page of findings, plots and tables, which needs no other file and no network.

    Parameters
    ----------
    result : what `fit_table`, `compare` or `inspect_table` returns
    path : str or Path
    data : data frame or the name of a file, optional
        The rows that `result` came from. Without them, the plots of rows are left out.
    read : ReadOptions, optional
        How to read a file.
    command : str, optional
        What reproduces the result, to show at the end.
    inputs : list of paths
        Files, besides `data`, that must not be overwritten.
    """
    files = data if isinstance(data, list | tuple) else [data]
    inputs = [*inputs, *(file for file in files if isinstance(file, str | os.PathLike))]
    check_output(path, inputs)
    content = _content(result, data, read)
    with _DRAWING, style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        images = [_image(picture) for picture in content.pictures]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("marginfit.report", "."),
        autoescape=True,
        finalize=lambda value: inert(value) if isinstance(value, str) else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["around_options"] = _OPTION.split
    page = templates.get_template("page.html").render(
        vars(content), images=images, command=command, version=__version__, most_lines=_MOST_LINES
    )
    with atomic_write(path, inputs) as file:
        file.write(page.encode())
