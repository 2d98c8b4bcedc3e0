"""Fitted estimators as ONNX operators.

Only core operators are used: those made for linear models and SVMs hold float32 coefficients.
"""

import math
from itertools import combinations
from typing import Any

import numpy as np

from marginfit.core.dense import dense
from marginfit.core.errors import InputError, TooLargeError
from marginfit.core.monomials import Monomials
from marginfit.core.types import Array
from marginfit.estimators.margin import one_against_one
from marginfit.workflow.onnx_graph import DOUBLE, Graph

# The format holds 2 GiB in all.
_MOST_VALUES = 240_000_000
# Support vectors are met so many at a time, which bounds the memory of a row.
_BLOCK = 256


def scores(graph: Graph, X: str, estimator: Any) -> str:
    """A column for each target or class, or for each pair of classes of a kernel machine."""
    if hasattr(estimator, "monomials_"):
        stable = np.atleast_2d(estimator.stable_coef_)
        return _linear(graph, _expand(graph, X, estimator.monomials_), stable[:, 1:], stable[:, 0])
    if hasattr(estimator, "coef_"):
        return _linear(graph, X, estimator.coef_, estimator.intercept_)
    if hasattr(estimator, "support_vectors_"):
        return graph("Add", _kernel_sums(graph, X, estimator), estimator.intercept_)
    raise InputError(f"A {type(estimator).__name__} holds no fitted model that ONNX can express.")


def _require_room(n_values: int, remedy: str) -> None:
    if n_values > _MOST_VALUES:
        size = f"{8 * n_values / 2**30:.1f} GiB"
        raise TooLargeError(f"This model needs {size} in ONNX, whose files hold 2 GiB. {remedy}")


def _linear(graph: Graph, X: str, coef: Any, intercept: Any) -> str:
    _require_room(math.prod(coef.shape), "Use fewer columns.")
    product = graph("MatMul", X, np.atleast_2d(dense(coef)).T)
    return graph("Add", product, np.atleast_1d(intercept).astype(np.float64))


def _expand(graph: Graph, X: str, monomials: Monomials) -> str:
    """The terms, a degree at a time."""
    centred = graph("Sub", X, monomials.shift)
    terms = first = graph("Div", centred, graph("Expand", monomials.scale, graph("Shape", X)))
    degrees = np.array([len(term) for term in monomials.factors()])
    for degree in range(2, degrees.max() + 1):
        parents = graph("Gather", terms, monomials.parents[degrees == degree], axis=1)
        variables = graph("Gather", first, monomials.variables[degrees == degree], axis=1)
        terms = graph("Concat", terms, graph("Mul", parents, variables), axis=1)
    return terms


def _problem_coefficients(estimator: Any) -> Array:
    """The coefficient of each support vector (row) in each problem (column)."""
    coef = dense(estimator.dual_coef_)
    if len(coef) == 1 or estimator.n_components is not None:
        return coef.T
    starts = np.concatenate([[0], np.cumsum(estimator.n_support_)])
    spread = np.zeros((coef.shape[1], len(estimator.intercept_)))
    for pair, (first, second) in enumerate(combinations(range(len(starts) - 1), 2)):
        for own, line in ((first, second - 1), (second, first)):
            vectors = slice(starts[own], starts[own + 1])
            spread[vectors, pair] = coef[line, vectors]
    return spread


