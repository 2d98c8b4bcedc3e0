"""Checks of hyperparameters, whose errors name the value and what is allowed."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from marginfit.core.errors import InputError


def check_number(
    name: str,
    value: Any,
    low: float = 0.0,
    high: float = math.inf,
    *,
    above: bool = False,
    allow_infinity: bool = False,
) -> float:
    """A number from `low` (or, with `above`, beyond it) up to `high`."""
    number = float(value) if isinstance(value, (float, int, Real)) else math.nan
    in_range = low < number <= high if above else low <= number <= high
    if in_range and (allow_infinity or math.isfinite(number)):
        return number
    bounds = f"{'above' if above else 'at least'} {low:g}"
    if high < math.inf:
        bounds += f" and at most {high:g}"
    raise InputError(f"The {name!r} parameter must be a number {bounds}. Got {value!r}.")


def check_count(name: str, value: Any, low: int = 1) -> int:
    """A whole number of at least `low`."""
    if isinstance(value, (int, Integral)) and not isinstance(value, bool) and int(value) >= low:
        return int(value)
    raise InputError(f"The {name!r} parameter must be an integer at least {low}. Got {value!r}.")


def check_flag(name: str, value: Any) -> bool:
    """True or False."""
    if isinstance(value, (bool, np.bool_)):
        return bool(value)
    raise InputError(f"The {name!r} parameter must be True or False. Got {value!r}.")


def check_choice(name: str, value: Any, choices: Collection[str | None]) -> None:
    """One of a few words, or None if that is among them."""
    if not (isinstance(value, str | None) and value in choices):
        listed = ", ".join(map(repr, choices))
        raise InputError(f"The {name!r} parameter must be one of {listed}. Got {value!r}.")


def check_jobs(n_jobs: Any) -> int | None:
    """None or a non-zero integer, as joblib counts threads."""
    if n_jobs is None or (isinstance(n_jobs, Integral) and n_jobs != 0):
        return None if n_jobs is None else int(n_jobs)
    raise InputError(f"The 'n_jobs' parameter must be None or a non-zero integer. Got {n_jobs!r}.")
