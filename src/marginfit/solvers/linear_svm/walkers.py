"""The two ways of taking Newton's passes over a design.

`StreamWalker` needs only `Design.reduce` and holds nothing for each row. `MemoryWalker` keeps
the residuals, and updates the Gram matrix from the rows that change.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from marginfit.core.design import ArrayDesign, Block, Design, merge_all
from marginfit.core.jit import jit
from marginfit.core.threads import checkpoint, map_tasks, split_range, thread_count
from marginfit.core.types import Array
from marginfit.solvers.linear_svm.control import DIRECTION, MODEL, reset_sums
from marginfit.solvers.linear_svm.matrix import multiply, operands
from marginfit.solvers.linear_svm.passes import (
    N_BINS,
    Rows,
    Sums,
    classify,
    dual_variables,
    measure,
    new_rows,
    new_scratch,
    new_sums,
    probe,
)
from marginfit.solvers.linear_svm.survey import Survey, row_weights

Result = TypeVar("Result")

# Multiply-adds between two chances for Ctrl-C, and the values that are worth a thread.
_WORK_PER_CALL = 2**31
_VALUES_PER_LANE = 2**18
# A step below this share of the model only refines it.
_REFINEMENT = 1e-9

_multiply = jit(multiply)


def new_bins() -> Array:
    """Empty bins for the kinks along a line."""
    return np.zeros((N_BINS + 1, 4))


def _measure_range(
    matrix: tuple[Any, Any], shift: Array, rows: Rows, span: slice, state: Any, sums: Sums
) -> float:
    stored = len(shift) if matrix[1] is None else 4 * len(matrix[1][0]) // len(rows.y)
    most_rows = max(64, _WORK_PER_CALL // (64 + stored * (stored if len(sums.gram) else 8)))
    worst, scratch = 0.0, new_scratch(span.stop - span.start, len(sums.gram))
    for top in range(span.start, span.stop, most_rows):
        checkpoint()
        bottom = min(top + most_rows, span.stop)
        worst = max(worst, measure(*matrix, shift, rows, top, bottom, state, sums, *scratch))
    return worst


class MemoryWalker:
    """Passes over rows in memory, with each thread keeping the sums of its own lane of them."""

    def __init__(self, design: ArrayDesign, survey: Survey, state: Any, width: int) -> None:
        X = design.by_rows
        self.matrix, self.shift, self.state = operands(X), survey.shift, state
        weight = np.ones(design.n_rows) if design.weight is None else design.weight
        self.rows = new_rows(design.y[:, 0], weight, state["positive"])
        values = X.size * (2 if design.is_sparse else 1)
        # Adding up the lanes' Gram matrices must cost less than the threads save.
        most_lanes = values // (_VALUES_PER_LANE + width**2)
        self.lanes = split_range(design.n_rows, min(thread_count(), most_lanes))
        self.sums = [new_sums(design.n_columns, width) for _ in self.lanes]

    def _each_lane(self, function: Callable[[int], Result]) -> list[Result]:
        return map_tasks(function, range(len(self.lanes)))

    def probe(self, points: Array) -> Array:
        """The kinks along the direction."""
        direction, state = points[DIRECTION], self.state
        if not state["searching"] and not direction[:-1].any():
            self.rows.motion.fill(direction[-1])
            return new_bins()

        def probe_lane(lane: int) -> Array:
            span, bins = self.lanes[lane], new_bins()
            probe(
                *self.matrix, self.shift, self.rows, span.start, span.stop, direction, state, bins
            )
            return bins

        return merge_all(self._each_lane(probe_lane))

    def measure(self, points: Array) -> tuple[Sums, float]:
        """The sums at the end of the step, and the largest shortfall in the band."""

        def measure_lane(lane: int) -> float:
            sums, span = self.sums[lane], self.lanes[lane]
            reset_sums(self.state, sums)
            return _measure_range(self.matrix, self.shift, self.rows, span, self.state, sums)

        worst = max(self._each_lane(measure_lane))
        return merge_all(self.sums), worst

    def duals(self) -> tuple[Array, Array]:
        """The support and its dual variables, at the last point measured."""
        return dual_variables(self.rows, self.state)


def _block_rows(block: Block, shift: Array, terms: list[Array], state: Any) -> Rows:
    """The block's rows under the sum of the terms, which are subtracted one by one."""
    rows = new_rows(block.y[:, 0], row_weights(block), state["positive"])
    for term in terms:
        if term.any():
            _multiply(*operands(block.X), shift, term, 0, rows.motion)
            np.subtract(rows.residual, rows.motion, out=rows.residual)
    rows.motion.fill(0.0)
    return rows


