"""Summaries, intervals and diagnostics, for estimators that fit by plain least squares."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from marginfit.core.design import ArrayDesign, Block, Design
from marginfit.core.errors import InputError
from marginfit.core.inputs import as_design, check_features, check_weights
from marginfit.core.moments import Moments
from marginfit.core.sharpening import precise_moments
from marginfit.core.threads import blas_for, use_threads
from marginfit.core.types import Array
from marginfit.estimators.linear import CertifiedEstimator
from marginfit.estimators.parameters import check_choice, check_count, check_number
from marginfit.stats.diagnostics import Diagnostics, diagnose
from marginfit.stats.estimable import Columns, Estimable
from marginfit.stats.robust import COVARIANCES, sandwich
from marginfit.stats.summary import RegressionSummary, column_notes, summarise

_PIECE_VALUES = 2**17


def _is_frequency(weight_kind: str) -> bool:
    check_choice("weight_kind", weight_kind, ("precision", "frequency"))
    return weight_kind == "frequency"


def _check_level(level: float) -> float:
    return check_number("level", level, 0.0, float(np.nextafter(1.0, 0.0)), above=True)


def _mean_variances(block: Block, columns: Columns) -> list[Array]:
    """The variance of each row's fitted mean, for errors of variance one."""
    variances = []
    for piece in block.pieces(max(256, _PIECE_VALUES // block.X.shape[1])):
        rows = columns.whiten(piece.X)
        squares = np.einsum("ij,ij->i", rows, rows)
        if len(columns.factor.dropped):
            squares[~columns.is_estimable(piece.X)] = np.inf
        variances.append(squares)
    return variances


class InferenceMixin(CertifiedEstimator):
    """Inference from the moments that `fit` kept. Subclasses may fit an expansion of X."""

    n_jobs: int | None
    _moments: Moments | None
    _centred: bool

    def _require_plain_least_squares(self) -> int:
        """Raise if the fit was constrained or penalised; return the number of targets."""
        raise NotImplementedError

    def _expand(self, design: Design) -> Design:
        """The columns that were fitted, given those that the user passed."""
        return design

    def _reported(
        self, fit: Estimable
    ) -> tuple[list[str], list[str], Callable[[Array], Array] | None]:
        """The slopes' names, notes on their columns, and any map to the coefficients to show."""
        names = list(getattr(self, "feature_names_in_", ()))
        names = names or [f"x{column}" for column in range(self.n_features_in_)]
        return names, column_notes(fit, names), None

    def _training_rows(self, X: Any, y: Any, sample_weight: Any) -> Design:
        return self._expand(
            as_design(self, X, y, sample_weight, several_targets=True, reset=False)[0]
        )

    def _estimable(self, output: int | None, design: Design | None = None) -> tuple[Estimable, int]:
        n_targets = self._require_plain_least_squares()
        if output is None and n_targets > 1:
            raise InputError(f"The model has {n_targets} targets: choose one with output=.")
        output = 0 if output is None else check_count("output", output, 0)
        if output >= n_targets:
            raise InputError(f"output is {output}, but the model has {n_targets} target(s).")
        if design is not None and design.n_targets != n_targets:
            raise InputError(f"y has {design.n_targets} targets, but the model has {n_targets}.")
        if self._moments is not None and output < self._moments.n_targets:
            return Estimable.of(self._moments, self._centred, output), output
        if design is None:
            raise InputError(
                "fit kept no summary of these rows, as they were wide, sparse or had many "
                "targets. Pass X and y to summary, or fit with partial_fit, which keeps one."
            )
        if isinstance(design, ArrayDesign):
            moments = precise_moments(design.with_targets(slice(output, output + 1)))
            return Estimable.of(moments, self._centred), output
        return Estimable.of(precise_moments(design), self._centred, output), output

    def summary(
        self,
        X: Any = None,
        y: Any = None,
        *,
        sample_weight: Any = None,
        cov: str = "classical",
        groups: Any = None,
        level: float = 0.95,
        weight_kind: str = "precision",
        terms: Mapping[str, Sequence[int]] | None = None,
        target: str = "y",
        output: int | None = None,
    ) -> RegressionSummary:
        """The coefficients with their standard errors, tests and intervals.

        Parameters
        ----------
        X, y, sample_weight
            The training data, which only robust errors need.
        cov : "classical", "HC0", "HC1", "HC2", "HC3" or "cluster"
        groups : array
            Each row's cluster, for `cov="cluster"`.
        level : float
            The coverage of the confidence intervals.
        weight_kind : "precision" or "frequency"
            Whether weights are inverse variances, as in weighted least squares, or repeat counts.
        terms : dict
            Names for sets of column indices; each set gets an F test.
        target : str
            The target's name in the heading.
        output : int
            Which target to summarise, if there are several.
        """
        self._require_fitted()
        check_choice("cov", cov, COVARIANCES)
        level, frequency = _check_level(level), _is_frequency(weight_kind)
        if groups is not None and cov != "cluster":
            raise InputError('groups are used only with cov="cluster".')
        if X is None and cov != "classical":
            raise InputError(f"{cov} errors need the residuals: call summary(X, y, cov={cov!r}).")
        design = None if X is None else self._training_rows(X, y, sample_weight)
        with use_threads(self.n_jobs), blas_for(self.n_features_in_):
            fit, output = self._estimable(output, design)
            robust = None
            if design is not None and cov != "classical":
                robust = sandwich(fit, design, output, cov, frequency, groups)
            names, notes, convert = self._reported(fit)
            for name, columns in (terms or {}).items():
                if not set(columns) <= set(range(len(names))):
                    raise InputError(
                        f"The term {name!r} must list columns from 0 to {len(names) - 1}."
                    )
            return summarise(
                fit,
                names,
                notes,
                target=target,
                level=level,
                frequency=frequency,
                cov=cov,
                robust=robust,
                terms=terms or {},
                convert=convert,
            )

    def predict_interval(
        self,
        X: Any,
        level: float = 0.95,
        kind: str = "prediction",
        *,
        sample_weight: Any = None,
        weight_kind: str = "precision",
        output: int | None = None,
    ) -> Array:
        """The lower and upper ends of an interval for each row, with shape (n_rows, 2).

        A "prediction" interval covers a new observation, whose precision is `sample_weight`;
        a "confidence" interval covers its mean. A row that breaks a dependence among the training
        columns gets (-inf, inf): the data says nothing about it.
        """
        self._require_fitted()
        check_choice("kind", kind, ("prediction", "confidence"))
        level, frequency = _check_level(level), _is_frequency(weight_kind)
        fit, output = self._estimable(output)
        if fit.degrees(frequency) <= 0:
            raise InputError("Intervals need more rows than estimable coefficients.")
        design = ArrayDesign(check_features(self, X, reset=False))
        centre = self.predict(X).reshape(design.n_rows, -1)[:, output]
        with use_threads(self.n_jobs), blas_for(self.n_features_in_):
            variances = np.concatenate(self._expand(design).reduce(_mean_variances, fit.columns))
        weight = check_weights(sample_weight, design.n_rows)
        with np.errstate(divide="ignore", invalid="ignore"):
            if kind == "prediction":
                variances += 1.0 if weight is None else 1.0 / weight
            margin = np.where(
                np.isinf(variances), np.inf, np.sqrt(variances * fit.variance(frequency))
            )
        margin *= special.stdtrit(fit.degrees(frequency), 0.5 + level / 2)
        return np.column_stack((centre - margin, centre + margin))

    def diagnostics(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, output: int | None = None
    ) -> Diagnostics:
        """Leverage, studentised residuals, Cook's distance and tests, for the training data."""
        self._require_fitted()
        design = self._training_rows(X, y, sample_weight)
        with use_threads(self.n_jobs), blas_for(self.n_features_in_):
            fit, output = self._estimable(output, design)
            return diagnose(fit, design, output)
