"""The regression summary: coefficients with their errors, tests, and what to beware of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import solve_triangular

from marginfit.core.moments import safe_cholesky
from marginfit.core.products import column_products, pooled_product
from marginfit.core.threads import interruptibly
from marginfit.core.types import Array
from marginfit.stats.collinearity import HIGH_VIF, exact_dependences, near_dependences
from marginfit.stats.estimable import Estimable
from marginfit.stats.render import Heading, Part, Rendered, Table, name_list, number, p_value, plain
from marginfit.stats.robust import Sandwich

_MOST_NOTES = 12


class JointTest(NamedTuple):
    """The F test that several coefficients are all zero."""

    f: float
    df: int
    p: float


@dataclass(frozen=True, repr=False)
class RegressionSummary(Rendered):
    """Inference for a least-squares fit. Arrays follow `names`, with the intercept first.

    A column that earlier ones determine is left out of the fit, as in R: its entries are NaN,
    and `estimable` is False. Tests and intervals use Student's t with `df_inference` degrees.
    """

    target: str
    names: list[str]
    coef: Array
    stderr: Array
    t: Array
    p: Array
    conf_int: Array
    estimable: Array
    covariance: Array
    level: float
    cov: str
    n_rows: float
    n_clusters: int | None
    df_model: int
    df_residual: float
    df_inference: float
    r2: float
    adjusted_r2: float
    residual_sd: float
    f: float
    f_p: float
    log_likelihood: float
    aic: float
    bic: float
    terms: dict[str, JointTest]
    notes: list[str]

    def _row(self, index: int) -> list[str]:
        if not self.estimable[index]:
            return [self.names[index], "not estimable", "", "", "", "", ""]
        return [
            self.names[index],
            number(self.coef[index]),
            number(self.stderr[index], 4),
            f"{self.t[index]:.2f}" if abs(self.t[index]) < 1e6 else number(self.t[index], 3),
            p_value(self.p[index]),
            *(number(end, 4) for end in self.conf_int[index]),
        ]

    def parts(self) -> list[Part]:
        errors = "" if self.cov == "classical" else f", {self.cov} standard errors"
        if self.n_clusters:
            errors = f", standard errors for {self.n_clusters:,} clusters"
        ends = [f"{50 + side * 50 * self.level:g}%" for side in (-1, 1)]
        parts: list[Part] = [
            Heading(f"Least squares of {self.target} on {self.n_rows:,.0f} rows{errors}"),
            Table(
                ["", "coef", "std err", "t", "p", *ends],
                list(map(self._row, range(len(self.names)))),
            ),
        ]
        if self.terms:
            rows = [
                [name, number(f, 4), str(df), p_value(p)] for name, (f, df, p) in self.terms.items()
            ]
            parts.append(Table(["all levels of", "F", "df", "p"], rows))
        return [
            *parts,
            f"Residual sd {number(self.residual_sd)} on {self.df_residual:,.0f} degrees of freedom",
            f"R² {self.r2:.4f}, adjusted {self.adjusted_r2:.4f}",
            f"F {number(self.f)} on {self.df_model} and {self.df_inference:,.0f} degrees of "
            f"freedom, p {p_value(self.f_p)}",
            f"AIC {self.aic:,.1f}, BIC {self.bic:,.1f}",
            *self.notes,
        ]

    def to_dict(self) -> dict[str, Any]:
        """The summary, but for the covariance matrix, as JSON can hold it."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        del values["covariance"]
        return plain(
            values | {"terms": {name: test._asdict() for name, test in self.terms.items()}}
        )


def _f_test(f: float, count: int, degrees: float) -> JointTest:
    return JointTest(float(f), count, float(special.fdtrc(count, degrees, f)))


def _wald(coef: Array, root: Array, degrees: float) -> JointTest:
    """The test that `coef`, whose covariance is root @ root.T, is zero."""
    scale = np.linalg.norm(root, axis=1)
    if not len(coef) or not (scale > 0).all():
        return JointTest(np.nan, len(coef), np.nan)
    unit, sizes = root / scale[:, None], coef / scale
    if found := safe_cholesky(column_products(unit.T)):
        standard = solve_triangular(found[0], sizes / found[1], "T", check_finite=False)
        is_full = True
    else:
        solve = partial(np.linalg.lstsq, unit, sizes, rcond=1e-13)
        standard, _, rank, _ = interruptibly(solve, 20 * unit.size * len(unit))
        is_full = bool(rank == len(coef))
    return _f_test(standard @ standard / len(coef) if is_full else np.nan, len(coef), degrees)


def _total_squares(fit: Estimable) -> tuple[float, bool]:
    """The target's sum of squares, and whether it is centred, as it is if a column is constant."""
    columns = fit.columns
    if not columns.fit_intercept:
        centred = columns.moments.second_moments().diagonal()
        if ((centred == 0) & (columns.moments.mean != 0))[:-1].any():
            return float(centred[-1]), True
    return float(columns.gram[0, -1, -1]), columns.fit_intercept


