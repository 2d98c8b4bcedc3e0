"""The problem that a linear support vector machine solves, and the form of its answer."""

from typing import NamedTuple

from marginfit.core.certificate import Certificate
from marginfit.core.types import Array

# No fit aims below the first gap, and a stall below the second is put down to rounding.
SMALLEST_TOL, ROUNDING_FLOOR = 1e-13, 1e-9


class MarginProblem(NamedTuple):
    """Minimise penalty(w) + C Σ s·u, or C Σ s·u² if `squared`, where f = x·w + b.

    For classes u = max(0, 1 − y·f), with y = +1 for the class coded `positive` and −1 for all
    others. If `positive` is None, u = max(0, |y − f| − `epsilon`). The penalty is ½‖w‖², or
    ‖w‖₁ if `l1`, which needs the squared hinge. With classes and ½‖w‖², C may be infinite.
    If `joint`, the problems of all classes are one: Crammer and Singer's, on rows in memory.
    If `logistic`, u = log(1 + exp(−y·f)), which only dual coordinate descent solves.
    """

    C: float
    positive: int | None = 1
    epsilon: float = 0.0
    squared: bool = False
    fit_intercept: bool = True
    l1: bool = False
    joint: bool = False
    logistic: bool = False


class MarginSolution(NamedTuple):
    """A model in the user's units, and the dual point that certifies it."""

    coef: Array
    intercept: float
    certificate: Certificate
    support: Array  # The rows whose dual variable is not zero, in rising order.
    dual_coef: Array  # Their signed variables: at the optimum, coef = dual_coef @ X[support].
    stiffness: float = 0.0  # Where Newton's method ended, for a warm start to resume from.
    least_stiffness: float = 0.0  # For a start that is known to be near: where to begin.
