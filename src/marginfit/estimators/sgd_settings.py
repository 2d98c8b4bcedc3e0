"""From the parameters of the descent estimators to a checked problem and plan."""

import math
from functools import lru_cache
from inspect import signature
from operator import attrgetter
from typing import Any

import numpy as np

from marginfit.core.errors import InputError
from marginfit.core.losses import MARGIN_LOSSES, REGRESSION, regression_losses
from marginfit.estimators.parameters import check_choice, check_count, check_flag, check_number
from marginfit.solvers.descent.problem import SCHEDULES, Plan, Problem

_L1_SHARE = {None: 0.0, "l2": 0.0, "l1": 1.0}


@lru_cache(maxsize=16, typed=True)  # The checks cost as much as learning from a row.
def _checked(
    n_models: int,
    first_positive: int,
    loss: str,
    epsilon: float,
    penalty: str | None,
    alpha: float,
    l1_ratio: float | None,
    fit_intercept: bool,
    learning_rate: Any,
    eta0: float,
    power_t: float,
    batch_size: int | None,
    shuffle: bool,
    replace: bool,
    average: bool | int,
    init: str,
    max_iter: int | None,
    tol: float | None,
    n_iter_no_change: int,
    record_path: bool,
) -> tuple[Problem, Plan]:
    losses = regression_losses(check_number("epsilon", epsilon))
    losses = losses if first_positive == REGRESSION else MARGIN_LOSSES | losses
    check_choice("loss", loss, losses)
    check_choice("penalty", penalty, ("l2", "l1", "elasticnet", None))
    check_choice("init", init, ("zeros", "random"))
    alpha = check_number("alpha", alpha)
    strength = 0.0 if penalty is None else alpha
    if l1_ratio is not None or penalty == "elasticnet":
        check_number("l1_ratio", l1_ratio, high=1)
    share = float(_L1_SHARE.get(penalty, l1_ratio or 0.0))
    problem = Problem(
        # The zero model is the perceptron's minimum, so it has to be given a margin.
        losses["hinge" if (loss, learning_rate) == ("perceptron", "auto") else loss],
        strength * share,
        strength * (1 - share),
        check_flag("fit_intercept", fit_intercept),
        n_models,
        first_positive,
    )
    is_flag = isinstance(average, bool | np.bool_)
    first_averaged = int(average) if is_flag else check_count("average", average, 0)
    return problem, Plan(
        schedule=learning_rate,
        eta0=_first_step(learning_rate, loss, eta0, alpha),
        power_t=check_number("power_t", power_t),
        alpha=alpha,
        batch_size=None if batch_size is None else check_count("batch_size", batch_size),
        shuffle=check_flag("shuffle", shuffle),
        replace=check_flag("replace", replace),
        average_from=float(first_averaged or math.inf),
        random_start=init == "random",
        max_iter=None if max_iter is None else check_count("max_iter", max_iter),
        tol=None if tol is None else check_number("tol", tol),
        patience=check_count("n_iter_no_change", n_iter_no_change),
        record_path=check_flag("record_path", record_path),
    )


def _first_step(schedule: Any, loss: str, eta0: float, alpha: float) -> float:
    if not callable(schedule):
        check_choice("learning_rate", schedule, SCHEDULES)
    if schedule in ("pa1", "pa2") and loss not in ("hinge", "epsilon_insensitive"):
        raise InputError(
            f"learning_rate={schedule!r} needs the loss 'hinge' or 'epsilon_insensitive'."
        )
    eta0 = check_number("eta0", eta0, above=True)
    if schedule != "optimal":
        return eta0
    if alpha == 0:
        raise InputError("alpha must be > 0 for learning_rate='optimal', which divides by it.")
    return float(alpha**-0.25)  # Bottou's guess at the size of a typical weight.


_needed = attrgetter(*list(signature(_checked).parameters)[2:])


def problem_and_plan(estimator: object, n_models: int, first_positive: int) -> tuple[Problem, Plan]:
    """What an estimator's parameters ask for. Raises an error that names a bad one."""
    values = _needed(estimator)
    try:
        return _checked(n_models, first_positive, *values)
    except TypeError:  # A value that cannot be hashed.
        return _checked.__wrapped__(n_models, first_positive, *values)
