"""Exact solutions from a Gram matrix, by an active-set method.

Each round lets coordinate descent choose the free coefficients and their signs, and then solves
the linear system on them, stepping back to each sign change or bound on the way. The Cholesky
factor is updated from round to round and from alpha to alpha. A point is finished when no
coefficient at zero or at a bound should move, and the duality gap is within `tol`.

The factor's diagonal is damped at the level of rounding. Dependent columns then need no care: the
step runs along their null direction until one of them reaches zero and is dropped.
"""

from typing import Any, NamedTuple

import numpy as np

from marginfit.core.blas import at, move, routine
from marginfit.core.compile_hints import keep_small
from marginfit.core.jit import inner_fast, jit_fast
from marginfit.core.threads import blas_for, checkpoint
from marginfit.core.types import Array
from marginfit.solvers.lasso.cholesky import append, remove, solve_backward, solve_forward
from marginfit.solvers.lasso.penalty import (
    EPSILON,
    L1,
    L2,
    LOWER,
    ROUNDING,
    UPPER,
    best_value,
    duality_gap,
    excess,
    is_free,
)

# The columns of a table of records, which has one row for each alpha. The gap is absolute, and
# the noise is what rounding in the Gram matrix may add to it.
OBJECTIVE, GAP, NOISE, ROUNDS, IDLE_ROUNDS = range(5)

_LEAST_DAMPING = 64 * EPSILON
_RIDGE_TIGHTENING = 1e-6
_PANEL = 64
_FEWEST_IN_PANEL = 4  # Fewer columns join the factor faster one by one.
_MOST_SWEEPS = 50
_MOST_IDLE_ROUNDS = 30
_WORK_PER_CALL = 2**30  # Multiply-adds between two chances for Ctrl-C.

_add_multiple, _add_product = routine("daxpy"), routine("dsymv", "L")


class Stopping(NamedTuple):
    """The relative gap to reach, and the most rounds to spend on one alpha."""

    tol: float
    max_rounds: int


@inner_fast
def _update_pull(gram: Array, start: Array, w: Array, pull: Array, step: Array) -> float:
    """Set pull = Xᵀr at w from its value at another point; return the change in Σ s r²."""
    keep_small()
    m, moved, change = len(w), 0, 0.0
    move(m, at(start, (1, 0)), at(pull, 0))
    for j in range(m):
        step[j] = start[0, j] - w[j]
        moved += step[j] != 0
    if 2 * moved > m:
        _add_product(m, 1.0, gram, gram.shape[1], step, 1, 1.0, pull, 1)
    else:
        for j in range(m):
            if step[j] != 0:
                _add_multiple(m, step[j], at(gram, (j, 0)), 1, pull, 1)
    for j in range(m):
        change += step[j] * (pull[j] + start[1, j])
    return change


@inner_fast
def _sweep(
    gram: Array, terms: Array, alpha: float, norm: Array, slack: float, w: Array, pull: Array,
    everything: bool,
) -> int:  # fmt: skip
    """Coordinate descent, on all coefficients or on the blocked ones; count changes of status."""
    keep_small()
    changes = 0
    for j in range(len(w)):
        if abs(excess(pull[j], w[j], terms, j, alpha)) <= slack * norm[j]:
            continue
        was_free = is_free(w[j], terms, j, alpha)
        if everything or not was_free:
            value = best_value(pull[j] + gram[j, j] * w[j], gram[j, j], terms, j, alpha)
            changes += was_free != is_free(value, terms, j, alpha) or value * w[j] < 0
            _add_multiple(len(w), w[j] - value, at(gram, (j, 0)), 1, pull, 1)
            w[j] = value
    return changes


@inner_fast
def _advance(
    terms: Array, alpha: float, w: Array, order: Array, size: int, step: Array
) -> tuple[int, float]:
    """Move along `step` up to the first kink or bound; return its place, or -1, and the length."""
    keep_small()
    place, length, stop = -1, 1.0, 0.0
    for i in range(size):
        j = order[i]
        limit = terms[UPPER if step[i] > 0 else LOWER, j]
        if w[j] * np.sign(step[i]) <= 0 and alpha * terms[L1, j] > 0:
            limit = 0.0
        if abs(limit - w[j]) < length * abs(step[i]):
            place, length, stop = i, abs((limit - w[j]) / step[i]), limit
    for i in range(size):
        j = order[i]
        value = min(max(w[j] + length * step[i], terms[LOWER, j]), terms[UPPER, j])
        crossed = w[j] * np.sign(value) <= 0 and alpha * terms[L1, j] > 0
        w[j] = stop if i == place else 0.0 if crossed else value
    return place, length


