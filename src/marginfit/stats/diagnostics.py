"""Influential rows, and tests of what least-squares inference assumes about the errors."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from marginfit.core import lapack
from marginfit.core.design import Block, Design, merge_all
from marginfit.core.errors import InputError
from marginfit.core.types import Array
from marginfit.stats.estimable import Estimable
from marginfit.stats.render import Heading, Part, Rendered, Table, name_list, number, p_value, plain
from marginfit.stats.robust import FULL_LEVERAGE, require_training_rows, whitened_pieces

_SIGNIFICANT = 0.01
_HIGH_COOK = 0.5


class Test(NamedTuple):
    """A test's statistic and p-value."""

    statistic: float
    pvalue: float


@dataclass(frozen=True, repr=False)
class Diagnostics(Rendered):
    """Checks of a least-squares fit. Arrays have one entry for each row.

    Attributes
    ----------
    fitted, residuals : array
        In the target's units.
    leverage : array
    standardised_residuals, studentised_residuals : array
        Residuals over their standard deviations, estimated with and without the row itself.
    cooks_distance : array
    breusch_pagan : Test
        Of constant variance, in Koenker's form, which does not assume normal errors.
    durbin_watson : Test
        Of independence between neighbouring rows; the p-value is two-sided and asymptotic.
    jarque_bera : Test
        Of normal errors.
    findings : list of str
        What the checks found, and what to do about it.
    """

    fitted: Array
    residuals: Array
    leverage: Array
    standardised_residuals: Array
    studentised_residuals: Array
    cooks_distance: Array
    breusch_pagan: Test
    durbin_watson: Test
    jarque_bera: Test
    findings: list[str]

    def _tests(self) -> dict[str, Test]:
        return {
            "Breusch-Pagan": self.breusch_pagan,
            "Durbin-Watson": self.durbin_watson,
            "Jarque-Bera": self.jarque_bera,
        }

    def parts(self) -> list[Part]:
        rows = [[name, number(s, 4), p_value(p)] for name, (s, p) in self._tests().items()]
        return [Heading("Diagnostics"), Table(["test", "statistic", "p"], rows), *self.findings]

    def to_dict(self) -> dict[str, Any]:
        """The tests and findings, as JSON can hold them."""
        tests = {name: test._asdict() for name, test in self._tests().items()}
        return plain({"tests": tests, "findings": self.findings})


def _block_rows(block: Block, fit: Estimable, target: int) -> tuple[list[Array], Array]:
    """Each row's target, residual, weight and leverage, and the sums for Breusch-Pagan.

    Those are the products of [1, whitened columns, squared residuals]. Without weights and with
    an intercept the columns are orthonormal already, so only the last row is needed.
    """

    def measure(
        piece: Block, rows: Array, residuals: Array, weight: Array
    ) -> tuple[list[Array], Array]:
        leverage = np.einsum("ij,ij->i", rows, rows) * weight
        squares = weight * residuals**2
        if piece.weight is None and fit.columns.fit_intercept:
            products = (squares @ rows)[None]
        else:
            both = np.column_stack((np.ones(len(rows)), rows, squares))[weight > 0]
            products = both.T @ both
        return [np.stack((piece.y[:, target], residuals, weight, leverage))], products

    return merge_all(measure(*piece) for piece in whitened_pieces(block, fit, target))


def _breusch_pagan(products: Array, squares: Array) -> Test:
    if len(products) == 1:
        explained, df = products[0, 1:] @ products[0, 1:], products.shape[1] - 1
    else:
        centred = products[1:, 1:] - np.outer(products[0, 1:], products[0, 1:]) / products[0, 0]
        values, vectors = lapack.eigh(centred[:-1, :-1])
        kept = values > 1e-10 * products.diagonal()[1:-1].max(initial=0.0)
        explained, df = ((centred[-1, :-1] @ vectors)[kept] ** 2 / values[kept]).sum(), kept.sum()
    statistic = explained / squares.var()
    return Test(float(statistic), float(special.chdtrc(df, statistic)) if df else np.nan)


def _durbin_watson(errors: Array) -> Test:
    statistic = np.square(np.diff(errors)).sum() / (errors @ errors)
    z = abs(1 - statistic / 2) * np.sqrt(len(errors))
    return Test(float(statistic), float(2 * special.ndtr(-z)))


