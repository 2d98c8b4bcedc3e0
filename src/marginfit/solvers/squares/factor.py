"""A Cholesky factor in double-double that finds dependent columns as it goes."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg.lapack import dpotrs

from marginfit.core import double_double as dd
from marginfit.core import lapack
from marginfit.core.double_double import ZERO, add_row, multiply_add, reciprocal, square_root
from marginfit.core.jit import inner, jit
from marginfit.core.moments import SAFE_CONDITION, Moments, safe_cholesky
from marginfit.core.threads import checkpoint, map_tasks, split_range, thread_count
from marginfit.core.types import Array

# The share of a column's norm that precise moments cannot tell from zero.
RESOLUTION = 2.0**-47
_SOLVE_WORK = 2**32  # Between two chances for Ctrl-C.
_PANEL_ROWS = 48
_SERIAL_COLUMNS = 192


@inner
def _scale_row(matrix: Array, row: int, factor: tuple[float, float]) -> None:
    for j in range(matrix.shape[2]):
        value = (matrix[0, row, j], matrix[1, row, j])
        matrix[0, row, j], matrix[1, row, j] = multiply_add(factor, value, (0.0, 0.0))


@jit
def _eliminate(matrix: Array, inverse: Array, first: int, stop: int, top: int, bottom: int) -> None:
    """Take the finished rows from `top` to `bottom` out of those from `first` to `stop`."""
    for k in range(top, bottom):
        earlier = inverse[k]
        for j in range(first, stop):
            entry, relation = matrix[0, k, j], inverse[j]
            if entry != 0.0:
                add_row(matrix, j, (-entry, -matrix[1, k, j]), matrix, k, j)
                for i in range(k + 1):
                    relation[i] -= entry * earlier[i]
            matrix[0, j, k] = matrix[1, j, k] = 0.0


@jit
def _factorise(
    matrix: Array, noise: Array, inverse: Array, blur: Array, first: int, stop: int
) -> None:
    """Turn rows, with those before `first` taken out, into rows of R; dependent ones become zero.

    Row j of `inverse` becomes column j of R⁻¹, in float64: it serves only to judge the noise.
    """
    for j in range(first, stop):
        relation = inverse[j]
        _eliminate(matrix, inverse, j, j + 1, first, j)
        relation[j] = 1.0
        for i in range(j + 1):
            blur[j] += abs(relation[i]) * noise[i]
        scale = (0.0, 0.0)
        if matrix[0, j, j] > blur[j] ** 2:
            scale = reciprocal(square_root((matrix[0, j, j], matrix[1, j, j])))
        _scale_row(matrix, j, scale)
        for i in range(j + 1):
            relation[i] *= scale[0]


@jit
def _back_substitute(R: Array, values: Array, first: int, stop: int) -> None:
    for j in range(stop - 1, first - 1, -1):
        if R[0, j, j] != 0.0:
            for k in range(j + 1, values.shape[1]):
                if R[0, j, k] != 0.0:
                    add_row(values, j, (-R[0, j, k], -R[1, j, k]), values, k, ZERO)
            _scale_row(values, j, reciprocal((R[0, j, j], R[1, j, j])))


@dataclass(frozen=True)
class Factor:
    """R with RᵀR = the Gram matrix of [X y], factorised through the columns of X only.

    Columns are taken in their order, as R's `lm` does. One is dependent if what the earlier
    ones leave of it is within the noise that they and it carry; its row of R is then zero.
    """

    R: Array  # Double-double, (columns, columns + targets).
    inverse: Array  # R⁻¹ over the kept columns, in float64; zero elsewhere.
    blur: Array  # For each column, the noise in what the earlier ones leave of it.
    kept: Array
    dropped: Array

    @property
    def n_columns(self) -> int:
        return len(self.blur)

    def back_substitute(self, values: Array) -> Array:
        """R⁻¹ @ values in double-double. Rows of dropped columns must be zero, and stay so."""
        n_columns, width = values.shape[1:]
        if n_columns <= 128:
            _back_substitute(self.R, result := values.copy(), 0, n_columns)
            return result

        def solve(part: slice) -> Array:
            result = values[:, :, part].copy()
            work = n_columns**2 * result.shape[2]
            for rows in reversed(split_range(n_columns, 1 + work // dd.WORK_PER_CALL)):
                checkpoint()
                _back_substitute(self.R, result, rows.start, rows.stop)
            return result

        parts = split_range(width, 1 + width // 128)
        return np.concatenate(map_tasks(solve, parts), axis=2)

    def regress(self, variables: Array) -> Array:
        """The double-double slopes of some columns or targets on the kept columns."""
        return self.back_substitute(self.R[:, :, variables])

    def singular_values(self) -> Array:
        """Those of the matrix that was factorised, in its own units."""
        return lapack.singular_values(self.R[0, :, : self.n_columns])

    def condition(self) -> float:
        """The condition number of the kept columns, each scaled to unit length."""
        if not len(self.kept):
            return 1.0
        R = self.R[0][np.ix_(self.kept, self.kept)]
        values = lapack.singular_values(R / np.linalg.norm(R, axis=0))
        return float(values[0] / values[-1])


def factorise(gram: Array, noise: Array) -> Factor:
    """Factorise the first `len(noise)` columns of a double-double Gram matrix."""
    n_columns = len(noise)
    R = gram[:, :n_columns].copy()
    inverse, blur = np.zeros((n_columns, n_columns)), np.zeros(n_columns)
    panels = 1 if n_columns <= _SERIAL_COLUMNS else n_columns // _PANEL_ROWS

    def eliminate(top: int, rows: slice) -> None:
        _eliminate(R, inverse, top + rows.start, top + rows.stop, 0, top)

    for panel in split_range(n_columns, panels):
        if panel.start:
            shares = split_range(panel.stop - panel.start, thread_count())
            map_tasks(partial(eliminate, panel.start), shares)
        _factorise(R, noise, inverse, blur, panel.start, panel.stop)
    is_kept = R[0].diagonal() > 0
    return Factor(R, inverse.T, blur, is_kept.nonzero()[0], (~is_kept).nonzero()[0])


def cholesky_solve(found: tuple[Array, Array], values: Array) -> Array:
    """Solve for each column of `values`, given the factor and scales of `safe_cholesky`."""
    factor, scale = found[0], found[1][:, None]
    solution, step = np.divide(values, scale, order="C"), 1 + _SOLVE_WORK // factor.size
    for left in range(0, values.shape[1], step):
        part = solution[:, left : left + step]
        np.divide(dpotrs(factor, part)[0], scale, out=part)
    return solution


def condition_limit(matrix: Array, noise: Array) -> float:
    """The condition number up to which no column is within its noise of a dependence."""
    blur = float(noise @ (noise / np.abs(matrix.diagonal()[: len(noise)])))
    return 1.0 / (1.0 / SAFE_CONDITION + 4.0 * blur)


def rough_factor(gram: Array, noise: Array) -> Factor | None:
    """`factorise` in float64, if [X y] is so well-conditioned that it keeps ten digits."""
    if not gram[0].diagonal().all():
        return None
    if (found := safe_cholesky(gram[0], condition_limit(gram[0], noise))) is None:
        return None
    n_columns = len(noise)
    R = (found[0] * found[1])[:n_columns]
    inverse, columns = lapack.dtrtri(R[:, :n_columns])[0], np.arange(n_columns)
    return Factor(
        dd.widen(R), inverse, noise @ np.abs(inverse) * R.diagonal(), columns, columns[:0]
    )


def column_noise(spread: Array, offset: Array, rounding: float) -> Array:
    """The norm of each column's rounding errors, from the norms of its centred and mean parts."""
    return np.maximum(rounding * np.hypot(spread, offset), RESOLUTION * spread)


