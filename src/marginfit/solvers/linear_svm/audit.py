"""The certificate of a regression whose loss is so small that rounding shows in it.

Newton's method follows each residual more exactly than float64 can predict it from the model.
If the rows are fitted almost exactly, C times that difference is not small beside the objective,
so the loss is measured again, from the model as it is returned.
"""

from typing import Any

import numpy as np

from marginfit.core.design import Block, Design
from marginfit.core.types import Array
from marginfit.solvers.linear_svm.survey import Survey, row_weights
from marginfit.solvers.margin_problem import MarginProblem

_EPSILON = 2.0**-52
# A doubt below this share of `tol` is not worth a pass.
_NEGLIGIBLE = 0.01


def _loss(block: Block, coef: Array, intercept: float, problem: MarginProblem) -> float:
    slack = np.abs(block.y[:, 0] - (block.X @ coef + intercept)) - problem.epsilon
    return float(row_weights(block) @ np.maximum(slack, 0.0) ** (1 + problem.squared))


def residual_error(survey: Survey, terms: float = 0.0) -> float:
    """The rounding in a residual, if the prediction's terms have sizes that sum to `terms`."""
    return _EPSILON * (terms + abs(survey.target_mean) + survey.target_spread)


def audit(
    design: Design,
    survey: Survey,
    problem: MarginProblem,
    state: Any,
    coef: Array,
    intercept: float,
) -> tuple[float, float, float]:
    """The model's objective and gap, and the part of that gap which is due to rounding."""
    objective, gap = float(state["objective"]), float(state["gap"])
    scale = max(objective, state["smallest_objective"])
    error = residual_error(survey, np.abs(coef) @ (np.abs(survey.mean) + np.sqrt(survey.variance)))
    rounding = error * (state["dual_sum"] + problem.C * survey.weight * error**problem.squared)
    doubt = rounding + problem.C * survey.weight * state["inset"]
    if not scale or doubt <= _NEGLIGIBLE * state["tol"] * scale:
        return objective, gap, 0.0
    measured = float(coef @ coef / 2 + problem.C * design.reduce(_loss, coef, intercept, problem))
    # The rounding is added, so that the gap still holds if it is recomputed in another order.
    excess = max(gap * scale + measured - objective, 0.0) + rounding
    scale = max(measured, float(state["smallest_objective"])) or 1.0
    return measured, float(excess / scale), float(min(excess, 4 * rounding) / scale)
