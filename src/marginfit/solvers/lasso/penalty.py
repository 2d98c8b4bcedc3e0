"""The penalty on each column, and the duality gap that it defines."""

from typing import NamedTuple

import numpy as np

from marginfit.core.jit import inner_fast, jit_fast
from marginfit.core.types import Array

EPSILON = 2.0**-52
# A correlation with the residual is uncertain by this share of the terms that were summed.
ROUNDING = 8 * EPSILON

# The rows of a table of terms, which has one column for each column of X.
L1, L2, LOWER, UPPER = range(4)


class Penalty(NamedTuple):
    """The user's settings. Arrays have one entry for each column, and bounds enclose zero."""

    l1_ratio: float
    factor: Array | float = 1.0
    lower: Array | float = -np.inf
    upper: Array | float = np.inf
    standardize: bool = False

    def terms(self, spread: Array, norm: Array) -> Array:
        """The table of terms at alpha = 1, for columns with these spreads and centred norms.

        Standardising only rescales the penalty, so the data is never transformed.
        """
        terms = np.empty((4, len(spread)))
        terms[L1], terms[L2] = self.l1_ratio * self.factor, (1 - self.l1_ratio) * self.factor
        terms[LOWER], terms[UPPER] = self.lower, self.upper
        if self.standardize:
            scale = np.where(spread > 0, spread, 1.0)
            terms[L1] *= scale
            terms[L2] *= scale * scale
        if not norm.all():
            terms[LOWER:, norm == 0] = 0.0
        return terms


def unpenalised(terms: Array, chosen: Array) -> Array:
    """The terms that free the chosen columns from the penalty, and hold the others at zero."""
    relaxed = np.zeros(terms.shape)
    relaxed[LOWER:, chosen] = terms[LOWER:, chosen]
    return relaxed


@inner_fast
def is_free(w: float, terms: Array, j: int, alpha: float) -> bool:
    """Whether the penalty of column j is smooth around w."""
    return terms[LOWER, j] < w < terms[UPPER, j] and (w != 0 or alpha * terms[L1, j] == 0)


@inner_fast
def excess(pull: float, w: float, terms: Array, j: int, alpha: float) -> float:
    """How far `pull`, the correlation xⱼᵀr, lies outside the subdifferential of hⱼ at w."""
    l1, rest = alpha * terms[L1, j], pull - alpha * terms[L2, j] * w
    above, below = rest - (-l1 if w < 0 else l1), rest - (l1 if w > 0 else -l1)
    if above > 0 and w < terms[UPPER, j]:
        return above
    return below if below < 0 and w > terms[LOWER, j] else 0.0


@inner_fast
def best_value(pull: float, curvature: float, terms: Array, j: int, alpha: float) -> float:
    """The v that minimises ½ curvature v² - pull v + hⱼ(v)."""
    size = abs(pull) - alpha * terms[L1, j]
    if size <= 0:
        return 0.0
    size /= curvature + alpha * terms[L2, j]
    return min(size, terms[UPPER, j]) if pull > 0 else max(-size, terms[LOWER, j])


@jit_fast
def duality_gap(
    w: Array, pull: Array, squares: float, terms: Array, alpha: float, norm: Array, slack: float
) -> tuple[float, float, int]:
    """The objective, its gap, and how many coefficients at zero or at a bound should move.

    The dual point is t·r for the largest feasible t ≤ 1, where `squares` is Σ s r². Each pull
    is first moved towards optimality by up to `slack` times its column's norm, for rounding.
    """
    t, blocked = 1.0, 0
    for j in range(len(w)):
        if abs(pull[j]) > alpha * terms[L1, j]:
            over = excess(pull[j], w[j], terms, j, alpha)
            if abs(over) > slack * norm[j]:
                blocked += not is_free(w[j], terms, j, alpha)
                bound = terms[UPPER if pull[j] > 0 else LOWER, j]
                if alpha * terms[L2, j] == 0 and abs(bound) == np.inf:
                    t = min(t, alpha * terms[L1, j] / (abs(pull[j]) - slack * norm[j]))
    objective, gap = 0.5 * squares, 0.5 * (1 - t) ** 2 * squares
    for j in range(len(w)):
        l1, l2 = alpha * terms[L1, j], alpha * terms[L2, j]
        if w[j] != 0 or abs(pull[j]) > l1:
            over, allowed = excess(pull[j], w[j], terms, j, alpha), slack * norm[j]
            dual = t * (pull[j] - min(max(over, -allowed), allowed))
            v = best_value(dual, 0.0, terms, j, alpha)
            v = v if abs(v) < np.inf else 0.0  # Beyond l1 only by the rounding of t.
            cost = (l1 + 0.5 * l2 * abs(w[j])) * abs(w[j])
            objective += cost
            if t < 1 or abs(over) > allowed:
                gap += cost - (l1 + 0.5 * l2 * abs(v)) * abs(v) - dual * (w[j] - v)
    return objective, max(gap, 0.0), blocked
