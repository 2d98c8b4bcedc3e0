"""The least-squares problem, and what its solvers return."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from marginfit.core.certificate import OBJECTIVE_FLOOR, Certificate, combine, scaled_gap
from marginfit.core.errors import InputError
from marginfit.core.moments import Moments
from marginfit.core.types import Array

EPSILON = 2.0**-52
DEFAULT_TOL = 1e-14


class Squares(NamedTuple):
    """Minimise Σ s (y - X w - b)² + alpha ‖w‖² for each target, with w ≥ 0 if `positive`.

    Where several w do, the shortest is wanted. `tol` and `max_iter` steer iterative methods.
    """

    alpha: float = 0.0
    fit_intercept: bool = True
    positive: bool = False
    tol: float = DEFAULT_TOL
    max_iter: int | None = None


@dataclass
class SquaresFit:
    """A solution, with one row of `coef` and one intercept for each target."""

    coef: Array
    intercept: Array
    certificate: Certificate
    rank: int | None  # None where an iterative method found columns dependent but not how many.
    # Columns that take part in a dependence; not worked out for wide data.
    dependent: list[int] = field(default_factory=list)
    moments: Moments | None = None
    # Given by the solvers that keep no moments, from which these could be found later.
    condition: float | None = None
    singular: Array | None = None


def require_finite_fit(finite: bool | np.bool_) -> None:
    """Raise unless a solver's results are finite, given that its input was."""
    if not finite:
        raise InputError("The fit overflows, as X and y are too extreme in size. Rescale them.")


def certify(
    objectives: Array, excess: Array, null: Array, solver: str, iterations: int = 1
) -> Certificate:
    """The certificate for targets whose objectives lie about `excess` above their optima."""
    worst = 0
    if len(null) > 1:
        worst = int((excess / np.maximum(objectives, OBJECTIVE_FLOOR * null + 1e-300)).argmax())
    gap = scaled_gap(float(excess[worst]), float(objectives[worst]), float(null[worst]))
    return Certificate(float(objectives.sum()), gap, True, iterations, solver)


def stack_fits(fits: list[SquaresFit]) -> SquaresFit:
    """One fit from those of consecutive groups of targets, with the first one's analysis of X."""
    if len(fits) == 1:
        return fits[0]
    return replace(
        fits[0],
        coef=np.concatenate([fit.coef for fit in fits]),
        intercept=np.concatenate([fit.intercept for fit in fits]),
        certificate=combine(fit.certificate for fit in fits),
    )
