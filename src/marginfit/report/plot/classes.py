"""Plots of how well a classifier tells classes apart."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.metrics import auc, roc_curve

from marginfit.core.errors import InputError
from marginfit.report.plot.style import (
    COLOURS,
    FAINT,
    axes_for,
    heat_map,
    label,
    legend,
    name_ticks,
    short,
)
from marginfit.report.plot.subject import subject_of

_MOST_WRITTEN_CLASSES = 10
_MOST_NAMED_CLASSES = 30
_MOST_CURVES = 30
_NAMED_CURVES = 5
_MOST_CORNERS = 600


def confusion(
    model: Any, X: Any = None, y: Any = None, sample_weight: Any = None, *, ax: Axes | None = None
) -> Axes:
    """How often each class is predicted as each. Colour is the share of the actual class."""
    subject = subject_of(model, X, y, sample_weight).require(classes=True)
    size = len(subject.classes)
    pairs = subject.y * size + subject.winners(subject.X)
    counts = np.bincount(pairs, subject.weight, size**2).reshape(size, size)
    totals = counts.sum(axis=1, keepdims=True)
    shares = counts / np.where(totals > 0, totals, 1)
    texts = None
    if size <= _MOST_WRITTEN_CLASSES:
        # Counts would mislead if they were weights, or those of a sample.
        has_counts = size <= 4 and subject.weight is None and len(subject.y) == subject.n_rows
        texts = np.char.mod("%.0f%%" if size <= 7 else "%.0f", 100 * shares).astype(object)
        if has_counts:
            texts += np.array([[f"\n{count:,}" for count in row] for row in counts], dtype=object)
        else:
            texts[counts == 0] = ""
    ax = axes_for(ax, 4.6)
    image = heat_map(ax, 100 * shares, "Blues", (0, 100), texts)
    if size <= _MOST_NAMED_CLASSES:
        longest = min(14, max(map(len, subject.classes)))
        font = "small" if size <= 16 else "x-small"
        turn = 90 if size * longest > 30 and longest > 1 else 0
        name_ticks(ax.xaxis, subject.classes, 14, rotation=turn, fontsize=font)
        name_ticks(ax.yaxis, subject.classes, 14, fontsize=font)
    if texts is None:
        ax.figure.colorbar(image, ax=ax, format="%.0f%%", fraction=0.05, pad=0.03)
    return label(ax, f"predicted {short(subject.target)}", "actual")


def roc(
    model: Any, X: Any = None, y: Any = None, sample_weight: Any = None, *, ax: Axes | None = None
) -> Axes:
    """The ROC curve and its area. Of several classes against the rest, the worst are named."""
    subject = subject_of(model, X, y, sample_weight).require(classes=True)
    present = np.flatnonzero(np.bincount(subject.y, subject.weight))
    if len(present) < 2:
        raise InputError("An ROC curve needs rows of two classes or more.")
    # Where there are many classes, the commonest stand for them.
    present = present[np.argsort(-np.bincount(subject.y)[present], kind="stable")[:_MOST_CURVES]]
    curves = []
    for code in [1] if len(subject.classes) == 2 else present:
        scores = subject.fitted[:, code]
        false, true, _ = roc_curve(subject.y == code, scores, sample_weight=subject.weight)
        kept = np.linspace(0, len(true) - 1, min(len(true), _MOST_CORNERS)).round().astype(np.intp)
        curves.append((auc(false, true), subject.classes[code], false[kept], true[kept]))
    ax, entries = axes_for(ax, 4.6), []
    ax.plot([0, 1], [0, 1], color=FAINT, linestyle="--", linewidth=1)
    for rank, (area, name, false, true) in enumerate(sorted(curves, key=lambda curve: curve[0])):
        if rank < _NAMED_CURVES:
            (line,) = ax.plot(false, true, color=COLOURS[rank], zorder=3)
            entries.append((line, f"{short(name, 16)}: AUC {area:.3f}"))
        else:
            ax.plot(false, true, color=FAINT, linewidth=0.7)
    ax.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
    legend(ax, entries, loc="lower right")
    return label(ax, "false positive rate", "true positive rate")
