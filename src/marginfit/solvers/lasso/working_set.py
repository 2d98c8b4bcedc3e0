"""Some columns of a problem, with the cheaper of the two solvers for them."""

import numpy as np

from marginfit.core.jit import jit_fast
from marginfit.core.memory import require_memory
from marginfit.core.types import Array
from marginfit.solvers.lasso.active_set import ROUNDS, ActiveSet, Stopping
from marginfit.solvers.lasso.columns import Columns
from marginfit.solvers.lasso.descent import Descent

_ALWAYS_GRAM = 800
_LARGEST_GRAM = 5000


@jit_fast
def _scatter(products: Array, slots: Array, gram: Array) -> None:
    for t in range(len(slots)):
        for j in range(products.shape[1]):
            gram[slots[t], j] = products[t, j]
    for j in range(products.shape[1]):
        for t in range(len(slots)):
            gram[j, slots[t]] = products[t, j]


class WorkingSet:
    """The columns `members`, their copy `taken`, and a `solver` whose state outlives changes."""

    solver: ActiveSet | Descent

    def __init__(
        self, columns: Columns, target: Array, terms: Array, members: Array, prefers_gram: bool
    ) -> None:
        self._columns, self._target, self._terms = columns, target, terms
        self._prefers_gram = prefers_gram
        self._gram = np.empty((0, 0))
        self._debt = 0.0  # How much more descent has cost than a Gram matrix would have.
        self.members, self.taken = members, columns.take(members)
        self._renew_solver(None, np.arange(len(members)))

    def admit(self, new: Array, spare: Array) -> None:
        """Add columns at zero, in the `spare` slots first, whose coefficients must be zero."""
        size, reused = len(self.members), np.sort(spare[: len(new)])
        if len(new):
            slots = np.concatenate((reused, np.arange(size, size + len(new) - len(reused))))
            self.members = np.concatenate((self.members, new[len(reused) :]))
            self.members[slots] = new
            self.taken = self._columns.replace(self.taken, self.members, slots)
            self._renew_solver(self.solver, slots)

    def _is_gram_affordable(self) -> bool:
        size = len(self.members)
        return size <= max(_LARGEST_GRAM, self.taken.cost // (4 * size + 1))

    def _renew_solver(self, old: ActiveSet | Descent | None, slots: Array) -> None:
        size = len(self.members)
        terms = self._terms.take(self.members, axis=1)
        cheap = size <= _ALWAYS_GRAM or size * size <= 8 * self.taken.cost
        wanted = self._prefers_gram or (cheap and not isinstance(old, Descent))
        if wanted and self._is_gram_affordable():
            self._update_gram(slots if isinstance(old, ActiveSet) else np.arange(size))
            correlation = self.taken.pulls(self._target)
            if isinstance(old, ActiveSet):
                old.extend(self._gram, correlation, terms)
                return
            null_squares = float(self._target @ self._target)
            self.solver = ActiveSet(self._gram, correlation, terms, null_squares)
        else:
            self._gram = np.empty((0, 0))
            self.solver = Descent(self.taken, self._columns.norm[self.members], self._target, terms)
        if old is not None:
            self.solver.w[: len(old.w)] = old.w

    def _update_gram(self, slots: Array) -> None:
        size = len(self.members)
        if len(slots) == size == self._terms.shape[1]:
            self._require_room(size)
            self._gram = np.ascontiguousarray(self.taken.products(slots))
            return
        if size > len(self._gram):
            room = min(self._terms.shape[1], max(size * 5 // 4, min(2 * size, 2 * _ALWAYS_GRAM)))
            self._require_room(room)
            gram, self._gram = self._gram, np.empty((room, room))
            known = min(len(gram), len(self.solver.w)) if len(slots) < size else 0
            self._gram[:known, :known] = gram[:known, :known]
        _scatter(self.taken.products(slots), slots, self._gram)

    @staticmethod
    def _require_room(size: int) -> None:
        job = f"The matrix of products of {size:,} columns"
        require_memory(24 * size**2, job, "Use a larger alpha.")

    def solve(self, alphas: Array, stopping: Stopping) -> tuple[Array, Array]:
        """The members' coefficients and the records for each alpha."""
        solver, size = self.solver, len(self.members)
        if isinstance(solver, ActiveSet) or not self._is_gram_affordable():
            return solver.solve(alphas, stopping)
        # Descent goes on until it has wasted as much as the Gram matrix and its factor cost.
        running = 8.0 * size * size * len(alphas)
        solver.work, solver.budget = 0, size * size * (10 + size / 200) + running - self._debt
        coefs, records = solver.solve(alphas, stopping)
        self._debt = max(0.0, self._debt + solver.work - running)
        if solver.exhausted:
            self._prefers_gram = True
            self._renew_solver(solver, np.arange(size))
            last = np.count_nonzero(records[:, ROUNDS]) - 1
            coefs[last:], records[last:] = self.solver.solve(alphas[last:], stopping)
        return coefs, records
