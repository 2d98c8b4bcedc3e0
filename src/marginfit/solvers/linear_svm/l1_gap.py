"""The certificate of the squared hinge with the penalty ‖w‖₁.

The dual point β = 2C·s·y·u is balanced to Σβ = 0 and scaled to ‖Xᵀβ‖∞ ≤ 1. Its value is
Σ(|β| − β²/4Cs).
"""

from typing import NamedTuple

import numpy as np

from marginfit.core.certificate import relative_gap
from marginfit.core.types import Array
from marginfit.solvers.margin_problem import MarginProblem


class Shortfalls(NamedTuple):
    """Sums over the rows that fall short; each array has a row for each side."""

    weight: float
    pulls: Array  # Σ s·u·x
    totals: Array  # Σ s·u
    squares: Array  # Σ s·u²


def certify(
    sums: Shortfalls, coef: Array, problem: MarginProblem
) -> tuple[float, float, Array, float]:
    """The objective, the gap, β / (s·u) on each side, and ‖Xᵀβ‖∞ before it was scaled to one."""
    C, (up, down) = problem.C, sums.totals.tolist()
    factors = np.full(2, 2 * C)
    if problem.fit_intercept and (up or down):
        factors[int(down > up)] *= min(up, down) / max(up, down)
    excess = max(float(np.abs(factors[0] * sums.pulls[0] - factors[1] * sums.pulls[1]).max()), 1.0)
    factors /= excess
    objective = float(np.abs(coef).sum() + C * sums.squares.sum())
    dual = float(factors @ (sums.totals - factors * sums.squares / (4 * C)))
    return objective, relative_gap(objective, dual, 0.0), factors, excess
