"""What all plots share: colours, axes, users' text, and clouds of points."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from marginfit.core.types import Array
from marginfit.stats.render import inert

# Okabe and Ito's colours, which stay distinct under every common kind of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, RED = COLOURS[:2]
INK, GREY, FAINT = "#222222", "#777777", "#C4C9CE"
MARKERS = "o^sDvP<>X*h"
# Matplotlib would otherwise read dollar signs as mathematics, or hand a name to TeX.
VERBATIM: dict[str, Any] = {"parse_math": False, "usetex": False}

MOST_POINTS = 3000
_BINS = (96, 72)
# A bin with a single row must still show.
_DENSITY = ListedColormap(colormaps["Blues"](np.linspace(0.4, 1, 64)))


def colour(index: int) -> str:
    """The colour of a series."""
    return COLOURS[index % len(COLOURS)]


def short(name: object, most: int = 24) -> str:
    """A user's text, printable and cut in the middle: names often differ only at their ends."""
    text = inert(str(name))
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


def axes_for(ax: Axes | None, height: float = 4.0) -> Axes:
    """The given axes, or those of a new figure, without the frame's top and right."""
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=(5.6, height), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def label(ax: Axes, x: str = "", y: str = "") -> Axes:
    """Name the axes."""
    ax.set_xlabel(x, **VERBATIM)
    ax.set_ylabel(y, **VERBATIM)
    return ax


def name_ticks(axis: Axis, names: Sequence[object], most: int = 24, **style: Any) -> None:
    """Put names at the positions 0, 1, ..."""
    axis.set_ticks(range(len(names)), [short(name, most) for name in names], **VERBATIM, **style)
    axis.set_tick_params(length=0)


def name_rows(ax: Axes, names: Sequence[object]) -> None:
    """Put names down the left side, with the first at the top."""
    name_ticks(ax.yaxis, names, fontsize="small")
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.spines["left"].set_visible(False)
    ax.locator_params(axis="x", nbins=4, min_n_ticks=3)


def log_scale(ax: Axes, side: str = "x") -> None:
    """A logarithmic axis with few, plain numbers."""
    ax.set(**{f"{side}scale": "log"})
    axis = ax.xaxis if side == "x" else ax.yaxis
    low, high = axis.get_data_interval()
    if high < 10 * low:
        axis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 5, 7)))
    else:
        axis.set_major_locator(LogLocator(subs=(1, 3) if high < 300 * low else (1,), numticks=6))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def legend(ax: Axes, entries: Sequence[tuple[Artist, str]], **place: Any) -> None:
    """A legend in which names stay as they are, even those that start with an underscore."""
    handles = [handle for handle, _ in entries]
    style = {"fontsize": "small", "edgecolor": "none", "handlelength": 1.5, **place}
    texts = ax.legend(handles, [" "] * len(entries), **style).get_texts()
    for text, (_, name) in zip(texts, entries, strict=True):
        text.set(text=name, **VERBATIM)


def legend_above(ax: Axes, entries: Sequence[tuple[Artist, str]], columns: int = 2) -> None:
    """A legend that hides no data."""
    legend(
        ax,
        entries,
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=columns,
        columnspacing=1.2,
        borderaxespad=0.2,
        borderpad=0,
    )


def cloud(ax: Axes, x: Array, y: Array) -> None:
    """A dot for each row or, for many rows, bins that darken with their count."""
    known = np.isfinite(x) & np.isfinite(y)
    x, y = x[known], y[known]
    for axis in (ax.xaxis, ax.yaxis):
        if isinstance(locator := axis.get_major_locator(), MaxNLocator):
            locator.set_params(nbins=5)
    if len(x) <= MOST_POINTS:
        size, alpha = (16, 0.75) if len(x) < 500 else (7, 0.45)
        ax.scatter(x, y, size, BLUE, alpha=alpha, linewidths=0, rasterized=len(x) >= 200)
        return
    # Unlike a general histogram, equal bins need no search.
    places, extent = [], []
    for values, n_bins in zip((x, y), _BINS, strict=True):
        low, high = values.min(), values.max()
        pad = 0.03 * (high - low) or 0.03 * max(abs(low), 1.0)
        extent += [low - pad, high + pad]
        place = (values - extent[-2]) / (extent[-1] - extent[-2]) * n_bins
        places.append(place.astype(np.intp).clip(0, n_bins - 1))
    counts = np.bincount(places[1] * _BINS[0] + places[0], minlength=_BINS[0] * _BINS[1])
    ax.imshow(
        np.ma.masked_equal(counts.reshape(_BINS[::-1]), 0),
        _DENSITY,
        LogNorm(1, max(2, counts.max())),
        aspect="auto",
        interpolation="none",
        origin="lower",
        extent=(extent[0], extent[1], extent[2], extent[3]),
    )


def trend(ax: Axes, x: Array, y: Array) -> None:
    """The means of y in slices of x that hold equal numbers of rows."""
    known = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    if (n_slices := min(30, int(np.sqrt(len(known)) / 2))) < 2:
        return
    # Cutting by value keeps tied rows together.
    cuts = np.quantile(x[known[:: len(known) // 50_000 + 1]], np.arange(1, n_slices) / n_slices)
    slices = np.searchsorted(cuts, x[known])
    sizes = np.bincount(slices)
    means = (np.bincount(slices, side[known])[sizes > 0] / sizes[sizes > 0] for side in (x, y))
    ax.plot(*means, color=RED, linewidth=1.6)


def heat_map(
    ax: Axes, values: Array, colours: str, limits: tuple[float, float], texts: Array | None
) -> Any:
    """A cell for each value, with its text in black or white, whichever shows."""
    image = ax.imshow(
        values,
        colormaps[colours].with_extremes(bad=FAINT),
        vmin=limits[0],
        vmax=limits[1],
        aspect="auto",
        interpolation="none",
    )
    ax.spines[:].set_visible(False)
    if texts is not None:
        lightness = image.to_rgba(values)[..., :3] @ np.array([0.3, 0.59, 0.11])
        size = "small" if max(values.shape) <= 7 else "x-small"
        for (row, column), text in np.ndenumerate(texts):
            ink = "black" if lightness[row, column] > 0.5 else "white"
            place: dict[str, Any] = {"ha": "center", "va": "center", "in_layout": False}
            ax.text(column, row, text, color=ink, fontsize=size, **place)
    return image
