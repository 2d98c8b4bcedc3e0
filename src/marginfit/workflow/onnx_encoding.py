"""An `Encoding` as ONNX operators: from one input for each column to the matrix X."""

import numpy as np

from marginfit.workflow.cells import MICROSECONDS_A_DAY, numeric_marks
from marginfit.workflow.encoding import Encoding
from marginfit.workflow.features import CategoryFeature, NumberFeature
from marginfit.workflow.onnx_graph import DOUBLE, INT64, STRING, Graph

ROWS = "rows"
_NO_TIME = np.array(np.iinfo(np.int64).min)


def encode(graph: Graph, encoding: Encoding) -> tuple[str, str | None]:
    """X, and a column that is true for each row that can have no prediction."""
    if (block := encoding.sparse) is not None:
        about = "Column j is the feature with index j."
        return graph.input(block.name, DOUBLE, [ROWS, block.width], about), None
    blocks, faults = [], []
    for feature in encoding.features:
        if isinstance(feature, CategoryFeature):
            columns, missing = _category(graph, feature, encoding.na)
        else:
            columns, missing, invalid = _number(graph, feature, encoding.na)
            faults.append(invalid)
        blocks += columns
        faults += [missing] * (encoding.missing != "impute")
    X = graph("Concat", *blocks, axis=1)
    if products := encoding.products():
        factors = (graph("Gather", X, side, axis=1) for side in np.array(products).T)
        X = graph("Concat", X, graph("Mul", *factors), axis=1)
    if not faults:
        return X, None
    marks = graph("Cast", graph("Concat", *faults, axis=1), to=DOUBLE)
    return X, graph("Greater", graph("ReduceSum", marks, [1]), 0.0)


def _number(
    graph: Graph, feature: NumberFeature, na: tuple[str, ...]
) -> tuple[list[str], str, str]:
    """The feature's columns, and which cells are missing and which invalid."""
    if feature.origin is None:
        given = graph.input(feature.name, DOUBLE, [ROWS], "A number; NaN if missing.")
        values = graph("Unsqueeze", given, [1])
        missing = graph("IsNaN", values)
        for mark in numeric_marks(na):
            missing = graph("Or", missing, graph("Equal", values, mark))
        invalid = graph("IsInf", values)
        if feature.log:
            invalid = graph("Or", invalid, graph("LessOrEqual", values, 0.0))
            values = graph("Log", values)
        invalid = graph("And", invalid, graph("Not", missing))
    else:
        about = "Microseconds since 1970; the least int64 (NaT) if missing."
        times = graph("Unsqueeze", graph.input(feature.name, INT64, [ROWS], about), [1])
        missing, invalid = graph("Equal", times, _NO_TIME), graph("Less", times, _NO_TIME)
        values = graph("Sub", graph("Cast", times, to=DOUBLE), float(feature.origin))
        values = graph.scale("Div", values, MICROSECONDS_A_DAY)
    filled = graph("Where", graph("Or", missing, invalid), float(feature.fill), values)
    columns = [graph.scale("Div", graph("Sub", filled, float(feature.centre)), feature.scale)]
    if feature.flag_missing:
        columns.append(graph("Cast", missing, to=DOUBLE))
    return columns, missing, invalid


def _category(graph: Graph, feature: CategoryFeature, na: tuple[str, ...]) -> tuple[list[str], str]:
    """The feature's indicators, and which cells are missing."""
    given = graph.input(feature.name, STRING, [ROWS], "A level; empty if missing.")
    # Splitting no times trims spaces, but gives no column at all if every cell is blank.
    trimmed = graph("StringSplit", given, maxsplit=0)
    padded = graph("Concat", trimmed, graph("Unsqueeze", given, [1]), axis=1)
    blank = graph("RegexFullMatch", given, pattern=r"\s*")
    codes = feature.codes_of_levels() | dict.fromkeys(["", *na], -1)
    found = graph(
        "LabelEncoder",
        graph("Gather", padded, np.array(0), axis=1),
        keys_strings=list(codes),
        values_int64s=list(codes.values()),
        default_int64=feature.unseen_code,
    )
    found = graph("Where", blank, np.array(-1), found)
    missing = graph("Unsqueeze", graph("Less", found, np.array(0)), [1])
    return [graph("Gather", feature.indicators(), found)], missing
