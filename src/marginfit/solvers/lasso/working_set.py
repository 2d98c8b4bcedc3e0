"""A path on the few columns that matter, checked against all the others.

The columns likely to be chosen at the next several alphas join a working set, which is solved
exactly. One product with X then checks all those solutions at once. Where no column outside the
set should move, the set's duality gap is that of the whole problem; otherwise the offenders join
and the path resumes from there.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from marginfit.core.jit import jit_fast
from marginfit.core.memory import require_memory
from marginfit.core.types import Array
from marginfit.solvers.lasso.active_set import GAP, OBJECTIVE, ROUNDS, ActiveSet, Stopping
from marginfit.solvers.lasso.columns import Columns, DenseSet
from marginfit.solvers.lasso.descent import Descent
from marginfit.solvers.lasso.penalty import L1, LOWER, ROUNDING, UPPER, duality_gap

_BATCH = 12
_BATCH_VALUES = 2**23
_BATCH_SPAN = 0.55  # The smallest alpha of a batch, as a share of the largest.
_LIKELY = 0.85  # Columns join whose pull is expected to reach this share of their threshold.
_FEWEST_ADMITTED = 100
_ALWAYS_GRAM = 400
_LARGEST_GRAM = 5000


class Stretch(NamedTuple):
    """Consecutive points of a path: the coefficients of some columns, and their records."""

    columns: Array
    coefs: Array
    records: Array


@jit_fast
def _first_violation(pulls: Array, alphas: Array, gates: Array) -> int:
    for point in range(len(alphas)):
        count = 0
        for j in range(pulls.shape[1]):
            pull, doubt = pulls[point, j], gates[2, j]
            count += (pull + doubt) * gates[0, j] > alphas[point]
            count += (doubt - pull) * gates[1, j] > alphas[point]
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


class WorkingSet:
    """Some columns, with a solver for them: on their Gram matrix while that is the cheaper way."""

    solver: ActiveSet | Descent

    def __init__(
        self, columns: Columns, target: Array, terms: Array, members: Array, prefers_gram: bool
    ) -> None:
        self._columns, self._target, self._terms = columns, target, terms
        self._prefers_gram = prefers_gram
        self._gram, self._correlation = np.empty((0, 0)), np.empty(0)
        self.members, self.taken = members, columns.take(members)
        self._renew_solver(None)

    def admit(self, new: Array) -> None:
        """Add columns, with coefficients of zero."""
        if len(new):
            self.taken.extend(self._columns.take(new))  # type: ignore[arg-type]
            self.members = np.concatenate((self.members, new))
            self._renew_solver(self.solver)

    def drop_zeros(self, kept: Array) -> Array:
        """Where no Gram matrix would be lost, release and return the idle members not in `kept`."""
        if not isinstance(self.solver, Descent):
            return self.members[:0]
        stays = (self.solver.w != 0) | kept[self.members]
        w, released = self.solver.w[stays], self.members[~stays]
        self.members, self.taken = self.members[stays], self.taken.take(np.flatnonzero(stays))
        self.solver.w = w
        self._renew_solver(self.solver)
        return released

    def _renew_solver(self, old: ActiveSet | Descent | None) -> None:
        size = len(self.members)
        terms = self._terms.take(self.members, axis=1)
        affordable = size <= _LARGEST_GRAM or size * size <= self.taken.cost // 4
        cheap = size <= _ALWAYS_GRAM or size * size <= 8 * self.taken.cost
        if affordable and (self._prefers_gram or (cheap and not isinstance(old, Descent))):
            self._extend_gram(len(old.w) if isinstance(old, ActiveSet) else 0)
            if isinstance(old, ActiveSet):
                old.extend(self._gram, self._correlation, terms)
                return
            squares = float(self._target @ self._target)
            self.solver = ActiveSet(self._gram, self._correlation, terms, squares)
        else:
            self._gram, self._correlation = np.empty((0, 0)), np.empty(0)
            budget = size * size * (20 + size / 100) if affordable else np.inf
            norm = self._columns.norm[self.members]
            self.solver = Descent(self.taken, norm, self._target, terms, budget)
        if old is not None:
            self.solver.w[: len(old.w)] = old.w

    def _extend_gram(self, known: int) -> None:
        size = len(self.members)
        if size > len(self._gram):
            room = min(self._terms.shape[1], max(size, min(2 * size, _LARGEST_GRAM)))
            require_memory(
                16 * room**2, f"The matrix of products of {size:,} columns", "Use a larger alpha."
            )
            gram, self._gram = self._gram, np.empty((room, room))
            self._gram[:known, :known] = gram[:known, :known]
        products = self.taken.products_from(known)
        self._gram[known:size, :size] = products
        self._gram[:known, known:size] = products[:, :known].T
        if isinstance(self.taken, DenseSet):
            fresh = self.taken.rows[known:] @ self._target
        else:
            fresh = self.taken.pulls(self._target)[known:]
        self._correlation = np.concatenate((self._correlation[:known], fresh))

    def solve(self, alphas: Array, stopping: Stopping) -> tuple[Array, Array]:
        """The members' coefficients and the records for each alpha."""
        coefs, records = self.solver.solve(alphas, stopping)
        if isinstance(self.solver, Descent) and self.solver.exhausted:
            self._prefers_gram = True
            self._renew_solver(self.solver)
            last = np.count_nonzero(records[:, ROUNDS]) - 1
            coefs[last:], records[last:] = self.solver.solve(alphas[last:], stopping)
        return coefs, records


