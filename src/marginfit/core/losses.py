"""The losses of gradient descent, nearly all of which are one function with three settings.

The excess e is how far a prediction lies outside the zone that costs nothing. The slope of the
loss has size min(e / softness, cap): a parabola that turns into a line.
"""

import math
from typing import NamedTuple

import numpy as np

from marginfit.core.jit import inner, jit
from marginfit.core.types import Array

RESIDUAL, MARGIN, LOGISTIC = 0.0, 1.0, 2.0
# In place of the class code that counts as +1, where the target is a number.
REGRESSION = -1


class Loss(NamedTuple):
    """A loss, as floats that kernels take in a plain tuple."""

    kind: float
    softness: float  # The reciprocal of the largest curvature; zero at a corner.
    cap: float  # The largest slope.
    edge: float  # Residuals up to this size, or margins beyond it, cost nothing.


def regression_losses(epsilon: float) -> dict[str, Loss]:
    """The losses of a residual, by their names in scikit-learn."""
    return {
        "squared_error": Loss(RESIDUAL, 1.0, math.inf, 0.0),
        "huber": Loss(RESIDUAL, 1.0, epsilon, 0.0),
        "epsilon_insensitive": Loss(RESIDUAL, 0.0, 1.0, epsilon),
        "squared_epsilon_insensitive": Loss(RESIDUAL, 0.5, math.inf, epsilon),
    }


MARGIN_LOSSES = {
    "hinge": Loss(MARGIN, 0.0, 1.0, 1.0),
    "squared_hinge": Loss(MARGIN, 0.5, math.inf, 1.0),
    "modified_huber": Loss(MARGIN, 0.5, 4.0, 1.0),
    "perceptron": Loss(MARGIN, 0.0, 1.0, 0.0),
    "log_loss": Loss(LOGISTIC, 4.0, 1.0, 0.0),
}


@inner
def loss_and_slope(
    loss: tuple[float, ...], score: float, y: float, positive: int, reach: float
) -> tuple[float, float]:
    """The loss of one row, and its derivative by the score.

    With `reach` > 0, the derivative is taken where a step that moves the score by `reach` times
    that derivative ends. Such an implicit step cannot overshoot.
    """
    kind, softness, cap, edge = loss
    if positive != REGRESSION:
        y = 2.0 * (y == positive) - 1.0  # A branch here would be mispredicted.
    if kind == LOGISTIC:
        margin = y * score
        decay = math.exp(-abs(margin))
        size = (decay if margin > 0 else 1.0) / (1 + decay)
        value = math.log1p(decay) + (0.0 if margin > 0 else -margin)
        return value, -y * size / (1 + reach * min(size, 0.25))
    if kind == MARGIN:
        excess, direction = edge - y * score, -y
    else:
        excess, direction = abs(score - y) - edge, math.copysign(1.0, score - y)
    give = softness + reach
    size = min(excess * (1 / give), cap) if give > 0 else cap
    size = 0.0 if (excess < 0) | ((excess == 0) & (kind == RESIDUAL)) else size
    return size * (excess - 0.5 * softness * size), direction * size


@jit
def sum_losses(
    loss: tuple[float, ...], scores: Array, y: Array, weight: Array, positives: Array, slopes: Array
) -> Array:
    """Σ s·loss for each column of scores. Fills `slopes`, unless it is empty, with s·derivative.

    An empty `weight` means all ones.
    """
    totals = np.empty(len(positives))
    for model in range(len(positives)):
        total = 0.0
        for i in range(len(y)):
            score = scores[i, model]
            value, slope = loss_and_slope(loss, score, y[i], positives[model], 0.0)
            share = weight[i] if len(weight) else 1.0
            # An infinite score on the right side of the margin must not pass for a perfect one.
            total += share * value + 0.0 * score
            if len(slopes):
                slopes[i, model] = share * slope
        totals[model] = total
    return totals
