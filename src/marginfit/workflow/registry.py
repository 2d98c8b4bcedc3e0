"""The models that `--model` names, from the simplest to the most flexible."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from marginfit.core.errors import InputError
from marginfit.workflow import tuning
from marginfit.workflow.learning import Style
from marginfit.workflow.options import TASKS, TableOptions, flag
from marginfit.workflow.splits import FOLDS
from marginfit.workflow.training import Training
from marginfit.workflow.wording import series

AMOUNTS = ("regression",)


class Model(NamedTuple):
    """One entry of the registry.

    Attributes
    ----------
    fit : callable
        From the training rows, and whether to show progress, to a tuned estimator.
    tasks : tuple of str
    style : Style
        The encoding that it wants.
    missing : str
        What it does with incomplete rows, unless told.
    own_options : tuple of str
        Options that it accepts and some other models do not.
    n_folds : int
        If moments are all that it needs of a long table, of how many folds.
    """

    title: str
    fit: Callable[[Training, bool], tuning.Tuned]
    tasks: tuple[str, ...] = TASKS
    style: Style = Style()
    missing: str = "impute"
    own_options: tuple[str, ...] = ()
    n_folds: int = 0

    def style_for(self, options: TableOptions) -> Style:
        """Polynomials standardise inside, and give their coefficients in raw monomials."""
        return self.style if options.degree is None else Style(standardise=False)


_penalised = partial(Model, tasks=AMOUNTS, own_options=("degree",), n_folds=FOLDS)
MODELS = {
    "baseline": Model("Baseline", tuning.fit_baseline, style=Style(standardise=False)),
    "median": Model(
        "Median", partial(tuning.fit_baseline, median=True), AMOUNTS, Style(standardise=False)
    ),
    "ols": Model(
        "Least squares",
        tuning.fit_least_squares,
        AMOUNTS,
        Style(standardise=False),
        missing="drop",
        own_options=("degree", "cluster_by", "cov", "weight_kind"),
        n_folds=1,
    ),
    "ridge": _penalised("Ridge regression", tuning.fit_ridge),
    "lasso": _penalised("Lasso", tuning.fit_lasso),
    "elastic-net": _penalised("Elastic net", tuning.fit_elastic_net),
    "linear-svm": Model("Linear SVM", tuning.fit_linear_svm),
    "sgd": Model("Gradient descent", tuning.fit_sgd, own_options=("batch_size",)),
    "svm": Model(
        "RBF kernel SVM", tuning.fit_svm, style=Style(every_level=True), own_options=("landmarks",)
    ),
}
FEATURELESS = ("baseline", "median")
DEFAULT_MODEL = {"regression": "ols", "classification": "svm"}


def special_options(options: TableOptions) -> list[str]:
    """The options given that only some models accept."""
    names = dict.fromkeys(name for model in MODELS.values() for name in model.own_options)
    return [name for name in names if getattr(options, name) != getattr(TableOptions, name)]


def require_own_options(name: str, options: TableOptions) -> None:
    """Raise if an option was given that this model would ignore."""
    for option in special_options(options):
        if option not in MODELS[name].own_options:
            takers = series(key for key, model in MODELS.items() if option in model.own_options)
            raise InputError(
                f"{flag(option)} is for --model {takers}, not {name}. Change one or the other."
            )