@jit_fast
def _follow(
    gram: Array, terms: Array, start: Array, start_squares: float, null_squares: float,
    alphas: Array, tol: float, max_rounds: int, w: Array, factor: Array, order: Array,
    coefs: Array, records: Array, scratch: Array, marks: Array, has_ridge: bool, point: int,
    size: int, factored_alpha: float, stale_rounds: int, damping: float,
) -> tuple[int, int, float, int, float]:  # fmt: skip
    """Solve from `alphas[point]` on, for a bounded time; return the last five arguments."""
    keep_small()
    m, row_length = len(w), factor.shape[1]
    norm, pull, step, z = scratch[0], scratch[1], scratch[2], scratch[3]
    work, is_current = 0, False
    while True:
        alpha, record = alphas[point], records[point]
        if not is_current:
            squares = max(start_squares + _update_pull(gram, start, w, pull, step), 0.0)
            reach, travel = np.sqrt(null_squares), np.sqrt(start_squares)
            for j in range(m):
                reach += norm[j] * abs(w[j])
                travel += norm[j] * abs(w[j] - start[0, j])
            slack, noise = ROUNDING * reach, EPSILON * travel**2
        if record[ROUNDS] > 0 and not is_current:
            objective, gap, blocked = duality_gap(w, pull, squares, terms, alpha, norm, slack)
            # Written so that NaN counts as no progress.
            idle = record[ROUNDS] > 1 and not objective < record[OBJECTIVE] - noise
            record[OBJECTIVE], record[GAP], record[NOISE] = objective, gap, noise
            record[IDLE_ROUNDS] += idle
            # With a ridge the gap is the square of the coefficients' error, so ask for more.
            goal = tol * _RIDGE_TIGHTENING if has_ridge else tol
            if (
                (blocked == 0 and gap <= goal * objective)
                or record[ROUNDS] >= max_rounds
                or record[IDLE_ROUNDS] >= _MOST_IDLE_ROUNDS
            ):
                move(m, at(w, 0), at(coefs, (point, 0)))
                point += 1
                if point == len(alphas):
                    break
                is_current = True
                continue
        if work > _WORK_PER_CALL:
            break
        record[ROUNDS] += 1
        is_current = False

        # At a new alpha the old signs are the best guess, so the first round only solves.
        if record[ROUNDS] > 1 or size == 0:
            for sweep in range(_MOST_SWEEPS):
                changes = _sweep(gram, terms, alpha, norm, slack, w, pull, sweep > 0)
                work += m * (size + changes)
                if changes < (4 if sweep else 8 + size // 4) or work > _WORK_PER_CALL:
                    break

        # A factor with an earlier, larger ridge still gives descent. It is replaced once the
        # extra rounds have cost as much as that does.
        leaving = 0
        for i in range(size):
            leaving += not is_free(w[order[i]], terms, order[i], alpha)
        if has_ridge and alpha != factored_alpha:
            stale_rounds += 1
            if 48 * stale_rounds > size or not alpha < factored_alpha < 2 * alpha:
                size = 0
        if size == 0 or 4 * leaving > size + 32:
            size, factored_alpha, stale_rounds = 0, alpha, 0
        for j in range(m):
            marks[j], z[j] = is_free(w[j], terms, j, alpha), 0.0
        for i in range(size - 1, -1, -1):
            if marks[order[i]]:
                marks[order[i]] = 0
            else:
                remove(factor, size, order, i, z, step)
                size -= 1
        kept = wanted = size
        for j in range(m):
            if marks[j]:
                order[wanted] = j
                wanted += 1
        while size < wanted and work < 4 * _WORK_PER_CALL:
            count = 1 if wanted - size < _FEWEST_IN_PANEL else min(_PANEL, wanted - size)
            for i in range(size + count):
                for t in range(size, size + count):
                    factor[i, t] = gram[order[i], order[t]]
            for t in range(size, size + count):
                factor[t, t] += damping * factor[t, t] + factored_alpha * terms[L2, order[t]]
            work += count * size * size // 2
            is_definite = append(factor, size, count)
            for t in range(size, size + count):
                is_definite &= factor[t, t] ** 2 >= 0.5 * damping * gram[order[t], order[t]]
            if is_definite:
                size += count
            else:  # Rounding has made the matrix indefinite by more than the damping.
                size, kept, damping = 0, 0, min(16 * damping, 1.0)
                work += _WORK_PER_CALL // 16

        for i in range(size):
            z[i] = excess(pull[order[i]], w[order[i]], terms, order[i], alpha)
        solve_forward(size, factor, row_length, z, 1)
        # Where a newcomer merely repeats other columns, and gains nothing, send it back to zero.
        for i in range(kept, size):
            j, pivot = order[i], factor[i, i]
            repeats = pivot**2 < 16 * damping * gram[j, j] and alpha * terms[L1, j] > 0
            if repeats and abs(z[i]) * pivot <= slack * norm[j]:
                z[i] = -2 * w[j] * pivot
        while size > 0 and work < 6 * _WORK_PER_CALL:
            move(size, at(z, 0), at(step, 0))
            solve_backward(size, factor, row_length, step, 1)
            place, length = _advance(terms, alpha, w, order, size, step)
            work += 2 * size * size
            if place < 0:
                break
            for i in range(size):
                z[i] *= 1 - length
            remove(factor, size, order, place, z, step)
            size -= 1
        work += m * (size + 16)
    return point, size, factored_alpha, stale_rounds, damping


class ActiveSet:
    """A solver that keeps its coefficients and its factor from call to call.

    `gram` is XᵀSX for the first `len(correlation)` of its rows and columns, `correlation` is XᵀSy
    and `null_squares` is yᵀSy.
    """

    def __init__(self, gram: Array, correlation: Array, terms: Array, null_squares: float) -> None:
        self.null_squares = null_squares
        self.w = np.empty(0)
        self._factor = np.empty((0, 8))
        self._order = np.empty(0, np.int64)
        # The factor's size, its alpha, the rounds since that alpha, and its damping.
        self._state: list[Any] = [0, 0.0, 0, _LEAST_DAMPING]
        self.extend(gram, correlation, terms)

    def extend(self, gram: Array, correlation: Array, terms: Array) -> None:
        """Take on a problem whose first columns are those of the present one."""
        self.gram, self.terms = gram, terms
        self._start = np.zeros((2, len(correlation)))
        self._start[1] = correlation
        w, self.w = self.w, np.zeros(len(correlation))
        self.w[: len(w)] = w
        if len(self._order) < len(gram):
            size, factor, order = int(self._state[0]), self._factor, self._order
            # An odd number of cache lines to a row keeps a column from evicting itself.
            self._factor = np.empty((len(gram), (len(gram) + 7) // 16 * 16 + 8))
            self._order = np.empty(len(gram), np.int64)
            self._factor[:size, :size], self._order[:size] = factor[:size, :size], order[:size]

    def solve(
        self, alphas: Array, stopping: Stopping, measured: tuple[Array, float] | None = None
    ) -> tuple[Array, Array]:
        """The coefficients and the records for each alpha, starting from `w`.

        `measured` is XᵀSr and Σ s r² at `w`, where they are known better than `gram` gives them.
        """
        start, squares = self._start, self.null_squares
        if measured is not None:
            start, squares = np.array([self.w, measured[0]]), measured[1]
        coefs, records = np.empty((len(alphas), len(self.w))), np.zeros((len(alphas), 5))
        size = len(self.w)
        scratch, marks = np.empty((4, size)), np.empty(size, np.int64)
        np.sqrt(np.maximum(self.gram.diagonal()[:size], 0.0), out=scratch[0])
        has_ridge, point = bool(self.terms[L2].any()), 0
        with blas_for(min(size, 1000)):
            while point < len(alphas):
                checkpoint()
                point, *self._state = _follow(
                    self.gram, self.terms, start, squares, self.null_squares, alphas, *stopping,
                    self.w, self._factor, self._order, coefs, records, scratch, marks, has_ridge,
                    point, *self._state,
                )  # fmt: skip
        return coefs, records