def _jarque_bera(errors: Array) -> tuple[Test, float, float]:
    z = (errors - errors.mean()) / errors.std()
    squares = z * z
    skew, excess = float(squares @ z / len(z)), float(squares @ squares / len(z) - 3)
    statistic = len(z) / 6 * (skew**2 + excess**2 / 4)
    return Test(statistic, float(special.chdtrc(2, statistic))), skew, excess


def _worst_rows(is_flagged: Array, size: Array) -> str:
    rows = np.flatnonzero(is_flagged)
    rows = rows[np.argsort(-size[rows], kind="stable")]
    return f"{'Row' if len(rows) == 1 else 'Rows'} {name_list([str(row) for row in rows], 5)}"


def _row_findings(leverage: Array, studentised: Array, cook: Array, degrees: float) -> list[str]:
    findings = []
    if (is_exact := leverage > FULL_LEVERAGE).any():
        findings.append(
            f"{_worst_rows(is_exact, leverage)} (from 0) would be fitted exactly whatever the "
            "target, as the only row of a level is: pool such levels or drop the rows."
        )
    if (is_influential := cook > _HIGH_COOK).any():
        findings.append(
            f"{_worst_rows(is_influential, cook)} (from 0) can move the fit alone (Cook's distance "
            f"up to {number(np.nanmax(cook), 3)}): check the values, and compare a fit without."
        )
    limit = -special.stdtrit(degrees - 1, 0.025 / len(leverage))
    if (is_outlier := np.abs(studentised) > limit).any():
        findings.append(
            f"{_worst_rows(is_outlier, np.abs(studentised))} (from 0) missed the fit by more than "
            f"chance allows (over {limit:.1f} standard deviations): check for errors in the data."
        )
    return findings


def _test_findings(
    variance: Test, order: Test, shape: Test, skew: float, excess: float
) -> list[str]:
    findings = []
    if variance.pvalue < _SIGNIFICANT:
        findings.append(
            "The errors' spread changes with the columns, so classical standard errors and "
            "intervals mislead: use HC3 errors, or model the logarithm of a positive target."
        )
    if order.pvalue < _SIGNIFICANT:
        findings.append(
            f"Neighbouring rows have errors correlated at {1 - order.statistic / 2:.2f}: if the "
            "order means time or place, add what they share as a column or cluster the errors."
        )
    if shape.pvalue < _SIGNIFICANT:
        tails = "heavy-tailed" if excess > 0 else "light-tailed"
        kind = "skewed" if abs(skew) > min(1.0, abs(excess) / 2) else tails
        findings.append(
            f"The errors are {kind}, not normal, so prediction intervals (and p-values, with few "
            "rows) are rough: look for outliers, or transform the target."
        )
    return findings


def diagnose(fit: Estimable, design: Design, target: int) -> Diagnostics:
    """Check a fit against its training rows, in one pass and with memory linear in the rows."""
    degrees, variance = fit.degrees(False), fit.variance(False)
    if degrees < 2:
        raise InputError("Diagnostics need at least two more rows than estimable coefficients.")
    with np.errstate(divide="ignore", invalid="ignore"):
        pieces, products = design.reduce(_block_rows, fit, target)
        y, residuals, weight, leverage = np.concatenate(pieces, axis=1)
        del pieces
        errors = residuals * np.sqrt(weight)
        require_training_rows(fit, float(errors @ errors), float(weight.sum()), design)
        free = np.where((leverage > FULL_LEVERAGE) | (weight == 0), np.nan, 1 - leverage)
        standardised = errors / np.sqrt(variance * free)
        studentised = standardised * np.sqrt(
            (degrees - 1) / np.maximum(degrees - standardised**2, 0)
        )
        cook = standardised**2 * leverage / free / fit.columns.n_parameters
        errors = errors[weight > 0]
        tests = _breusch_pagan(products, errors**2), _durbin_watson(errors)
        shape, skew, excess = _jarque_bera(errors)
    if fit.residual_sum <= 1e-24 * fit.columns.gram[0, -1, -1]:
        findings = ["The fit is essentially perfect, so these checks see only rounding errors."]
    else:
        findings = _test_findings(*tests, shape, skew, excess)
        findings += _row_findings(leverage, studentised, cook, degrees)
    return Diagnostics(
        y - residuals,
        residuals,
        leverage,
        standardised,
        studentised,
        cook,
        *tests,
        shape,
        findings or ["No check found a problem."],
    )
