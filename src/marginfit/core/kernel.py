"""The seam between kernel machines and their kernel: tiles K(A, B), and products K(A, B) @ c.

`Kernel.gram` serves training, where both sides are rows of one matrix, and `Kernel.against`
serves prediction, where B is fixed and A is new. Another device would replace only these two.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing

from marginfit.core.design import Block, Design, row_slice
from marginfit.core.errors import InputError
from marginfit.core.kernel_cache import StoredGram
from marginfit.core.kernel_gram import CalledGram, ComputedGram, Gram
from marginfit.core.kernel_points import Formula, Layout
from marginfit.core.kernel_sweep import PRODUCTS
from marginfit.core.memory import require_memory
from marginfit.core.threads import checkpoint, map_tasks, split_range, thread_count
from marginfit.core.types import Array, Matrix

KERNELS = ("linear", "poly", "rbf", "sigmoid", "laplacian", "precomputed")
_TILE_ENTRIES = 2**19
_LEAST_BLOCK_ROWS = 192
_DEFINITE_SAMPLE = 256


def count_rows(X: Any) -> int:
    """The number of rows of a matrix, or of samples in a list."""
    return X.shape[0] if hasattr(X, "shape") else len(X)


def take_rows(X: Any, rows: Array) -> Any:
    """Some rows of a matrix, a data frame or a list."""
    return X[rows] if isinstance(X, np.ndarray) else _safe_indexing(X, rows)


def scale_gamma(design: Design) -> float:
    """1 / (columns × the weighted variance of all entries of X), or 1 if they are all equal."""
    counts, means, squares = np.array(design.reduce(_spread)).T
    with np.errstate(over="ignore", invalid="ignore"):
        mean = counts @ means / counts.sum()
        variance = (squares.sum() + counts @ (means - mean) ** 2) / counts.sum()
    if not variance < np.inf:
        raise InputError("The squares of the values in X overflow. Rescale them.")
    return float(1 / (design.n_columns * variance)) if variance > 0 else 1.0


@np.errstate(over="ignore", invalid="ignore")
def _spread(block: Block) -> list[tuple[float, float, float]]:
    """For each piece, the weight of its entries, their mean and their squares about it."""
    parts = []
    n_columns = block.X.shape[1]
    is_dense = isinstance(block.X, np.ndarray)
    for X, _, weight, _ in block.pieces(2**16 // n_columns if is_dense else 2**16):
        values = np.array(X if is_dense else X.data, np.float64, order="K")
        count = n_columns * (X.shape[0] if weight is None else weight.sum())
        if weight is None:
            values = values.ravel("K")
            mean = values.sum() / count
            values -= mean
            squares = np.einsum("i,i", values, values)  # A dot product would wake BLAS's threads.
            parts.append((count, mean, squares + (count - len(values)) * mean**2))
        elif count:
            each = weight[:, None] if is_dense else np.repeat(weight, np.diff(X.indptr))
            mean = (each * values).sum() / count
            unstored = 0.0 if is_dense else count - each.sum()
            parts.append((count, mean, (each * (values - mean) ** 2).sum() + unstored * mean**2))
    return parts


@dataclass(frozen=True)
class Kernel:
    """One of `KERNELS` with its constants, or a function of two sets of rows."""

    kind: str | Callable[[Any, Any], Any]
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0

    def _layout(self, X: Matrix) -> Layout:
        stored = X.size if isinstance(X, np.ndarray) else 4 * X.nnz
        require_memory(12 * stored, "A kernel machine's copy of X", "Use fewer rows or columns.")
        return Layout(Formula(str(self.kind), self.gamma, self.degree, self.coef0), X)

    def gram(self, X: Any, cache_bytes: float = 0.0, reused: bool = False) -> Gram:
        """K(X, X). It is stored if it fits in `cache_bytes` and pays, as it may if `reused`."""
        gram: Gram
        n_rows = count_rows(X)
        if self.kind == "precomputed":
            return _as_symmetric(X)
        if callable(self.kind):
            if 8 * n_rows**2 <= cache_bytes:
                return _as_symmetric(_call(self.kind, X, X))
            function = self.kind
            gram = CalledGram(lambda a, b: _call(function, take_rows(X, a), take_rows(X, b)))
            gram.definite = _looks_definite(gram, n_rows)
            return gram
        gram = ComputedGram(self._layout(X))
        shifted_down = self.kind == "poly" and self.coef0 < 0 and self.degree > 1
        gram.definite = not (self.kind == "sigmoid" or shifted_down)
        # Reading is quick while the matrix stays in the processor's cache.
        dear = gram.cost > (100 if reused or n_rows <= 800 else 400)
        pays = dear or (reused and n_rows <= 1500)
        if pays and 8 * n_rows**2 <= cache_bytes:
            stored = StoredGram(gram.square(np.arange(n_rows)))
            stored.definite, stored.bounded = gram.definite, gram.bounded
            return stored
        return gram

    def against(self, B: Any) -> "Basis":
        """K(·, B). For a precomputed kernel, B holds the numbers of the training rows."""
        if self.kind == "precomputed":
            return _GivenBasis(lambda A: np.asarray(A.take(B, axis=1), np.float64), len(B))
        if callable(function := self.kind):
            return _GivenBasis(lambda A: _call(function, A, B), count_rows(B))
        return _ComputedBasis(self._layout(B))


def _call(function: Callable[[Any, Any], Any], A: Any, B: Any) -> Array:
    values, shape = function(A, B), (count_rows(A), count_rows(B))
    values = np.asarray(values.toarray() if sparse.issparse(values) else values, np.float64)
    if values.shape != shape:
        raise InputError(f"The kernel function returned the shape {values.shape}, not {shape}.")
    if not np.isfinite(values).all():
        raise InputError("The kernel function returned NaN or infinity.")
    return values


def _as_symmetric(matrix: Array) -> Gram:
    """Only the symmetric part of a matrix enters the dual; any other part voids the bound."""
    probe = np.sin(np.arange(1, len(matrix) + 1), dtype=matrix.dtype)
    right, left = matrix @ probe, probe @ matrix
    skew = np.abs(right - left).max() / (np.abs(matrix.diagonal()).max() + 1e-300)
    gram = StoredGram((matrix + matrix.T) / 2 if skew > 1e-10 else matrix)
    gram.definite = skew < 1e-5 * np.sqrt(len(matrix)) and _looks_definite(gram, len(matrix))
    return gram


def _looks_definite(gram: Gram, n_rows: int) -> bool:
    """Whether βᵀKβ ≥ 0 whenever Σβ = 0, on a sample of rows and to float32's precision."""
    rows = np.arange(0, n_rows, -(-n_rows // _DEFINITE_SAMPLE))
    tile = gram.square(rows)[:, : len(rows)]
    allowance = 1e-6 * np.sqrt(len(rows)) * np.abs(tile).max() + 1e-300
    tile = tile - tile.mean(axis=0)
    tile -= tile.mean(axis=1, keepdims=True)
    tile.flat[:: len(rows) + 1] += allowance
    try:
        np.linalg.cholesky(tile)
    except np.linalg.LinAlgError:
        return False
    return True


class Basis(ABC):
    """The functions K(·, b) for `size` fixed rows b. All results are float64."""

    size: int

    @abstractmethod
    def tile(self, A: Any) -> Array:
        """K(A, B)."""

    def product(self, A: Any, coef: Array) -> Array:
        """K(A, B) @ coef, without holding the whole matrix."""
        return self.map_tiles(A, lambda tile: tile @ coef)

    @abstractmethod
    def map_tiles(self, A: Any, function: Callable[[Array], Array], width: int = 1) -> Array:
        """Join what `function` makes of the tiles of consecutive blocks of A's rows.

        It needs room for `width` values for each row.
        """


class _ComputedBasis(Basis):
    def __init__(self, layout: Layout) -> None:
        self.layout, self.size = layout, len(layout.points.terms)
        self.columns = np.arange(self.size)

    def _is_few(self, A: Matrix) -> bool:
        """Whether transposing the long rows of B would cost more than the products with A."""
        return A.shape[0] <= 8 and self.layout.cost > 80

    def tile(self, A: Matrix) -> Array:
        rows, new, fixed = np.arange(A.shape[0]), self.layout.embed(A), self.layout.points
        turn = self._is_few(A)
        if turn and len(rows) == 1 and self.layout.pairing == PRODUCTS:
            # One matrix-vector product takes the dense parts at the speed of memory.
            terms = fixed.terms + fixed.dense @ new.dense[0]
            fixed = fixed._replace(dense=np.empty((self.size, 0)), terms=terms)
            new, turn = new._replace(dense=np.empty((1, 0))), len(fixed.values) > 0
        if turn:
            turned = ComputedGram(self.layout, (fixed, new)).tile(self.columns, rows)
            return turned[:, : len(rows)].T
        return ComputedGram(self.layout, (new, fixed)).tile(rows, self.columns)[:, : self.size]

    def product(self, A: Matrix, coef: Array) -> Array:
        if coef.ndim > 1 or self._is_few(A):
            return super().product(A, coef)
        coef = np.array(coef)  # Read-only arrays would compile the loop anew.

        def multiply(block: Matrix) -> Array:
            gram = ComputedGram(self.layout, (self.layout.embed(block), self.layout.points))
            return gram.product(np.arange(block.shape[0]), self.columns, coef)

        return self._map_blocks(A, multiply, 1024)

    def map_tiles(self, A: Matrix, function: Callable[[Array], Array], width: int = 1) -> Array:
        most_rows = max(_LEAST_BLOCK_ROWS, _TILE_ENTRIES // (1 + self.size))
        most_rows = min(most_rows, 1 + 8 * _TILE_ENTRIES // width)
        return self._map_blocks(A, lambda block: function(self.tile(block)), most_rows)

    @staticmethod
    def _map_blocks(A: Matrix, function: Callable[[Matrix], Array], most_rows: int) -> Array:
        n_rows = A.shape[0]
        if n_rows <= most_rows:
            return function(A)
        threads = thread_count()
        pieces = split_range(n_rows, threads * -(-n_rows // (threads * most_rows)))
        return np.concatenate(map_tasks(lambda rows: function(row_slice(A, rows)), pieces))


class _GivenBasis(Basis):
    def __init__(self, values: Callable[[Any], Array], size: int) -> None:
        self.values, self.size = values, size

    def tile(self, A: Any) -> Array:
        return self.values(A) if self.size else np.empty((count_rows(A), 0))

    def map_tiles(self, A: Any, function: Callable[[Array], Array], width: int = 1) -> Array:
        n_rows, results = count_rows(A), []
        for rows in split_range(n_rows, 1 + n_rows * (self.size + width) // (8 * _TILE_ENTRIES)):
            checkpoint()
            if isinstance(A, np.ndarray):
                block = A[rows]
            else:
                whole = rows.stop - rows.start == n_rows
                block = A if whole else take_rows(A, np.arange(rows.start, rows.stop))
            results.append(function(self.tile(block)))
        return np.concatenate(results)
