"""Moments of the training and held-out rows of cross-validation splits."""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import BaseCrossValidator, KFold, check_cv

from marginfit.core.design import ArrayDesign, Block, Design, merge, merge_all, source_of
from marginfit.core.errors import InputError
from marginfit.core.moments import (
    Moments,
    Precision,
    block_moments,
    in_long_blocks,
    moments_by_turn,
    moments_of,
    require_finite_moments,
    require_room_for_moments,
)
from marginfit.core.types import Array


class SplitMoments(NamedTuple):
    """The two sides of one split."""

    train: Moments
    test: Moments


class InterleavedFolds(BaseCrossValidator):
    """Row i is held out in fold i mod `n_splits`, which suits sorted rows and needs no shuffle."""

    def __init__(self, n_splits: int = 5) -> None:
        self.n_splits = n_splits

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Array, Array]]:
        _require_rows_for_folds(X.shape[0], self.n_splits)
        folds = np.arange(X.shape[0]) % self.n_splits
        for fold in range(self.n_splits):
            yield np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)


def index_splits(design: Design, cv: Any, groups: Any = None) -> list[tuple[Array, Array]]:
    """The training and held-out row indices of each split of any scikit-learn `cv`."""
    design = source_of(design)
    X, y = np.empty((design.n_rows, 0)), None
    if isinstance(design, ArrayDesign):
        X, y = design.X, design.y[:, 0] if design.n_targets == 1 else design.y
    splits = [
        (_as_indices(train), _as_indices(test)) for train, test in check_cv(cv).split(X, y, groups)
    ]
    if not splits:
        raise InputError("cv gave no splits. A generator is spent after one fit: pass a list.")
    return splits


def _as_indices(rows: Any) -> Array:
    rows = np.asarray(rows)
    return np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.intp, copy=False)


def _require_rows_for_folds(n_rows: int, n_folds: int) -> None:
    if n_folds > n_rows:
        raise InputError(f"Cannot make {n_folds} folds from n_samples={n_rows} rows.")


def _consecutive_edges(n_rows: int, n_folds: int) -> list[int]:
    _require_rows_for_folds(n_rows, n_folds)
    size, longer = divmod(n_rows, n_folds)
    return [fold * size + min(fold, longer) for fold in range(n_folds + 1)]


def _by_range(block: Block, edges: list[int], precision: Precision) -> dict[int, Moments]:
    local = np.clip(np.subtract(edges, block.start), 0, len(block.y)).tolist()
    return {
        fold: block_moments(block.slice(slice(start, stop)), precision)
        for fold, (start, stop) in enumerate(pairwise(local))
        if start < stop
    }


def _counted(block: Block, counts: Array, precision: Precision) -> Moments | None:
    """The moments of a block in which row i stands `counts[i]` times."""
    rows = np.repeat(np.arange(len(block.y)), counts[block.start : block.start + len(block.y)])
    if not len(rows):
        return None
    weight = None if block.weight is None else block.weight[rows]
    return block_moments(Block(block.X[rows], block.y[rows], weight, 0), precision)


def _by_label(block: Block, labels: Array, precision: Precision) -> dict[int, Moments | None]:
    own = labels[block.start : block.start + len(block.y)]
    block = block._replace(start=0)
    return {int(fold): _counted(block, own == fold, precision) for fold in np.unique(own)}


def _fold_labels(splits: list[tuple[Array, Array]], n_rows: int) -> Array | None:
    """Each row's fold, if the splits hold out each row once and train on all the others."""
    labels = np.full(n_rows, -1, dtype=np.int32)
    for fold, (train, test) in enumerate(splits):
        uses = np.bincount(np.concatenate((train, test)), minlength=n_rows)
        if not (len(test) and (uses == 1).all() and (labels[test] == -1).all()):
            return None
        labels[test] = fold
    return labels if labels.min() >= 0 and len(splits) > 1 else None


def _leave_each_out(folds: list[Moments]) -> Iterator[SplitMoments]:
    # Merging, unlike subtracting from the total, keeps a constant column exactly constant.
    after = [None, *accumulate(folds[:0:-1], merge)]
    before = None
    for fold in folds:
        yield SplitMoments(merge(before, after.pop()), fold)
        before = merge(before, fold)


def split_moments(
    design: Design, cv: Any, groups: Any = None, precision: Precision = "working"
) -> tuple[Moments, list[SplitMoments]]:
    """The moments of all rows, and of both sides of each split.

    Splits that partition the rows cost one pass together, and consecutive or interleaved folds
    make no index arrays. Other splitters cost one pass over each side of each split.
    """
    splitter = check_cv(cv)
    by_fold: dict[int, Any]
    if type(splitter) is KFold and not splitter.shuffle:
        require_room_for_moments(design, 3 * splitter.n_splits)
        edges = _consecutive_edges(design.n_rows, splitter.n_splits)
        by_fold = in_long_blocks(design).reduce_to_moments(_by_range, edges, precision)
    elif isinstance(splitter, InterleavedFolds):
        require_room_for_moments(design, 3 * splitter.n_splits)
        by_fold = dict(enumerate(design.known_folds))
        if len(by_fold) != splitter.n_splits:
            by_fold = design.reduce_to_moments(moments_by_turn, splitter.n_splits, precision) or {}
        _require_rows_for_folds(len(by_fold), splitter.n_splits)
    else:
        splits = index_splits(design, splitter, groups)
        require_room_for_moments(design, 3 * len(splits))
        if (labels := _fold_labels(splits, design.n_rows)) is None:
            total = moments_of(design, precision)
            return total, _with_weight([_sides(design, split, precision) for split in splits])
        by_fold = design.reduce(_by_label, labels, precision)
    folds: list[Any] = [by_fold[fold] for fold in sorted(by_fold)]
    total = require_finite_moments(merge_all(folds), design)
    return total, _with_weight(list(_leave_each_out(folds)))


def _sides(design: Design, split: tuple[Array, Array], precision: Precision) -> SplitMoments:
    counts = (np.bincount(rows, minlength=design.n_rows) for rows in split)
    sides: list[Any] = [design.reduce(_counted, each, precision) for each in counts]
    return SplitMoments(*sides)


def _with_weight(splits: list[SplitMoments]) -> list[SplitMoments]:
    for index, split in enumerate(splits):
        if not all(side is not None and side.rows for side in split):
            raise InputError(
                f"Split {index} has no rows of positive weight on one side. "
                "Shuffle the rows, or use fewer folds."
            )
    return splits