def _gates(columns: Columns, target: Array, terms: Array) -> Array:
    """For each column, 1 / threshold upwards and downwards (0 if shut), and its pull's error."""
    gates = np.zeros((3, terms.shape[1]))
    penalised = terms[L1] > 0
    np.divide(1.0, terms[L1], out=gates[0], where=penalised & (terms[UPPER] > 0))
    np.divide(1.0, terms[L1], out=gates[1], where=penalised & (terms[LOWER] < 0))
    gates[2] = (np.abs(columns.mean) - columns.norm) * (ROUNDING * np.sqrt(target @ target))
    return gates


def _batch_end(alphas: Array, point: int, most: int) -> int:
    batch = alphas[point : point + most]
    return point + int(np.count_nonzero(batch >= _BATCH_SPAN * batch[0]))


def _most_likely(scores: Array, least: float, limit: int) -> Array:
    found = np.flatnonzero(scores > least)
    if len(found) > limit:
        found = np.sort(found[np.argpartition(scores[found], -limit)[-limit:]])
    return found


def follow_path(
    columns: Columns,
    target: Array,
    correlation: Array,
    terms: Array,
    alphas: Array,
    stopping: Stopping,
    start: Array | None,
) -> Iterator[Stretch]:
    """Solve for decreasing `alphas`, from the coefficients `start` or from zero."""
    n_columns = terms.shape[1]
    most = max(1, min(_BATCH, _BATCH_VALUES // max(n_columns, len(target))))
    all_gates = _gates(columns, target, terms)
    gates = all_gates.copy()
    always = (terms[L1] == 0) & (terms[LOWER] < terms[UPPER])
    scores = np.zeros(n_columns)
    end = _batch_end(alphas, 0, most)

    new = np.flatnonzero(always if start is None else always | (start != 0))
    if start is None:
        _raise_scores(correlation, correlation, 0.0, alphas[end - 1], gates, scores)
        new = np.concatenate((new, _most_likely(scores, _LIKELY, _FEWEST_ADMITTED)))
    working = WorkingSet(columns, target, terms, new, prefers_gram=False)
    gates[:2, new] = 0.0
    if start is not None:
        working.solver.w[:] = start[new]

    point = spent = 0
    while True:
        batch = alphas[point:end]
        coefs, records = working.solve(batch, stopping)
        records[0, ROUNDS] += spent
        if len(working.members) == n_columns:
            passed = len(batch)
        else:
            residuals = target - working.taken.times(coefs)
            pulls = columns.pulls(residuals)
            passed = _first_violation(pulls, batch, gates)
        if passed < len(batch) and records[passed, ROUNDS] >= stopping.max_rounds:
            w, squares = np.zeros(n_columns), residuals[passed] @ residuals[passed]
            w[working.members] = coefs[passed]
            gap = duality_gap(w, pulls[passed], squares, terms, batch[passed], columns.norm, 0.0)
            records[passed, [OBJECTIVE, GAP]] = gap[:2]
            passed += 1
        if passed:
            yield Stretch(working.members, coefs[:passed], records[:passed])
        point += passed
        if point == len(alphas):
            return
        end = _batch_end(alphas, point, most)
        spent = 0
        if len(working.members) == n_columns:
            continue

        if passed == len(batch):
            released = working.drop_zeros(always)
            gates[:, released] = all_gates[:, released]
        scores[:] = 0.0
        _raise_scores(pulls[-1], pulls[0], 0.0, batch[-1], gates, scores)
        span = batch[0] - batch[-1]
        ahead = min((batch[-1] - alphas[end - 1]) / span, 2.0) if span > 0 else 0.0
        _raise_scores(pulls[-1], pulls[0], ahead, alphas[end - 1], gates, scores)
        if passed < len(batch):
            _raise_scores(pulls[passed], pulls[0], 0.0, batch[passed], gates, scores)
            working.solver.w[:] = coefs[passed]
            spent = int(records[passed, ROUNDS])
        limit = max(_FEWEST_ADMITTED, np.count_nonzero(coefs[-1]))
        new = _most_likely(scores, _LIKELY, int(limit))
        working.admit(new)
        gates[:2, new] = 0.0
