"""Which columns depend on which, exactly or nearly."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from marginfit.core import lapack
from marginfit.core.design import ArrayDesign, Design
from marginfit.core.inputs import as_lazy_rows, as_matrix, column_names_of
from marginfit.core.moments import safe_cholesky
from marginfit.core.sharpening import precise_moments
from marginfit.core.short_moments import quick_moments
from marginfit.core.threads import blas_for, interruptibly
from marginfit.core.types import Array
from marginfit.stats.estimable import Columns
from marginfit.stats.render import Heading, Part, Rendered, Table, name_list, number, plain

# The customary level at which a variance inflation factor matters.
HIGH_VIF = 10.0
_MOST_TERMS = 6
_MOST_NEAR = 10
_MOST_ROWS = 30


@dataclass(frozen=True)
class Dependence:
    """`column` = `constant` + Σ `slopes` · `on`, exactly or with R² = `r2`."""

    column: str
    on: list[str]
    slopes: list[float]
    constant: float
    r2: float
    exact: bool

    def __str__(self) -> str:
        digits = 6 if self.exact else 3
        terms = [
            f"{number(b, digits)}·{name}" for b, name in zip(self.slopes, self.on, strict=True)
        ]
        if not terms:
            return f"{self.column} is constant ({number(self.constant, 10)})"
        if len(terms) > _MOST_TERMS:
            terms[_MOST_TERMS - 1 :] = [f"{len(terms) - _MOST_TERMS + 1:,} more terms"]
        if self.constant:
            terms.append(number(self.constant, digits))
        right = terms[0] + "".join(f" - {t[1:]}" if t[0] == "-" else f" + {t}" for t in terms[1:])
        if self.exact:
            return f"{self.column} = {right}"
        return f"{self.column} ≈ {right} (R² = {self.r2:.{_r2_digits(self.r2)}f})"


def _r2_digits(r2: float) -> int:
    return int(min(15, 2 - np.log10(max(1 - r2, 1e-16))))


def _dependence(
    columns: Columns, names: Sequence[str], column: int, slopes: Array, r2: float, exact: bool
) -> Dependence:
    on = np.flatnonzero(slopes)
    if not exact:  # The terms that matter most come first.
        on = on[np.argsort(-(slopes[on] ** 2) * columns.gram[0, on, on])]
    parts = np.append(columns.mean[column], -slopes[on] * columns.mean[on])
    spread = np.sqrt(abs(columns.gram[0, column, column]) / columns.moments.weight)
    noise = max(1e-12, 4 * columns.moments.rounding) * np.abs(parts).sum() + 1e-9 * spread
    constant = float(parts.sum()) if abs(parts.sum()) > noise else 0.0
    return Dependence(
        names[column], [names[i] for i in on.tolist()], slopes[on].tolist(), constant, r2, exact
    )


def exact_dependences(columns: Columns, names: Sequence[str]) -> list[Dependence]:
    """Each column that earlier ones determine, to within rounding."""
    found = []
    for column, null in zip(columns.factor.dropped, columns.null[0].T, strict=True):
        slopes = null.copy()
        slopes[column] = 0.0
        found.append(_dependence(columns, names, column, slopes, 1.0, True))
    return found


def _leading_terms(gram: Array, column: int, candidates: Array, aim: float) -> tuple[Array, float]:
    """Slopes on a few columns, chosen greedily until only `aim` of the column is left."""
    chosen: list[int] = []
    directions = np.zeros((0, len(gram)))
    while len(chosen) < _MOST_TERMS:
        left = gram.diagonal() - (directions**2).sum(axis=0)
        if left[column] <= aim * gram[column, column]:
            break
        shared = gram[column] - directions[:, column] @ directions
        usable = candidates & (left > 1e-12 * gram.diagonal())
        gains = np.divide(shared**2, left, np.zeros(len(gram)), where=usable)
        if not gains.any():
            break
        chosen.append(best := int(gains.argmax()))
        direction = (gram[best] - directions[:, best] @ directions) / np.sqrt(left[best])
        directions = np.vstack((directions, direction))
    slopes = np.zeros(len(gram))
    slopes[chosen] = np.linalg.solve(directions[:, chosen], directions[:, column])
    return slopes, min(1.0, float((directions[:, column] ** 2).sum() / gram[column, column]))


def near_dependences(columns: Columns, names: Sequence[str]) -> list[Dependence]:
    """The strongest relations among independent columns, each told once and by few terms."""
    vif = np.fmax(columns.inflation(), 0.0)
    if vif.max() < HIGH_VIF:
        return []
    gram = columns.gram[0, : len(vif), : len(vif)]
    found: list[Dependence] = []
    told = np.zeros(len(vif), dtype=bool)
    # Among equals, such as the two columns of a pair, the later is explained by the earlier.
    for column in np.argsort(vif.astype(np.float32), kind="stable")[::-1]:
        if vif[column] < HIGH_VIF or len(found) == _MOST_NEAR:
            break
        if not told[column]:
            candidates = (vif > 0) & (np.arange(len(vif)) != column)
            slopes, r2 = _leading_terms(gram, column, candidates, min(2 / vif[column], 0.1))
            found.append(_dependence(columns, names, column, slopes, r2, False))
            told |= slopes != 0
    return found


@dataclass(frozen=True, repr=False)
class Collinearity(Rendered):
    """How far the columns of a table repeat each other.

    Attributes
    ----------
    names : list of str
    vif : array
        Variance inflation factors: 1 / (1 - R²) of each column on the others and an intercept.
        Infinite for a column in an exact dependence, NaN for a constant one.
    singular_values : array
        Those of the centred columns scaled to unit length, largest first.
    condition_indices : array
        The largest singular value over each; above 30 is customarily severe.
    dependences : list of Dependence
        The exact relations, then the strongest near ones. Each prints as an equation.
    """

    names: list[str]
    vif: Array
    singular_values: Array
    condition_indices: Array
    dependences: list[Dependence]

    @property
    def rank(self) -> int:
        """The number of independent centred columns."""
        return int(np.count_nonzero(self.singular_values))

    @property
    def groups(self) -> list[list[str]]:
        """The columns of each dependence."""
        return [[*each.on, each.column] for each in self.dependences]

    def parts(self) -> list[Part]:
        order = np.argsort(-np.nan_to_num(self.vif), kind="stable")[:_MOST_ROWS]
        rows = [[self.names[i], number(self.vif[i], 4)] for i in order]
        parts: list[Part] = [Heading("Collinearity"), Table(["column", "VIF"], rows)]
        if len(self.names) > _MOST_ROWS:
            parts.append(f"These are the highest {_MOST_ROWS} of {len(self.names):,} columns.")
        worst = self.condition_indices[: self.rank].max(initial=1.0)
        parts.append(f"Rank {self.rank} of {len(self.names)}; condition number {number(worst, 3)}.")
        return parts + (sentences(self.dependences) or ["No column nearly repeats the others."])

    def to_dict(self) -> dict[str, Any]:
        """The result as JSON can hold it."""
        return plain(
            {
                "vif": dict(zip(self.names, self.vif, strict=True)),
                "singular_values": self.singular_values,
                "condition_indices": self.condition_indices,
                "dependences": [vars(each) | {"text": str(each)} for each in self.dependences],
            }
        )


def sentences(dependences: Sequence[Dependence]) -> list[Part]:
    """The dependences as lines of text, with a count of those beyond a screenful."""
    lines: list[Part] = [str(each) for each in dependences[:_MOST_ROWS]]
    if rest := [each.column for each in dependences[_MOST_ROWS:]]:
        lines.append(f"So do {name_list(rest)} depend on other columns.")
    return lines


def analyse(columns: Columns, names: Sequence[str]) -> Collinearity:
    """The collinearity of factorised columns."""
    factor, n_columns = columns.factor, len(names)
    is_constant = np.zeros(n_columns, dtype=bool)
    is_constant[factor.dropped] = np.count_nonzero(columns.null[0], axis=0) == 1
    vif = np.where(columns.null[0].any(axis=1), np.inf, columns.inflation())
    vif[is_constant] = np.nan
    values = np.zeros(n_columns)
    if rank := len(factor.kept):
        R = factor.R[0, factor.kept, :n_columns][:, ~is_constant]
        norms = np.linalg.norm(R, axis=0)
        if columns.moments.precise or rank < n_columns:
            values[:rank] = lapack.singular_values(R / norms)
        else:  # The moments hold no more digits than their own eigenvalues keep.
            unit = columns.gram[0, :rank, :rank] / np.outer(norms, norms)
            values[:] = np.sqrt(interruptibly(lambda: np.linalg.eigvalsh(unit), 4 * rank**3)[::-1])
    indices = np.divide(values[0], values, np.full(n_columns, np.inf), where=values > 0)
    dependences = exact_dependences(columns, names) + near_dependences(columns, names)
    return Collinearity(list(names), vif, values, indices, dependences)


def collinearity(X: Any) -> Collinearity:
    """Variance inflation, condition indices and the relations among the columns of X.

    X is an array, a sparse matrix, a data frame or a design. Shifting or rescaling a column
    changes nothing but the equations.
    """
    design = as_lazy_rows(X) or ArrayDesign(as_matrix(X), column_names=column_names_of(X))
    with blas_for(design.n_columns):
        return _collinearity(design)


def _collinearity(design: Design) -> Collinearity:
    moments = quick_moments(design)
    size = design.n_columns
    if not (moments.precise or safe_cholesky(moments.second_moments()[:size, :size])):
        moments = precise_moments(design, moments)
    return analyse(Columns.of(moments, True), [design.column_name(i) for i in range(size)])
