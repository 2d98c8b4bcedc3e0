"""What every solver returns: coefficients, and how close to the optimum they are."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from sklearn.exceptions import ConvergenceWarning

from marginfit.core.types import Array

OBJECTIVE_FLOOR = 1e-12


@dataclass(frozen=True)
class Certificate:
    """How close a fit is to the optimum of its problem.

    Attributes
    ----------
    objective : float
        The value of the minimised function, summed over targets or class pairs.
    gap : float or None
        (objective - dual bound) / max(objective, 1e-12 * the intercept-only objective), the
        worst over targets or class pairs. None where no bound exists.
    converged : bool
        Whether the gap reached `tol`, or the floor that rounding sets.
    iterations : int
        Outer iterations, the most over targets or class pairs.
    solver : str
        The method that produced the answer.
    """

    objective: float
    gap: float | None
    converged: bool
    iterations: int
    solver: str


class Solution(NamedTuple):
    """A linear model in the user's units."""

    coef: Array
    intercept: Array | float
    certificate: Certificate


def scaled_gap(excess: float, objective: float, null_objective: float) -> float:
    """The gap of an objective that lies at most `excess` above the optimum."""
    scale = max(objective, OBJECTIVE_FLOOR * null_objective)
    return float(max(excess, 0.0) / scale) if scale > 0 else 0.0


def relative_gap(objective: float, dual_bound: float, null_objective: float) -> float:
    """The gap as certificates state it; `null_objective` is the intercept-only objective."""
    return scaled_gap(objective - dual_bound, objective, null_objective)


def combine(certificates: Iterable[Certificate]) -> Certificate:
    """One certificate for independent problems: it is as good as the worst of them."""
    parts = list(certificates)
    worst = max(parts, key=lambda part: float("inf") if part.gap is None else part.gap)
    return replace(
        worst,
        objective=sum(part.objective for part in parts),
        converged=all(part.converged for part in parts),
        iterations=max(part.iterations for part in parts),
    )


def warn_unless_converged(certificate: Certificate, tol: float, remedy: str) -> None:
    """Warn, with both numbers and the remedy, about a fit that ended above `tol`."""
    if certificate.converged:
        return
    reached = "no bound" if certificate.gap is None else f"a gap of {certificate.gap:.2g}"
    warnings.warn(
        f"The fit stopped after {certificate.iterations} iterations with {reached}, "
        f"against tol={tol:.2g}. {remedy}",
        ConvergenceWarning,
        stacklevel=3,
    )
