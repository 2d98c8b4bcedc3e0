"""Checks of the settings that the lasso, the elastic net and their paths share."""

from numbers import Integral
from typing import Any

import numpy as np

from marginfit.core.errors import InputError
from marginfit.core.types import Array
from marginfit.estimators.parameters import check_choice, check_count, check_flag, check_number
from marginfit.solvers.lasso.active_set import Stopping
from marginfit.solvers.lasso.path import Settings
from marginfit.solvers.lasso.penalty import Penalty

REMEDY = "Raise max_iter or tol, or use a larger alpha."
_NO_LIMIT = 2**53


def _per_column(name: str, value: Any, n_columns: int, default: float, sign: int) -> Array | float:
    """One number or one for each column, none of which has the opposite of `sign`."""
    if value is None:
        return default
    try:
        values = np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {name!r} parameter must hold numbers. Got {value!r}.") from error
    if values.shape not in ((), (n_columns,)):
        raise InputError(
            f"The {name!r} parameter has shape {values.shape}, but X has {n_columns} columns."
        )
    if not (allowed := sign * values >= 0).all():
        column = int(np.argmin(allowed))
        place = f" for column {column}" if values.ndim else ""
        raise InputError(
            f"The {name!r} parameter must be at {'least' if sign > 0 else 'most'} 0. "
            f"Got {values.flat[column]}{place}."
        )
    return values


def check_settings(given: Any, l1_ratio: Any, n_columns: int) -> Settings:
    """The solver's settings, from an object with the attributes of an `ElasticNet`."""
    check_choice("selection", given.selection, ("cyclic", "random"))
    factor = _per_column("penalty_factor", given.penalty_factor, n_columns, 1.0, 1)
    lower = _per_column("lower", given.lower, n_columns, -np.inf, -1)
    upper = _per_column("upper", given.upper, n_columns, np.inf, 1)
    if check_flag("positive", given.positive):
        lower = 0.0
    if given.penalty_factor is not None and (barred := np.isinf(factor)).any():
        factor = np.where(barred, 1.0, factor)
        lower, upper = np.where(barred, 0.0, lower), np.where(barred, 0.0, upper)
    ratio = check_number("l1_ratio", l1_ratio, 0, 1)
    rounds = _NO_LIMIT if given.max_iter is None else check_count("max_iter", given.max_iter)
    return Settings(
        Penalty(ratio, factor, lower, upper, check_flag("standardize", given.standardize)),
        Stopping(check_number("tol", given.tol), min(rounds, _NO_LIMIT)),
        check_flag("relax", given.relax),
    )


def check_alphas(alphas: Any) -> Array | int:
    """A count, or penalties in decreasing order."""
    if alphas is None:
        return 100
    if isinstance(alphas, Integral):
        return check_count("alphas", alphas)
    if np.ndim(alphas) != 1 or len(alphas) == 0:
        raise InputError(
            f"The 'alphas' parameter must be a count or a list of numbers. Got {alphas!r}."
        )
    values = np.asarray(alphas)
    if values.dtype.kind != "f" or not (values.min() >= 0 and values.max() < np.inf):
        values = np.array([check_number("alphas", alpha) for alpha in alphas])
    return np.sort(values)[::-1].astype(np.float64)


def check_start(name: str, coef: Any, shape: tuple[int, ...]) -> Array:
    """Finite starting coefficients of the given shape."""
    start = np.asarray(coef, dtype=np.float64)
    if start.size != np.prod(shape) or start.shape[-1:] != shape[-1:]:
        raise InputError(f"{name} has shape {start.shape}, but this fit needs {shape}.")
    if not np.isfinite(start).all():
        raise InputError(f"{name} contains NaN or infinity.")
    return start.reshape(shape)