def _probe_block(
    block: Block, shift: Array, terms: list[Array], direction: Array, states: Array
) -> Array:
    rows, bins = _block_rows(block, shift, terms, states[0]), new_bins()
    probe(*operands(block.X), shift, rows, 0, len(rows.y), direction, states[0], bins)
    return bins


def _stepped_rows(
    block: Block, shift: Array, terms: list[Array], direction: Array, states: Array
) -> Rows:
    """The rows before the step, in the slots that they had then."""
    rows = _block_rows(block, shift, terms, states[0])
    classify(rows, states[1])
    if direction.any():
        _multiply(*operands(block.X), shift, direction, 0, rows.motion)
    return rows


def _measure_block(
    block: Block, shift: Array, terms: list[Array], direction: Array, states: Array, width: int
) -> tuple[Sums, list[float]]:
    rows, sums = _stepped_rows(block, shift, terms, direction, states), new_sums(len(shift), width)
    span = slice(0, len(rows.y))
    return sums, [_measure_range(operands(block.X), shift, rows, span, states[0], sums)]


def _block_duals(
    block: Block, shift: Array, terms: list[Array], direction: Array, states: Array
) -> list[tuple[Array, Array]]:
    rows = _stepped_rows(block, shift, terms, direction, states)
    classify(rows, states[0])
    support, duals = dual_variables(rows, states[0])
    return [(support + block.start, duals)]


class StreamWalker:
    """Passes over any design, which compute the residuals anew each time.

    The model is held as an anchor plus the refinements made since. Rounding in the anchor's
    products is then the same in every pass, so refinements can correct for it.
    """

    def __init__(self, design: Design, survey: Survey, state: Any, width: int) -> None:
        self.design, self.shift, self.state, self.width = design, survey.shift, state, width
        self.scale = np.append(np.sqrt(survey.variance), 1.0)
        self.terms = [np.zeros(design.n_columns + 1)] * 2
        self.previous = state.copy()

    def _arguments(self, points: Array) -> tuple[Array, list[Array], Array, Array]:
        states = np.array([self.state, self.previous])
        states["fresh"] = True
        return self.shift, self.terms, points[DIRECTION].copy(), states

    def probe(self, points: Array) -> Array:
        """The kinks along the direction."""
        if not self.state["searching"]:
            return new_bins()
        return self.design.reduce(_probe_block, *self._arguments(points))

    def measure(self, points: Array) -> tuple[Sums, float]:
        """The sums at the end of the step, and the largest shortfall in the band."""
        self.last = self._arguments(points)
        sums, worst = self.design.reduce(_measure_block, *self.last, self.width)
        self.previous = self.state.copy()
        anchor, rest = self.terms[0], self.terms[1] + self.state["step"] * points[DIRECTION]
        refined = np.abs(rest) @ self.scale <= _REFINEMENT * (np.abs(anchor) @ self.scale)
        self.terms = [anchor, rest] if refined else [points[MODEL].copy(), np.zeros(len(rest))]
        return sums, max(worst)

    def duals(self) -> tuple[Array, Array]:
        """The support and its dual variables, at the last point measured."""
        *arguments, states = self.last
        states["shares"] = self.state["shares"]
        supports, duals = zip(*self.design.reduce(_block_duals, *arguments, states), strict=True)
        return np.concatenate(supports), np.concatenate(duals)
