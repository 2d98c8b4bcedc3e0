"""The columns of an in-memory design, centred and weighted only when they are taken."""

from abc import ABC, abstractmethod

import numpy as np

from marginfit.core.column_sums import column_sums
from marginfit.core.design import ArrayDesign
from marginfit.core.errors import InputError
from marginfit.core.gram import aligned_zeros
from marginfit.core.memory import require_memory
from marginfit.core.simd import LANES
from marginfit.core.types import Array, Matrix

# Products take this many vectors at once, in three registers.
GROUP = 3 * LANES
_BYTES_PER_COLUMN = 144


def require_room_for_columns(design: ArrayDesign, paths: int = 1) -> None:
    """Refuse a design whose statistics for each column, for so many paths at once, cannot fit."""
    job = f"A lasso on {design.n_columns:,} columns"
    require_memory(_BYTES_PER_COLUMN * paths * design.n_columns, job, "Use fewer columns.")


def as_tile(vectors: Array) -> Array:
    """Up to `GROUP` vectors as the columns of an array with exactly that many."""
    tile = aligned_zeros(vectors.shape[1], GROUP)
    tile[:, : len(vectors)] = vectors.T
    return tile


class ColumnSet(ABC):
    """A copy of some columns, centred and times the root of the weights. Here they are X."""

    cost: int  # The work of one product, in dense multiply-adds.

    @abstractmethod
    def times(self, w: Array) -> Array:
        """X w, for a vector w or for each row of a matrix."""

    @abstractmethod
    def pulls(self, residual: Array) -> Array:
        """Xᵀr."""

    @abstractmethod
    def take(self, places: Array) -> "ColumnSet":
        """A copy of some of the columns."""

    @abstractmethod
    def products(self, places: Array) -> Array:
        """The rows of XᵀX at `places`, which are distinct and increasing."""

    @abstractmethod
    def sweep(self, norm: Array, terms: Array, alpha: float, w: Array, residual: Array) -> None:
        """One cycle of coordinate descent, which updates w and the residual."""


class Columns(ABC):
    """All columns of X under given row weights, with their statistics from one pass.

    `mean` is what is subtracted from each column and `y_mean` from each target: zeros unless
    `centred`. `targets` holds one target to a row, centred and times `root`.
    """

    def __init__(self, design: ArrayDesign, weight: Array | None, centred: bool) -> None:
        require_room_for_columns(design)
        weight = np.ones(design.n_rows) if weight is None else weight / weight.max()
        self.share = weight / weight.sum()
        self.root = np.sqrt(self.share)
        self.centred = centred
        self._design = design
        heaviest = int(self.share.argmax())
        with np.errstate(all="ignore"):
            y = design.y.T - design.y[heaviest, :, None] * centred
            offset = y @ self.share * centred
            self.y_mean = design.y[heaviest] * centred + offset
            self.targets = (y - offset[:, None]) * self.root
            self._sums = sums = column_sums(
                design.X, self.share, self.targets[0] * self.root, heaviest
            )
            variance = np.maximum(sums.second - sums.first**2, 0.0)
            mean = sums.origin + sums.first
            self.spread = np.sqrt(variance)
            self.norm = self.spread if centred else np.sqrt(variance + mean**2)
            self.mean = mean if centred else np.zeros_like(mean)
            lost = -sums.first if centred else sums.origin
            self.first_correlation = sums.cross + lost * (self.targets[0] @ self.root)
            if not np.isfinite(self.norm.sum() + np.vdot(self.targets, self.targets)):
                design.require_finite()
                bad = np.flatnonzero(~np.isfinite(self.norm))
                place = f"Column {design.column_name(bad[0])!r}" if len(bad) else "y"
                raise InputError(
                    f"{place} is so large that its squares overflow. Use larger units."
                )

    @property
    def _X(self) -> Matrix:
        return self._design.by_columns

    @abstractmethod
    def _transposed_times(self, vectors: Array) -> Array:
        """`vectors @ X`, up to a constant in each column if `centred`."""

    @abstractmethod
    def take(self, columns: Array) -> ColumnSet:
        """A copy of the given columns."""

    def replace(self, taken: ColumnSet, members: Array, slots: Array) -> ColumnSet:
        """`take(members)`, which differs from `taken` only in `slots` and may reuse its memory."""
        return self.take(members)

    def pulls(self, residuals: Array) -> Array:
        """Xᵀr over all columns, for each of the at most `GROUP` rows r of `residuals`."""
        vectors = residuals * self.root
        if self.centred:
            vectors -= np.multiply.outer(vectors.sum(axis=1), self.share)
        return self._transposed_times(vectors)
