"""Cross-validation folds that respect classes, groups and time."""

from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from marginfit.core.errors import InputError
from marginfit.core.types import Array
from marginfit.workflow.cells import kind_of, labels, numbers
from marginfit.workflow.options import TableOptions

FOLDS = 5
Splits: TypeAlias = list[tuple[Array, Array]]
_ROWS_OF_A_RARE_CLASS = 4 * FOLDS


class FoldKeys(NamedTuple):
    """What the folds must know about each row."""

    n_rows: int
    classes: Array | None = None
    groups: Array | None = None
    times: Array | None = None

    def take(self, rows: Array) -> "FoldKeys":
        return FoldKeys(len(rows), *(None if keys is None else keys[rows] for keys in self[1:]))


def group_codes(table: pa.Table, name: str) -> Array:
    """A number for each row, equal where the column's labels are."""
    codes, levels = labels(table, name)
    return np.unique(np.array(levels, dtype=object), return_inverse=True)[1][codes]


def fold_keys(table: pa.Table, options: TableOptions, classes: Array | None) -> FoldKeys:
    """The keys of rows that all have their group or time."""
    groups = None if options.group is None else group_codes(table, options.group)
    times = None
    if options.time is not None:
        if kind_of(table[options.time].type) not in ("number", "date"):
            raise InputError(f"--time names {options.time!r}, which holds no dates or numbers.")
        times = numbers(table, options.time)
    return FoldKeys(table.num_rows, classes, groups, times)


def make_splits(keys: FoldKeys, seed: int, n_folds: int = FOLDS) -> Splits:
    """The training and held-out rows of up to `n_folds` folds."""
    if keys.times is not None:
        return _forward_splits(keys.times, n_folds)
    rng = np.random.default_rng(seed)
    if keys.groups is None:
        folds = _deal(rng, keys.n_rows, keys.classes, n_folds)
    else:
        folds = _deal_groups(rng, keys.groups, keys.classes, n_folds)
    return [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in np.unique(folds)]


def _deal(rng: np.random.Generator, n_rows: int, classes: Array | None, n_folds: int) -> Array:
    """Deal shuffled rows out like cards, class after class, which works for the rarest too."""
    order = rng.permutation(n_rows)
    if classes is not None:
        order = order[np.argsort(classes[order], kind="stable")]
    folds = np.empty(n_rows, dtype=np.int32)
    folds[order] = np.arange(n_rows) % n_folds
    return folds


def _deal_groups(
    rng: np.random.Generator, groups: Array, classes: Array | None, n_folds: int
) -> Array:
    """Give each group, largest first, to the fold with the fewest rows of the group's class."""
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        raise InputError("Folds need at least two groups. Check --group.")
    # A group counts towards the rarest class that it holds.
    kinds = np.zeros(len(sizes), dtype=np.intp)
    if classes is not None:
        rarity = np.argsort(np.argsort(-np.bincount(classes), kind="stable"))
        np.maximum.at(kinds, groups, rarity[classes])
    order = rng.permutation(len(sizes))
    order = order[np.argsort(-sizes[order], kind="stable")]
    loads, totals = [[0] * n_folds for _ in range(kinds.max() + 1)], [0] * n_folds
    folds = np.empty(len(sizes), dtype=np.int32)
    for group, kind, size in zip(order, kinds[order].tolist(), sizes[order].tolist(), strict=True):
        folds[group] = fold = min(zip(loads[kind], totals, range(n_folds), strict=True))[2]
        loads[kind][fold] += size
        totals[fold] += size
    return folds[groups]


def _forward_splits(times: Array, n_folds: int) -> Splits:
    """Hold out each of the later periods in turn, and train on all before it. Ties stay whole."""
    ordered = np.sort(times)
    starts = np.unique(ordered[len(times) * np.arange(1, n_folds + 1) // (n_folds + 1)])
    edges = [*starts[starts > ordered[0]], np.inf]
    if len(edges) < 2:
        raise InputError("Folds need several different times. Check --time.")
    return [
        (np.flatnonzero(times < start), np.flatnonzero((times >= start) & (times < stop)))
        for start, stop in pairwise(edges)
    ]


def bounded_sample(keys: FoldKeys, size: int, seed: int) -> Array:
    """At most `size` random rows, in order; each class has its share, and rare ones a few more."""
    if keys.n_rows <= size:
        return np.arange(keys.n_rows)
    order = np.random.default_rng(seed).permutation(keys.n_rows)
    if keys.classes is None:
        return np.sort(order[:size])
    priority = np.empty(keys.n_rows)
    for code in np.unique(keys.classes):
        rows = order[keys.classes[order] == code]
        rank = np.arange(len(rows))
        priority[rows] = np.where(rank < _ROWS_OF_A_RARE_CLASS, -1 / (rank + 1), rank / len(rows))
    return np.sort(np.argpartition(priority, size)[:size])