def _kernel_sums(graph: Graph, X: str, estimator: Any) -> str:
    if estimator.kernel not in ("rbf", "laplacian", "poly", "sigmoid"):
        raise InputError("ONNX cannot hold a precomputed kernel, or one that is a function.")
    (n_vectors, width), n_problems = estimator.support_vectors_.shape, len(estimator.intercept_)
    _require_room(n_vectors * (width + n_problems), "Fit with fewer rows, or with landmarks.")
    vectors, coef = dense(estimator.support_vectors_), _problem_coefficients(estimator)
    if estimator.kernel == "rbf" and n_vectors:
        # Distances are found from products, which would cancel far from the origin.
        centre = vectors.mean(axis=0)
        X, vectors = graph("Sub", X, centre), vectors - centre
    size = max(1, _BLOCK // width) if estimator.kernel == "laplacian" else _BLOCK
    n_blocks = max(1, -(-n_vectors // size))
    # The last block is filled with copies of a vector, whose coefficients are zero.
    vectors = vectors if n_vectors else np.zeros((1, width))
    vectors = np.pad(vectors, [(0, n_blocks * size - len(vectors)), (0, 0)], "edge")
    coef = np.pad(coef, [(0, n_blocks * size - n_vectors), (0, 0)])

    body = graph.inner()
    total = body.input(None, DOUBLE, [None, n_problems])
    block = body.input(None, DOUBLE, [width, size])
    weights = body.input(None, DOUBLE, [size, n_problems])
    tile = _tile(graph, body, X, block, estimator)
    body.output(None, body("Add", total, body("MatMul", tile, weights)), DOUBLE, [None, n_problems])
    shape = graph("Concat", graph("Shape", X, end=1), [n_problems], axis=0)
    return graph(
        "Scan",
        graph("Expand", 0.0, shape),
        vectors.reshape(n_blocks, size, width).mT,
        coef.reshape(n_blocks, size, n_problems),
        body=body.finish("block of support vectors"),
        num_scan_inputs=2,
    )


def _tile(graph: Graph, body: Graph, X: str, block: str, estimator: Any) -> str:
    """The kernel of each row with each column of the block."""
    gamma = float(estimator.gamma_)
    if estimator.kernel == "laplacian":
        gaps = body("Sub", graph("Unsqueeze", X, [2]), block)
        distances = body("ReduceSum", body("Abs", gaps), [1], keepdims=0)
        return body("Exp", body.scale("Mul", distances, -gamma))
    if estimator.kernel == "rbf":
        own = graph.scale("Mul", graph("ReduceSum", graph("Mul", X, X), [1]), gamma)
        theirs = body.scale("Mul", body("ReduceSum", body("Mul", block, block), [0]), gamma)
        products = body("MatMul", graph.scale("Mul", X, 2 * gamma), block)
        return body("Exp", body("Sub", body("Sub", products, own), theirs))
    products = body("MatMul", graph.scale("Mul", X, gamma), block)
    shifted = body("Add", products, float(estimator.coef0))
    if estimator.kernel == "sigmoid":
        return body("Tanh", shifted)
    return body("Pow", shifted, float(estimator.degree))


def winners_and_logits(
    graph: Graph, values: str, estimator: Any, break_ties: bool
) -> tuple[str, str]:
    """The position of each row's class, and scores whose softmax gives the probabilities."""
    n_classes = len(estimator.classes_)
    if n_classes == 2:
        logits = graph("Mul", values, np.array([-0.5, 0.5]))
    elif not hasattr(estimator, "decision_function_shape"):
        logits = values
    else:
        return _votes(graph, values, n_classes, break_ties)
    return graph("ArgMax", logits, axis=1, keepdims=0), logits


def _votes(graph: Graph, values: str, n_classes: int, break_ties: bool) -> tuple[str, str]:
    """What `estimators.votes.Votes` makes of the decision values of the pairs."""
    signs = one_against_one(n_classes)
    pairs = np.nonzero(signs)[1].reshape(n_classes, -1)
    own_signs = np.take_along_axis(signs, pairs, axis=1)
    duels = graph("Mul", graph("Gather", values, pairs, axis=1), own_signs)
    # A value of zero is a win for the second class of a pair.
    tied = graph("And", graph("Equal", duels, 0.0), own_signs < 0)
    wins = graph("Cast", graph("Or", graph("Greater", duels, 0.0), tied), to=DOUBLE)
    votes = graph("ReduceSum", wins, [2], keepdims=0)
    if break_ties:
        confidence = graph("ReduceSum", duels, [2], keepdims=0)
        bound = graph("Mul", graph("Add", graph("Abs", confidence), 1.0), 3.0)
        votes = graph("Add", votes, graph("Div", confidence, bound))
    winners = graph("ArgMax", votes, axis=1, keepdims=0)
    worst = graph("ReduceMin", duels, [2], keepdims=0)
    best = graph("GatherElements", worst, graph("Unsqueeze", winners, [1]), axis=1)
    logits = graph("Min", graph("Mul", graph("Sub", worst, best), 0.5), -1e-12)
    return winners, graph("Mul", logits, graph("Gather", 1 - np.eye(n_classes), winners))
