"""The Nyström map: features whose inner products approximate a kernel, through m landmarks."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from marginfit.core import lapack
from marginfit.core.design import Block, Design, row_slice
from marginfit.core.kernel import Kernel
from marginfit.core.memory import require_memory
from marginfit.core.threads import interruptibly, split_range
from marginfit.core.types import Array, Matrix

# Directions below the first share of the largest are rounding; negative ones beyond the second
# are not.
_LEAST_SHARE, _NEGATIVE = 1e-10, 1e-6
_PIECE_VALUES = 2**21


@dataclass(frozen=True)
class Landmarks:
    """The at most `count` rows with the lowest random keys. Adding two of these merges them."""

    count: int
    keys: Array
    rows: Array
    X: Matrix
    y: Array

    def __add__(self, other: "Landmarks") -> "Landmarks":
        keys, rows, y = (
            np.concatenate([getattr(self, name), getattr(other, name)])
            for name in ("keys", "rows", "y")
        )
        X = np.vstack([self.X, other.X]) if isinstance(self.X, np.ndarray) else None
        X = sparse.vstack([self.X, other.X], format="csr") if X is None else X
        return Landmarks(self.count, keys, rows, X, y).take(_lowest(keys, self.count))

    def take(self, places: Array) -> "Landmarks":
        """A copy of some of the landmarks, in the order given."""
        parts = (part[places] for part in (self.keys, self.rows, self.X, self.y))
        return Landmarks(self.count, *parts)


def _lowest(keys: Array, count: int) -> Array:
    places = np.argpartition(keys, count - 1)[:count] if len(keys) > count else np.arange(len(keys))
    return np.sort(places[np.isfinite(keys[places])])


def _uniform(rows: Array, seed: int) -> Array:
    """A number in (0, 1) that depends only on the row's number and the seed, by SplitMix64."""
    bits = (rows.astype(np.uint64) + np.uint64((seed << 32) + 1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return ((bits >> np.uint64(12)) + 0.5) / 2**52


def _candidates(block: Block, count: int, seed: int) -> Landmarks:
    rows = block.start + np.arange(len(block.y))
    keys = -np.log(_uniform(rows, seed))
    if block.weight is not None:
        keys = np.divide(keys, block.weight, np.full(len(rows), np.inf), where=block.weight > 0)
    return Landmarks(count, keys, rows, block.X, block.y[:, 0]).take(_lowest(keys, count))


def choose_landmarks(design: Design, count: int, seed: int) -> Landmarks:
    """Rows drawn in proportion to their weights, in one pass, however the design is cut up."""
    size, is_dense = min(count, design.n_rows), isinstance(getattr(design, "X", None), np.ndarray)
    needed = size * (40 * size + 32 * is_dense * design.n_columns)
    require_memory(needed, f"A Nyström map of {size:,} landmarks", "Lower n_components.")
    return design.reduce(_candidates, count, seed)


@dataclass(frozen=True)
class NystroemMap:
    """x ↦ K(x, landmarks) @ projection, where the projection whitens K(landmarks, landmarks)."""

    kernel: Kernel
    landmarks: Matrix  # For a precomputed kernel, their row numbers.
    projection: Array
    # False if the landmarks showed the kernel to be indefinite. Its negative part is left out.
    definite: bool

    def features(self, X: Matrix) -> Array:
        """The map of each row."""
        basis, shape = self.kernel.against(self.landmarks), (X.shape[0], self.projection.shape[1])
        if shape[0] * shape[1] <= _PIECE_VALUES:
            return basis.product(X, self.projection)
        # A product joins its tiles at the end, and so holds its result twice.
        out = np.empty(shape)
        for rows in split_range(len(out), -(-out.size // _PIECE_VALUES)):
            out[rows] = basis.product(row_slice(X, rows), self.projection)
        return out

    def __call__(self, block: Block) -> Block:
        if block.weight is None or block.weight.all():
            return block._replace(X=self.features(block.X))
        features = np.zeros((len(block.y), self.projection.shape[1]))
        if len(rows := np.flatnonzero(block.weight)):
            features[rows] = self.features(block.X[rows])
        return block._replace(X=features)


def nystroem_map(kernel: Kernel, landmarks: Landmarks) -> NystroemMap:
    """The map through the given rows."""
    size = len(landmarks.rows)
    basis = landmarks.rows if kernel.kind == "precomputed" else landmarks.X
    gram = kernel.against(basis).tile(landmarks.X)
    projection = _by_cholesky(gram)
    definite = projection is not None
    if projection is None:
        values, vectors = lapack.eigh(gram)
        largest = max(values[-1], np.finfo(float).tiny)
        kept, definite = values > _LEAST_SHARE * largest, bool(values[0] > -_NEGATIVE * largest)
        projection = vectors[:, kept] / np.sqrt(values[kept]) if kept.any() else np.zeros((size, 1))
    return NystroemMap(kernel, basis, projection, definite)


def _by_cholesky(gram: Array) -> Array | None:
    """A projection that whitens the independent landmarks, or None if the others do not follow."""
    if not (largest := gram.diagonal().max()) > 0:
        return None
    factor, pivots, rank, _ = lapack.dpstrf(gram, _LEAST_SHARE * largest)
    kept, others, explained = pivots[:rank] - 1, pivots[rank:] - 1, factor[:rank, rank:]
    products = interruptibly(lambda: explained.T @ explained, explained.size * len(others))
    if np.abs(gram[np.ix_(others, others)] - products).max(initial=0.0) > _NEGATIVE * largest:
        return None
    projection = np.zeros((len(gram), rank))
    projection[kept] = np.triu(lapack.dtrtri(factor[:rank, :rank])[0])
    return projection
