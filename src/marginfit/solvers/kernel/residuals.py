"""Keeping the residuals t − Kβ up to date, for as few rows and in as few bits as will do."""

import math
from typing import Any, NamedTuple

import numpy as np

from marginfit.core.errors import InputError
from marginfit.core.kernel_gram import Gram
from marginfit.core.types import Array
from marginfit.solvers.kernel.smo import Dual

_ROUNDING = {np.float32: 6e-8, np.float64: 1.1e-16}
# A float32 residual settles that a row adds nothing to the gap, if the row clears its bound by
# this many times the largest error found among the support vectors.
_SAFETY = 1000.0
_LEAST_SAMPLE = 256


class Start(NamedTuple):
    """A feasible β, whose residuals are `residual` − K[:, columns] @ change."""

    coef: Array
    residual: Array
    columns: Array
    change: Array
    tile: Array | None = None  # K among all rows in float32, if it is at hand.
    # Whether the right rows are probably free already, so that Newton's step should come first.
    settled: bool = False


class Residuals:
    """Maintains `dual.residual` on the `active` rows.

    Other rows wait with a copy of β as it was when they were set aside, and catch up on return.
    """

    def __init__(self, gram: Gram, rows: Array, dual: Dual, single: bool) -> None:
        self.gram, self.rows, self.dual = gram, rows, dual
        self.dtype: Any = np.float32 if single else np.float64
        self.active = np.arange(len(rows))
        self._waiting: list[tuple[Array, Array]] = []
        self._unseen: list[Array] = []
        self._largest_entry = 1.0 if gram.bounded else 0.0
        self._largest_target = float(np.abs(dual.target).max())
        # Σ‖Δβ‖² since the last refresh, and ‖β‖² at that time.
        self._travel, self._size = 0.0, 0.0
        self._refreshes, self._tainted = 0, False

    @property
    def single(self) -> bool:
        """Whether updates are made in float32."""
        return self.dtype is np.float32

    @property
    def sampling(self) -> bool:
        """Whether some rows have not been looked at yet."""
        return bool(self._unseen)

    @property
    def complete(self) -> bool:
        """Whether all rows are active."""
        return len(self.active) == len(self.rows)

    @property
    def noise(self) -> float:
        """An estimate of the error that updates have left, beyond what a refresh would."""
        if self._tainted:
            return math.inf
        if self.exact:
            return 0.0
        return _ROUNDING[self.dtype] * self._largest_entry * math.sqrt(self._travel)

    @property
    def floor(self) -> float:
        """An estimate of the error of residuals in float64."""
        size = self._largest_entry * math.sqrt(self._size + self._travel * (not self.single))
        return 4 * _ROUNDING[np.float64] * (self._largest_target + size)

    @property
    def exact(self) -> bool:
        """Whether the active residuals are about as good as float64 allows."""
        if self.single or self._tainted:
            return self._travel == 0 and not self._tainted
        return self._travel <= 100 * self._size or self._travel <= 100 * self._squared_length()

    def _squared_length(self) -> float:
        return float(self.dual.coef @ self.dual.coef)

    def begin_with_sample(self, most_rows: int) -> None:
        """Start on a sample: its solution tells which of the other rows matter."""
        while len(self.active) > most_rows:
            self._unseen.append(self.active[1::2])
            self.active = self.active[::2].copy()

    def begin_at(self, start: Start) -> None:
        """Start from a given β. Its residuals count as no better than an update would leave."""
        coef, residual, columns, change = start[:4]
        self.dual.coef[:] = coef
        if not self.gram.bounded:
            self.square(np.flatnonzero(coef)[:16])
        self.dual.residual[:] = residual - self.gram.product(self.rows, columns, change, self.dtype)
        self._travel = self._squared_length()

    def square(self, rows: Array, dtype: Any = np.float64) -> Array:
        """The tile of some rows."""
        tile = self.gram.square(self.rows[rows], dtype)
        if not self.gram.bounded:
            largest = float(np.abs(tile.diagonal()).max(initial=0.0))
            if not largest < 1e150:
                raise InputError("The kernel's values overflow. Scale X, or lower gamma or degree.")
            self._largest_entry = max(self._largest_entry, largest)
        return tile

    def single_error(self, change: Array) -> float:
        """About how far a float32 tile misjudges the effect of a change."""
        return _ROUNDING[np.float32] * self._largest_entry * math.sqrt(change @ change)

    def update(self, changed: Array, change: Array) -> None:
        """Follow a `change` of the coefficients of the rows `changed`."""
        self._subtract(self.active, changed, change)
        self._travel += float(change @ change)

    def multiply(self, factor: float) -> None:
        """Multiply β by `factor`."""
        target, _, _, _, coef, residual = self.dual
        for vector in (coef, *(then for _, then in self._waiting)):
            vector *= factor
        residual[:] = target - factor * (target - residual)
        self._travel, self._size = self._travel * factor**2, self._size * factor**2

    def _subtract(self, rows: Array, changed: Array, change: Array) -> None:
        product = self.gram.product(self.rows[rows], self.rows[changed], change, self.dtype)
        self.dual.residual[rows] -= product

    def _catch_up(self, rows: Array, change: Array) -> None:
        changed = np.flatnonzero(change)
        self._subtract(rows, changed, change[changed])

    def set_aside(self, idle: Array) -> None:
        """Stop following the active rows that `idle` flags."""
        self._waiting.append((self.active[idle], self.dual.coef.copy()))
        self.active = self.active[~idle]

    def widen(self) -> None:
        """Bring back the rows that were set aside, and the next part of those not yet seen."""
        if self._unseen:
            self._waiting.append((self._unseen.pop(), np.zeros(len(self.rows))))
        member = np.zeros(len(self.rows), bool)
        member[self.active] = True
        while self._waiting:
            rows, then = self._waiting.pop()
            self._catch_up(rows, self.dual.coef - then)
            member[rows] = True
        self.active = np.flatnonzero(member)

    def leave_single(self) -> None:
        """Make all later updates in float64. The residuals are not `exact` until a refresh."""
        if self.single:
            self.dtype, self._tainted = np.float64, True

    def refresh(self, intercept: float) -> None:
        """Recompute the residuals in float64. If float32 keeps needing this, leave it for good."""
        target, lower, upper, epsilon, coef, residual = self.dual
        self._refreshes += 1
        if self._refreshes > 2:
            self.leave_single()
        support, others = np.flatnonzero(coef), np.flatnonzero(coef == 0)
        searched = residual[support]
        product = self.gram.leading_product(self.rows[support], coef[support])
        residual[support] = target[support] - product
        if self.single and self.gram.bounded and len(support) >= _LEAST_SAMPLE:
            doubt = _SAFETY * np.abs(searched - residual[support]).max()
            errors = residual[others] - intercept
            may_rise = (upper[others] > 0) & (errors > epsilon - doubt)
            others = others[may_rise | ((lower[others] < 0) & (errors < doubt - epsilon))]
        product = self.gram.product(self.rows[others], self.rows[support], coef[support])
        residual[others] = target[others] - product
        self._travel, self._size, self._tainted = 0.0, self._squared_length(), False
