"""A path on the few columns that matter, checked against all the others.

The columns likely to be chosen at the next several alphas join a working set, which is solved
exactly. One product with X then checks all those solutions at once. Where no column outside the
set should move, the set's duality gap is that of the whole problem; otherwise the offenders join
and the path resumes from there.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from marginfit.core.jit import jit_fast
from marginfit.core.types import Array
from marginfit.solvers.lasso.active_set import GAP, OBJECTIVE, ROUNDS, Stopping
from marginfit.solvers.lasso.columns import GROUP, Columns
from marginfit.solvers.lasso.descent import Descent
from marginfit.solvers.lasso.penalty import L1, L2, LOWER, ROUNDING, UPPER, duality_gap
from marginfit.solvers.lasso.working_set import WorkingSet

_BATCH_VALUES = 2**22
_BATCH_SPAN = 0.55  # The smallest alpha of a batch, as a share of the largest.
_LIKELY = 0.85  # Columns join whose pull is expected to reach this share of their threshold.
_TIE = 1 + 1e-12  # A pull within rounding of its threshold is no violation.
_FEWEST_CANDIDATES = 100
_COPIES_MATTER_FROM = 600
_ROUGH_TOL = 1e-3


class Stretch(NamedTuple):
    """Consecutive points of a path: the coefficients of some columns, and their records."""

    columns: Array
    coefs: Array
    records: Array


@jit_fast
def _first_violation(pulls: Array, alphas: Array, gates: Array) -> int:
    for point in range(len(alphas)):
        count, limit = 0, _TIE * alphas[point]
        for j in range(pulls.shape[1]):
            pull, doubt = pulls[point, j], gates[2, j]
            count += (pull + doubt) * gates[0, j] > limit
            count += (doubt - pull) * gates[1, j] > limit
        if count:
            return point
    return len(alphas)


@jit_fast
def _raise_scores(
    pull: Array, earlier: Array, ahead: float, alpha: float, gates: Array, scores: Array
) -> None:
    """Raise scores to pull / threshold, with the pull extrapolated `ahead` steps if that is set."""
    per_alpha = 1 / max(alpha, 1e-300)
    for j in range(len(scores)):
        guess, doubt = pull[j] + ahead * (pull[j] - earlier[j]), gates[2, j]
        score = max((guess + doubt) * gates[0, j], (doubt - guess) * gates[1, j])
        scores[j] = max(scores[j], score * per_alpha)


def _highest(scores: Array, limit: int) -> Array:
    found = (scores > _LIKELY).nonzero()[0]
    if len(found) > limit:
        found = np.sort(found[scores[found].argpartition(-limit)[-limit:]])
    return found


class Screening:
    """One target's path over a working set.

    A column's score is its pull, the correlation with the residual, over the threshold at which
    it leaves zero. Its gates are 1 / threshold upwards and downwards (0 where it cannot move or
    needs no check), and the rounding error of its pull.
    """

    def __init__(self, columns: Columns, target: Array, terms: Array, stopping: Stopping) -> None:
        self._columns, self._target, self._terms = columns, target, terms
        self._stopping = stopping
        self._n_columns = terms.shape[1]
        self._most_alphas = min(GROUP, 1 + _BATCH_VALUES // max(self._n_columns, len(target)))
        self._rounding = ROUNDING * np.sqrt(target @ target)
        penalised = terms[L1] > 0
        self._always = ~penalised & (terms[LOWER] < terms[UPPER])
        self._gates = gates = np.zeros((3, self._n_columns))
        np.divide(1.0, terms[L1], out=gates[0], where=penalised & (terms[UPPER] > 0))
        np.divide(1.0, terms[L1], out=gates[1], where=penalised & (terms[LOWER] < 0))
        np.multiply(np.abs(columns.mean) - columns.norm, self._rounding, out=gates[2])

    def follow(self, alphas: Array, correlation: Array, start: Array | None) -> Iterator[Stretch]:
        """Solve for decreasing `alphas`, from the coefficients `start` or from zero."""
        batch = self._batch(alphas)
        scores = np.zeros(self._n_columns)
        if start is None:
            _raise_scores(correlation, correlation, 0.0, batch[-1], self._gates, scores)
        first = self._always.copy() if start is None else self._always | (start != 0)
        first[_highest(scores, _FEWEST_CANDIDATES)] = True
        members = first.nonzero()[0]
        working = WorkingSet(self._columns, self._target, self._terms, members, prefers_gram=False)
        if start is not None:
            working.solver.w[:] = start[members]

        spent, is_rough = 0, False
        while True:
            stopping = self._stopping._replace(tol=_ROUGH_TOL) if is_rough else self._stopping
            coefs, records = working.solve(batch, stopping)
            records[0, ROUNDS] += spent
            is_whole = len(working.members) == self._n_columns
            if is_whole:
                passed = len(batch)
            else:
                passed, pulls = self._check(working, batch, coefs, records, is_rough)
            if passed:
                yield Stretch(working.members, coefs[:passed], records[:passed])
            if passed == len(alphas):
                return
            solved, alphas = batch, alphas[passed:]
            batch, spent, is_rough = self._batch(alphas), 0, False
            if passed < len(solved):
                working.solver.w[:], spent = coefs[passed], int(records[passed, ROUNDS])
            if not is_whole:
                size = int(np.count_nonzero(coefs[-1]))
                growth = max(0, size - int(np.count_nonzero(coefs[0])))
                limit = _FEWEST_CANDIDATES + size * 4 // 5 + 2 * growth
                joined = self._renew(working, pulls, solved, passed, batch[-1], limit)
                # While the set still grows fast, an accurate solution on it would be wasted.
                is_rough = len(batch) == 1 and not passed and joined > 0.1 * size
                is_rough &= isinstance(working.solver, Descent)
                is_rough &= len(working.members) < self._n_columns

    def _batch(self, alphas: Array) -> Array:
        batch = alphas[: self._most_alphas]
        return batch[batch >= _BATCH_SPAN * batch[0]]

    def _check(
        self, working: WorkingSet, alphas: Array, coefs: Array, records: Array, is_rough: bool
    ) -> tuple[int, Array]:
        """How many of the solutions stand, and the pulls of all columns at each."""
        residuals = self._target - working.taken.times(coefs)
        pulls = self._columns.pulls(residuals)
        members, norm = working.members, self._columns.norm
        gates = self._gates[:2].take(members, axis=1)
        self._gates[:2, members] = 0.0
        point = 0
        while point < len(alphas):
            point += 0 if is_rough else _first_violation(pulls[point:], alphas[point:], self._gates)
            if point == len(alphas):
                break
            # Descent is only as exact as tol asks, so the violation may be harmless.
            is_final = records[point, ROUNDS] >= self._stopping.max_rounds
            if not is_final and (is_rough or not isinstance(working.solver, Descent)):
                break
            w, squares = np.zeros(self._n_columns), residuals[point] @ residuals[point]
            w[members] = coefs[point]
            objective, gap, _ = duality_gap(
                w, pulls[point], squares, self._terms, alphas[point], norm, self._rounding
            )
            if not is_final and gap > 0.5 * self._stopping.tol * objective:
                break
            records[point, [OBJECTIVE, GAP]] = objective, gap
            point += 1
        self._gates[:2, members] = gates
        return point, pulls

    def _renew(
        self, working: WorkingSet, pulls: Array, solved: Array, passed: int, goal: float, limit: int
    ) -> int:
        """Admit up to `limit` columns, the likeliest to move by alpha = `goal`; count them."""
        scores = np.zeros(self._n_columns)
        span = solved[0] - solved[-1]
        ahead = min((solved[-1] - goal) / span, 2.0) if span > 0 else 0.0
        _raise_scores(pulls[-1], pulls[0], 0.0, solved[-1], self._gates, scores)
        _raise_scores(pulls[-1], pulls[0], ahead, goal, self._gates, scores)
        if passed < len(solved):
            _raise_scores(pulls[passed], pulls[0], 0.0, solved[passed], self._gates, scores)
        members = working.members
        held = (working.solver.w != 0) | self._always[members]
        # Only progress frees slots, or columns could come and go for ever.
        held |= passed == 0
        scores[members[held]] = 0.0
        if len(members) < _COPIES_MATTER_FROM:
            wanted = _highest(scores, limit)
        else:
            wanted = _highest(scores * self._is_original, limit)
            if passed == 0 and len(wanted) == 0:
                wanted = _highest(scores, limit)
        is_new = np.zeros(self._n_columns, bool)
        is_new[wanted] = True
        spare = (~held & ~is_new[members]).nonzero()[0]
        is_new[members] = False
        new = is_new.nonzero()[0]
        working.admit(new, spare[scores[members[spare]].argsort()])
        return len(new)

    @cached_property
    def _is_original(self) -> Array:
        """False for later copies of a column, which a lasso never needs but text data is full of.

        Copies have equal scores against any vector. They are still checked like all others.
        """
        probe = np.random.default_rng(0).standard_normal((1, len(self._target)))
        marks = np.abs(self._columns.pulls(probe)[0]) * self._gates[:2].max(axis=0)
        _, firsts = np.unique(marks.view(np.int64) >> 12, return_index=True)
        is_original = self._terms[L2] > 0
        is_original[firsts] = True
        return is_original
