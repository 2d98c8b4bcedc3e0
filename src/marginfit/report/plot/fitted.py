"""A fitted estimator with the names of its columns, however it was wrapped."""

from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from marginfit.core.errors import InputError
from marginfit.workflow.table_model import TableModel
from marginfit.workflow.target import NumberTarget


def unwrap(model: Any) -> tuple[Any, Pipeline | None]:
    """The estimator in a table model, a search or a pipeline, and any steps that precede it."""
    if isinstance(model, TableModel):
        return model.estimator, None
    if not hasattr(model, "fit"):
        raise InputError(f"This plot takes a fitted model, not a {type(model).__name__}.")
    check_is_fitted(model)
    model = getattr(model, "best_estimator_", model)
    if isinstance(model, Pipeline):
        return model[-1], model[:-1] if len(model) > 1 else None
    return model, None


def linear_part(model: Any) -> Any:
    """The estimator itself or, for a penalised polynomial, the one fitted to its monomials."""
    estimator, _ = unwrap(model)
    return getattr(estimator, "estimator_", None) or estimator


def coefficient_names(model: Any) -> list[str]:
    """The name of each coefficient."""
    estimator, steps = unwrap(model)
    if hasattr(estimator, "term_names_"):
        return estimator.term_names_
    if isinstance(model, TableModel):
        return model.encoding.names
    if steps is not None and all(hasattr(step, "get_feature_names_out") for step in steps):
        return [str(name) for name in steps.get_feature_names_out()]
    names = [str(name) for name in getattr(estimator, "feature_names_in_", ())]
    return names or [f"x{column}" for column in range(estimator.n_features_in_)]


def target_scale(model: Any) -> float:
    """The size, in the target's units, of one unit of what the estimator predicts."""
    target = model.encoding.target if isinstance(model, TableModel) else None
    return target.scale if isinstance(target, NumberTarget) else 1.0


def lacking(model: Any, what: str, remedy: str) -> InputError:
    """The error for a plot that does not suit a model."""
    name = model.title if isinstance(model, TableModel) else type(model).__name__
    return InputError(f"{name} has no {what}. {remedy}")
