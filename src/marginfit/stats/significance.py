"""Two-sided p-values of correlation coefficients, under independence."""

from functools import lru_cache

import numpy as np
from scipy import special

from marginfit.core.jit import jit
from marginfit.core.threads import map_tasks, split_range
from marginfit.core.types import Array

# Spearman's p-value counts permutations up to this many rows.
EXACT_ROWS = 10
_TASK_VALUES = 2**13


def student_pvalues(statistic: Array, n_rows: Array) -> Array:
    """From Student's t with n - 2 degrees of freedom. Two points always lie on a line: 1."""
    size, half = np.abs(statistic).ravel(), np.ravel(n_rows) / 2 - 1

    def tails(part: slice) -> Array:
        return 2 * special.betainc(half[part], half[part], (1 - size[part]) / 2)

    pvalues = np.concatenate(map_tasks(tails, split_range(len(size), len(size) // _TASK_VALUES)))
    pvalues[(half == 0) & ~np.isnan(size)] = 1
    return np.minimum(pvalues, 1).reshape(np.shape(statistic))


def tie_patterns(ranks: Array) -> Array:
    """One integer for each row of `ranks`, which tells how its entries other than NaN are tied.

    Bit i is set where the i-th smallest of them ends a group of ties.
    """
    ordered = np.sort(ranks, axis=1)[:, :EXACT_ROWS]
    ends = (np.diff(ordered, append=np.nan) != 0) & ~np.isnan(ordered)
    return ends @ (1 << np.arange(ends.shape[1]))


def exact_pvalues(statistic: Array, x_patterns: Array, y_patterns: Array) -> Array:
    """The share of all orders of the rows whose coefficient is at least as far from zero."""
    keys = np.minimum(x_patterns, y_patterns) << EXACT_ROWS | np.maximum(x_patterns, y_patterns)
    order = np.argsort(keys)
    pvalues = np.empty(len(keys))
    for same in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        tail, norm = _null_distribution(*divmod(int(keys[same[0]]), 1 << EXACT_ROWS))
        pvalues[same] = tail[np.rint(np.abs(statistic[same]) * norm).astype(np.intp)]
    return pvalues


def _scores(pattern: int) -> Array:
    """Twice the centred ranks, which are whole numbers."""
    n_rows = pattern.bit_length()
    ends = np.flatnonzero(pattern >> np.arange(n_rows) & 1) + 1
    sizes = np.diff(ends, prepend=0)
    return np.repeat(2 * ends - sizes - n_rows, sizes)


@lru_cache(maxsize=1024)
def _null_distribution(x_pattern: int, y_pattern: int) -> tuple[Array, float]:
    """The chance that the scores' product reaches each size, and the product's norm."""
    x, y = _scores(x_pattern), _scores(y_pattern)
    reach = int(np.sort(np.abs(x)) @ np.sort(np.abs(y)))
    counts = _count_products(x, y, reach)
    by_size = np.bincount(np.abs(np.arange(-reach, reach + 1)), counts)
    return np.cumsum(by_size[::-1])[::-1] / by_size.sum(), float(np.sqrt((x @ x) * (y @ y)))


@jit
def _count_products(x: Array, y: Array, reach: int) -> Array:
    """How many distinct orders of y give each value of x·y, from -reach to reach.

    Builds up over the subsets of y that the first entries of x have taken, in 2ⁿ steps for n!.
    """
    n_subsets = 1 << len(x)
    counts = np.zeros((n_subsets, 2 * reach + 1), np.int32)
    taken = np.zeros(n_subsets, np.int64)
    counts[0, reach] = 1
    for subset in range(n_subsets - 1):
        if subset > 0 and taken[subset] == 0:
            continue
        for j in range(len(y)):
            # Tied values are taken in turn, which counts each distinct order once.
            if subset >> j & 1 or (j > 0 and y[j] == y[j - 1] and not subset >> (j - 1) & 1):
                continue
            product = x[taken[subset]] * y[j]
            taken[subset | 1 << j] = taken[subset] + 1
            source = counts[subset, max(0, -product) :]
            target = counts[subset | 1 << j, max(0, product) :]
            for i in range(min(len(source), len(target))):
                target[i] += source[i]
    return counts[n_subsets - 1]