def penalised_gram(moments: Moments, alpha: float, centred: bool) -> tuple[Array, Array]:
    """The double-double Gram matrix of [X y] with the penalty added, and the columns' noise."""
    n_columns = moments.n_columns
    gram = moments.precise_second_moments(centred)
    spread = np.sqrt(np.abs(gram[0].diagonal()[:n_columns]))
    offset = np.sqrt(moments.weight) * moments.mean[:n_columns] if centred else 0 * spread
    if alpha:
        dd.add_to_diagonal(gram, float(alpha), n_columns)
    return gram, column_noise(spread, offset, moments.rounding)


def null_vectors(factor: Factor, gram: Array, noise: Array) -> Array:
    """For each dropped column, its double-double slopes on the kept ones, and -1 for itself.

    A slope that only fits rounding errors can be large in its column's units, and the shortest
    solution would then move weight through it. Such slopes are made zero.
    """
    if not len(factor.dropped):
        return np.zeros((2, factor.n_columns, 0))
    slopes = factor.regress(factor.dropped)
    sizes, blur = np.abs(slopes[0]), factor.blur[factor.dropped]
    is_noise = sizes <= np.linalg.norm(factor.inverse, axis=1)[:, None] * blur
    lost = np.sqrt(np.abs(gram[0].diagonal()[: len(noise)])) @ (sizes * is_noise)
    slopes[:, is_noise & (lost <= blur)] = 0.0
    for index in np.flatnonzero(lost > blur):
        # The noisy slopes offset each other, so the rest must be fitted again without them.
        involved = np.append(np.flatnonzero(~is_noise[:, index]), factor.dropped[index])
        smaller = factorise(gram[:, involved[:, None], involved], 2 * noise[involved])
        if smaller.dropped.tolist() == [len(involved) - 1]:
            slopes[:, :, index] = 0.0
            slopes[:, involved, index] = smaller.regress(smaller.dropped)[:, :, 0]
    slopes[0, factor.dropped, np.arange(len(blur))] = -1.0
    return slopes


def shortest(solution: Array, null: Array, measured: slice = slice(None)) -> Array:
    """The solutions of least norm: add what combination of `null`'s columns shortens each most.

    All are double-double, so that moving far along a null vector leaves the fit unchanged. Only
    the `measured` rows count towards the norm.
    """
    # A column that is zero throughout has a null vector of one entry, which cannot help.
    null = null[:, :, np.count_nonzero(null[0, measured], axis=0) > 1]
    if not (count := null.shape[2]):
        return solution
    gram = dd.product(null[:, measured].mT, np.concatenate((null, -solution), axis=2)[:, measured])
    factor = factorise(gram, RESOLUTION * np.sqrt(gram[0].diagonal()))
    return dd.add_product(solution.copy(), null, factor.regress(np.arange(count, gram.shape[2])))
