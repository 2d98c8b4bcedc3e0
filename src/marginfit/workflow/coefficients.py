"""The coefficients of a linear table model, by name and in the table's own units."""

from typing import Any, NamedTuple

import numpy as np

from marginfit.core.dense import dense
from marginfit.core.types import Array
from marginfit.stats.render import Part, Table, name_list, number
from marginfit.workflow.encoding import Encoding
from marginfit.workflow.target import ClassTarget

_MOST_LINES = 60
_MOST_OUTPUTS = 10


class Coefficients(NamedTuple):
    """A linear model of one output, or of one for each of three classes or more.

    Attributes
    ----------
    names : list of str
    slopes : ndarray of shape (outputs, names)
    intercepts : ndarray of shape (outputs,)
    classes : tuple of str
        With two, the single output favours the second.
    sizes : ndarray of shape (names,)
        The size of each slope as the estimator saw it, which ranks the standardised columns.
    frequency : ndarray of shape (names,), optional
        The share of cross-validation folds in which the lasso kept each column.
    """

    names: list[str]
    slopes: Array
    intercepts: Array
    classes: tuple[str, ...]
    sizes: Array
    frequency: Array | None = None

    def _by_output(self, values: list[Any]) -> Any:
        return values[0] if len(values) == 1 else dict(zip(self.classes, values, strict=True))

    def slopes_by_name(self) -> dict[str, Any]:
        rows = self.slopes.tolist()
        return self._by_output([dict(zip(self.names, row, strict=True)) for row in rows])

    def intercept_by_name(self) -> Any:
        return self._by_output(self.intercepts.tolist())

    def selection(self) -> dict[str, Any]:
        """For a lasso: the columns kept and dropped, and how often folds keep each."""
        if self.frequency is None:
            return {}
        names, kept = np.array(self.names, dtype=object), self.sizes != 0
        return {
            "kept": names[kept].tolist(),
            "dropped": names[~kept].tolist(),
            "selection_frequency": dict(zip(self.names, self.frequency.tolist(), strict=True)),
        }

    def parts(self) -> list[Part]:
        if len(self.slopes) > _MOST_OUTPUTS:
            return [f"Each of {len(self.slopes)} classes has its coefficients: --json lists them."]
        selects = self.frequency is not None
        shown = np.flatnonzero(self.slopes[0]) if selects else np.arange(len(self.names))
        sentences = []
        if len(self.classes) == 2:
            sentences.append(f"A positive score predicts {self.classes[1]!r}.")
        if selects:
            dropped = self.selection()["dropped"]
            sentences += [
                f"Kept {len(shown):,} of {len(self.names):,} columns."
                + bool(dropped) * f" Dropped {name_list(dropped, 20)}.",
                "A column kept in few folds could as well be swapped for another. There are no "
                "p-values, because selection invalidates them.",
            ]
        if len(shown) > _MOST_LINES:
            shown = shown[np.argsort(-self.sizes[shown], kind="stable")[:_MOST_LINES]]
            sentences.append(f"These are the {_MOST_LINES} largest effects: --json lists them all.")
        header = ["", *(self.classes if len(self.slopes) > 1 else ["coefficient"])]
        lines = [["intercept", *map(number, self.intercepts)]]
        lines += [[self.names[j], *map(number, self.slopes[:, j])] for j in shown]
        if self.frequency is not None:
            shares = ["kept in folds", "", *(f"{self.frequency[j]:.0%}" for j in shown)]
            for line, share in zip([header, *lines], shares, strict=True):
                line.append(share)
        return [Table(header, lines), *sentences]


def coefficients_of(encoding: Encoding, estimator: Any, summary: Any) -> Coefficients | None:
    """The coefficients of a fitted estimator; None if it has none."""
    if not hasattr(estimator, "coef_"):
        return None
    is_polynomial = hasattr(estimator, "term_names_")
    names = estimator.term_names_ if is_polynomial else encoding.names
    inner = getattr(estimator, "estimator_", None) or estimator
    slopes, intercepts = np.atleast_2d(dense(estimator.coef_)), np.atleast_1d(estimator.intercept_)
    sizes = np.abs(np.atleast_2d(dense(inner.coef_))).max(axis=0)
    if summary is not None:
        # Of columns that depend on each other, a summary leaves the later ones out.
        slopes, intercepts = summary.coef[None, 1:], summary.coef[:1]
    elif not is_polynomial:
        slopes, intercepts = encoding.in_table_units(slopes, intercepts)
    classes = encoding.target.levels if isinstance(encoding.target, ClassTarget) else ()
    frequency = getattr(inner, "selection_frequency_", None)
    return Coefficients(names, slopes, intercepts, classes, sizes, frequency)