def column_notes(fit: Estimable, names: Sequence[str]) -> list[str]:
    """What a reader should know of dependent and nearly dependent columns."""
    exact = exact_dependences(fit.columns, names)
    notes = [f"Not estimable: {each}." for each in exact[:_MOST_NOTES]]
    if rest := [each.column for each in exact[_MOST_NOTES:]]:
        notes.append(f"Not estimable either: {name_list(rest)}.")
    if fit.columns.fit_intercept and (near := near_dependences(fit.columns, names)):
        vif = np.nan_to_num(fit.columns.inflation())
        high = [names[i] for i in np.argsort(-vif, kind="stable") if vif[i] >= HIGH_VIF]
        notes.append(
            f"Collinearity inflates the variances of {name_list(high, 5)}, by up to "
            f"{number(vif.max(), 3)} times; for example, {near[0]}. Predictions are not harmed."
        )
    return notes


def _blind_spots(
    root: Array, robust: Sandwich, cov: str, names: Sequence[str]
) -> tuple[Array, list[str]]:
    """The coefficients whose robust errors are undefined, and a note that says why."""
    blind = robust.blind / np.linalg.norm(robust.blind, axis=1, keepdims=True)
    rests = np.linalg.norm(root @ blind.T, axis=1) > 1e-6 * np.linalg.norm(root, axis=1)
    if not rests.any():
        return rests, []
    is_undefined = cov in ("HC2", "HC3")
    return rests & is_undefined, [
        f"{len(blind):,} row(s) are fitted exactly (leverage 1), as the only row of a level is. "
        f"So the {cov} errors of {name_list(list(compress(names, rests)))} are "
        f"{'undefined (NaN)' if is_undefined else 'too small'}: pool or drop those rows."
    ]


def summarise(
    fit: Estimable,
    names: Sequence[str],
    notes: Sequence[str],
    *,
    target: str,
    level: float,
    frequency: bool,
    cov: str,
    robust: Sandwich | None,
    terms: Mapping[str, Sequence[int]],
    convert: Callable[[Array], Array] | None = None,
) -> RegressionSummary:
    """Summarise a fit; `convert` maps double-double [intercept, slopes] to those shown."""
    columns, notes = fit.columns, list(notes)
    names = ["intercept", *names]
    precise = np.concatenate((fit.coef, columns.covariance_root()), axis=2)
    reported = (precise if convert is None else convert(precise))[0]
    coef, unit_root = reported[:, 0], reported[:, 1:]
    estimable = np.ones(len(names), dtype=bool)
    estimable[1 + columns.factor.dropped] = False

    count, variance = fit.count(frequency), fit.variance(frequency)
    degrees = fit.degrees(frequency) if robust is None else robust.degrees
    root = (
        unit_root * np.sqrt(variance) if robust is None else pooled_product(unit_root, robust.root)
    )
    if robust is not None:
        undefined, reasons = _blind_spots(unit_root, robust, cov, names)
        root[undefined], notes = np.nan, notes + reasons
    if np.isnan(variance):
        root[:] = np.nan
        notes.append("There are no more rows than coefficients, so errors cannot be estimated.")
    coef[~estimable] = root[~estimable] = np.nan

    def test(slopes: Sequence[int] | Array) -> JointTest:
        tested = [1 + slope for slope in slopes if estimable[1 + slope]]
        return _wald(coef[tested], root[tested], degrees)

    total, is_centred = _total_squares(fit)
    df_model = columns.n_parameters - is_centred
    if total > 0 and fit.residual_sum <= 1e-24 * total:
        notes.append(
            "The fit is essentially perfect, so errors and p-values reflect only rounding."
        )
    shown = slice(int(not columns.fit_intercept), None)
    with np.errstate(divide="ignore", invalid="ignore"):
        stderr = np.linalg.norm(root, axis=1)
        t, margin = coef / stderr, special.stdtrit(degrees, 0.5 + level / 2) * stderr
        unexplained = np.float64(fit.residual_sum) / total
        if robust is None:
            overall = _f_test(
                np.float64(total - fit.residual_sum) / df_model / variance, df_model, degrees
            )
        else:
            varies = columns.moments.second_moments().diagonal()[:-1] > 0
            overall = test(np.flatnonzero(varies))
        log_likelihood = -count / 2 * (np.log(2 * np.pi * fit.residual_sum / count) + 1)
        log_likelihood += 0.0 if frequency else columns.moments.log_weight / 2
        return RegressionSummary(
            target=target,
            names=names[shown],
            coef=coef[shown],
            stderr=stderr[shown],
            t=t[shown],
            p=2 * special.stdtr(degrees, -np.abs(t[shown])),
            conf_int=np.column_stack((coef - margin, coef + margin))[shown],
            estimable=estimable[shown],
            covariance=column_products(root[shown].T),
            level=level,
            cov=cov,
            n_rows=count,
            n_clusters=None if robust is None else robust.n_clusters,
            df_model=df_model,
            df_residual=fit.degrees(frequency),
            df_inference=degrees,
            r2=float(1 - unexplained),
            adjusted_r2=float(1 - np.float64(variance) * (count - is_centred) / total),
            residual_sd=float(np.sqrt(variance)),
            f=overall.f,
            f_p=overall.p,
            log_likelihood=float(log_likelihood),
            aic=float(2 * columns.n_parameters - 2 * log_likelihood),
            bic=float(np.log(count) * columns.n_parameters - 2 * log_likelihood),
            terms={name: test(slopes) for name, slopes in terms.items()},
            notes=notes,
        )
