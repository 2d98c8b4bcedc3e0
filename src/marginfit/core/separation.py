"""When a dual point proves that two classes have no hard margin."""

import math

from marginfit.core.errors import NotSeparableError

SMALLEST_MARGIN = 1e-6


def require_separable(dual_sum: float, squared_norm: float, radius: float) -> None:
    """Raise if multipliers α ≥ 0 prove the margin smaller than 1e-6 of the data's radius.

    `dual_sum` is Σα and `squared_norm` is ‖Σαyx‖², with Σαy = 0 if there is an intercept. Any
    separator has Σα ≤ w·Σαyx ≤ ‖w‖‖Σαyx‖, so its margin 2/‖w‖ is at most 2‖Σαyx‖/Σα.
    """
    if dual_sum <= 0:
        return
    bound = 2 * math.sqrt(max(squared_norm, 0.0)) / dual_sum
    if bound <= SMALLEST_MARGIN * radius:
        raise NotSeparableError(
            f"The classes are not separable: a dual point proves that no margin is wider than "
            f"{bound:.2g}, for data of radius {radius:.3g}. Use a finite C."
        )
