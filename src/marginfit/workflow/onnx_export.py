"""Models as ONNX files, which predict without Python."""

import json
from typing import TYPE_CHECKING, Any

import numpy as np

from marginfit import __version__
from marginfit.core.errors import InputError
from marginfit.estimators.linear import CertifiedEstimator
from marginfit.io.paths import PathLike
from marginfit.io.write import atomic_write
from marginfit.workflow.features import CategoryFeature
from marginfit.workflow.onnx_encoding import ROWS, encode
from marginfit.workflow.onnx_estimators import scores, winners_and_logits
from marginfit.workflow.onnx_graph import DOUBLE, STRING, Graph
from marginfit.workflow.table_model import TableModel
from marginfit.workflow.target import ClassTarget

if TYPE_CHECKING:
    import onnx


def export_onnx(model: Any, path: PathLike | None = None) -> "onnx.ModelProto":
    """A model as an ONNX graph in double precision, which is also written to `path` if given.

    Parameters
    ----------
    model : TableModel or a fitted estimator
        A table model has an input for each column, under its name; an estimator has the one
        input `X`. The output `prediction` is an amount, or a class as text. For classes, a table
        model adds `probabilities`, and an estimator `scores`.
    path : str or Path, optional
    """
    if isinstance(model, TableModel):
        graph, title = Graph(model.encoding.columns), model.title
        facts = _table_model(graph, model)
    elif isinstance(model, CertifiedEstimator) and model.__sklearn_is_fitted__():
        graph, title = Graph(), type(model).__name__
        facts = _estimator(graph, model)
    else:
        raise InputError(
            f"Export takes a table model or a fitted marginfit estimator, and this "
            f"{type(model).__name__} is neither."
        )
    metadata = {name: json.dumps(value) for name, value in facts.items()}
    exported = graph.model(title, metadata, producer_name="marginfit", producer_version=__version__)
    if path is not None:
        with atomic_write(path) as file:
            file.write(exported.SerializeToString())
    return exported


def _texts(values: Any) -> Any:
    return np.array([str(value) for value in values], dtype=object)


def _table_model(graph: Graph, model: TableModel) -> dict[str, Any]:
    encoding, target = model.encoding, model.encoding.target
    if not encoding.columns:
        raise InputError("A baseline uses no column, so there is nothing to export.")
    X, unusable = encode(graph, encoding)
    values = scores(graph, X, model.estimator)

    def where_usable(matrix: str) -> str:
        return matrix if unusable is None else graph("Where", unusable, np.nan, matrix)

    levels = {
        each.name: each.levels for each in encoding.features if isinstance(each, CategoryFeature)
    }
    facts = {"target": target.name, "levels": levels}
    if not isinstance(target, ClassTarget):
        amounts = graph("Add", graph.scale("Mul", values, target.scale), float(target.centre))
        amounts = where_usable(graph("Exp", amounts) if target.log else amounts)
        about = "NaN for a row that can have none."
        graph.output("prediction", graph("Squeeze", amounts, [1]), DOUBLE, [ROWS], about)
        return facts
    winners, logits = winners_and_logits(graph, values, model.estimator, break_ties=True)
    if unusable is not None:
        winners = graph("Where", graph("Squeeze", unusable, [1]), np.array(-1), winners)
    names = graph("Gather", _texts([*target.levels, ""]), winners)
    graph.output("prediction", names, STRING, [ROWS], "Empty for a row that can have none.")
    shares = where_usable(graph("Softmax", graph.scale("Div", logits, model.temperature), axis=1))
    about = "In the order of the classes in the metadata."
    graph.output("probabilities", shares, DOUBLE, [ROWS, len(target.levels)], about)
    return facts | {"classes": target.levels}


def _estimator(graph: Graph, estimator: Any) -> dict[str, Any]:
    values = scores(graph, graph.input("X", DOUBLE, [ROWS, estimator.n_features_in_]), estimator)
    facts = {"columns": list(getattr(estimator, "feature_names_in_", ()))}
    if hasattr(estimator, "classes_"):
        break_ties = getattr(estimator, "break_ties", False)
        winners, _ = winners_and_logits(graph, values, estimator, break_ties)
        classes = _texts(estimator.classes_)
        graph.output("prediction", graph("Gather", classes, winners), STRING, [ROWS])
        graph.output("scores", values, DOUBLE, [ROWS, np.size(estimator.intercept_)])
        return facts | {"classes": classes.tolist()}
    coef = getattr(estimator, "coef_", None)
    # A kernel machine's row of slopes, or a sparsified one, is still for one target.
    if isinstance(coef, np.ndarray) and coef.ndim == 2 and not hasattr(estimator, "kernel"):
        graph.output("prediction", values, DOUBLE, [ROWS, len(coef)])
    else:
        graph.output("prediction", graph("Squeeze", values, [1]), DOUBLE, [ROWS])
    return facts
