"""Plots of fitted models, on Matplotlib axes.

A model is an estimator, a `Pipeline` or `GridSearchCV` that ends in one, or a `TableModel`, which
takes a table or a file in place of X and y. Each function draws on `ax`, or on a new figure, and
returns the axes.
"""

from marginfit.report.plot.classes import confusion, roc
from marginfit.report.plot.columns import correlation
from marginfit.report.plot.errors import residuals
from marginfit.report.plot.geometry import decision_boundary, fitted_curve
from marginfit.report.plot.slopes import coefficients, reliance, selection
from marginfit.report.plot.steps import descent, descent_steps
from marginfit.report.plot.tuning import comparison, cv_curve, degrees, path, search_surface

__all__ = [
    "coefficients",
    "comparison",
    "confusion",
    "correlation",
    "cv_curve",
    "decision_boundary",
    "degrees",
    "descent",
    "descent_steps",
    "fitted_curve",
    "path",
    "reliance",
    "residuals",
    "roc",
    "search_surface",
    "selection",
]
