"""Kernel matrices that are evaluated a piece at a time: tiles of them, and products with them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from marginfit.core.design import merge_all
from marginfit.core.kernel_points import Layout, in_single_precision
from marginfit.core.kernel_sweep import PANEL, Points, sweep
from marginfit.core.threads import checkpoint, map_tasks, split_range, thread_count
from marginfit.core.types import Array

# Work is counted in entries times columns: 4e10 of it takes about a second.
_SERIAL_WORK = 8e6
_TASK_WORK = 2e9
_BLOCK_ENTRIES = 2**22
_NOTHING = np.empty(0)
_NO_TILE = {kind: np.empty((0, 0), kind) for kind in (np.float32, np.float64)}


def blank_tile(n_rows: int, n_columns: int, dtype: Any) -> Array:
    """Space for a tile, whose rows are padded to whole panels and aligned to cache lines."""
    width = -(-n_columns // PANEL) * PANEL
    space = np.empty(n_rows * width + 16, dtype)
    first = -space.ctypes.data % 64 // space.itemsize
    return space[first : first + n_rows * width].reshape(n_rows, width)


def task_count(work: float) -> int:
    """Into how many tasks to cut so much work, for the threads and for Ctrl-C."""
    if work < _SERIAL_WORK:
        return 1
    threads = min(thread_count(), int(2 * work / _SERIAL_WORK))
    return threads * (1 + int(work / (threads * _TASK_WORK)))


class Gram(ABC):
    """The kernel's values between numbered rows. This is all that the dual solver sees.

    `dtype` is float64, or float32 where `has_single` allows it. Sums are float64 in any case.
    """

    # The time that an entry takes, in dense float32 columns.
    cost: float
    # Whether all entries lie between 0 and 1.
    bounded = False
    # False if the matrix is not known to be positive semidefinite, so the dual bounds nothing.
    definite = True
    # False if `product` works in float64 whatever it is asked for.
    rounds_products = True
    thread_safe = True

    @property
    def has_single(self) -> bool:
        """Whether entries can be had in float32, accurately enough to search with."""
        return False

    @abstractmethod
    def tile(self, rows: Array, columns: Array, dtype: Any = np.float64) -> Array:
        """K[rows, columns], followed by finite padding as `blank_tile` lays it out."""

    @abstractmethod
    def product(self, rows: Array, columns: Array, coef: Array, dtype: Any = np.float64) -> Array:
        """K[rows, columns] @ coef, in memory linear in the rows."""

    def square(self, rows: Array, dtype: Any = np.float64) -> Array:
        """`tile(rows, rows)`."""
        return self.tile(rows, rows, dtype)

    def leading_product(self, rows: Array, coef: Array) -> Array:
        """`product` in float64 where the columns are the first of `rows`."""
        return self.product(rows, rows[: len(coef)], coef)


class ComputedGram(Gram):
    """A built-in kernel between two sets of points; by default, both are those of the layout."""

    def __init__(self, layout: Layout, sides: tuple[Points, Points] | None = None) -> None:
        self.layout, self.cost, self.bounded = layout, layout.cost, layout.formula.by_distance
        self.sides = sides or (layout.points, layout.points)

    @cached_property
    def _single(self) -> Points | None:
        # High powers leave the range of float32.
        left, right = self.sides
        return in_single_precision(left) if left is right and self.layout.recipe[2] <= 5 else None

    @property
    def has_single(self) -> bool:
        return self._single is not None

    def _sweeper(self, dtype: Any) -> Callable[..., None]:
        """`sweep`, for the points of one precision and with defaults for what is not wanted."""
        single = self._single if dtype is np.float32 else None
        left, right = self.sides if single is None else (single, single)

        def run(
            rows: Array,
            columns: Array,
            tile: Array = _NO_TILE[dtype],
            offset: int = 0,
            coef: Array = _NOTHING,
            mirror_coef: Array = _NOTHING,
            sums: Array = _NOTHING,
        ) -> None:
            recipe = self.layout.recipe
            sweep(left, rows, right, columns, recipe, tile, offset, coef, mirror_coef, sums)

        return run

    def _tasks(self, entries: float, dtype: Any) -> int:
        return task_count(entries * self.cost * (1 if dtype is np.float32 else 2))

    def tile(self, rows: Array, columns: Array, dtype: Any = np.float64) -> Array:
        return self.fill(blank_tile(len(rows), len(columns), dtype), rows, columns)

    def fill(self, tile: Array, rows: Array, columns: Array) -> Array:
        """Compute `tile(rows, columns)` in the space given."""
        run, parts = self._sweeper(tile.dtype.type), self._tasks(tile.size, tile.dtype.type)

        def fill_panels(panels: slice) -> None:
            first = panels.start * PANEL
            run(rows, columns[first : panels.stop * PANEL], tile, first)

        tile[:, -PANEL // 2 :] = 0  # A float64 panel is half as wide.
        if parts == 1:
            run(rows, columns, tile)
        else:
            map_tasks(fill_panels, split_range(tile.shape[1] // PANEL, parts))
        return tile

    def square(self, rows: Array, dtype: Any = np.float64) -> Array:
        if self.cost < 80 or len(rows) <= 2 * PANEL:  # Copying would cost as much as computing.
            return self.tile(rows, rows, dtype)
        # An odd number of panels keeps a column's entries apart in the processor's cache.
        width = (-(-len(rows) // PANEL) | 1) * PANEL
        run, tile = self._sweeper(dtype), blank_tile(len(rows), width, dtype)

        def fill(first: int) -> None:
            last = min(first + PANEL, len(rows))
            run(rows[first:], rows[first:last], tile[first:], first)
            tile[first:last, last : len(rows)] = tile[last:, first:last].T

        tile[:, len(rows) :] = 0
        map_tasks(fill, range(0, len(rows), PANEL))
        return tile

    def product(self, rows: Array, columns: Array, coef: Array, dtype: Any = np.float64) -> Array:
        run, sums = self._sweeper(dtype), np.zeros(len(rows))
        parts = self._tasks(len(rows) * len(columns), dtype)
        if parts == 1:
            run(rows, columns, coef=coef, sums=sums)
            return sums
        if len(rows) < len(columns):  # Each task transposes all of its columns.

            def part_of(piece: slice) -> Array:
                part = np.zeros(len(rows))
                run(rows, columns[piece], coef=coef[piece], sums=part)
                return part

            return merge_all(map_tasks(part_of, split_range(len(columns), parts)))
        map_tasks(
            lambda piece: run(rows[piece], columns, coef=coef, sums=sums[piece]),
            split_range(len(rows), parts),
        )
        return sums

    def leading_product(self, rows: Array, coef: Array) -> Array:
        if len(coef) < 8 * PANEL:
            return super().leading_product(rows, coef)
        run, lanes = self._sweeper(np.float64), thread_count()
        padded = np.concatenate([coef, np.zeros(len(rows) - len(coef))])

        def lane_sums(lane: int) -> Array:
            # Each entry below the diagonal blocks serves its row and its column.
            sums = np.zeros(len(rows))
            for first in range(lane * PANEL, len(coef), lanes * PANEL):
                checkpoint()
                last = min(first + PANEL, len(coef))
                mirror = padded[first:].copy()
                mirror[: last - first] = 0
                part = {"coef": coef[first:last], "mirror_coef": mirror, "sums": sums[first:]}
                run(rows[first:], rows[first:last], **part)
            return sums

        return merge_all(map_tasks(lane_sums, range(lanes)))


class CalledGram(Gram):
    """The values that `block(rows, columns)` returns."""

    cost = 400.0
    thread_safe = False

    def __init__(self, block: Callable[[Array, Array], Array]) -> None:
        self.block = block

    def tile(self, rows: Array, columns: Array, dtype: Any = np.float64) -> Array:
        tile = blank_tile(len(rows), len(columns), dtype)
        tile[:, len(columns) :] = 0
        if tile.size:
            tile[:, : len(columns)] = self.block(rows, columns)
        return tile

    def product(self, rows: Array, columns: Array, coef: Array, dtype: Any = np.float64) -> Array:
        sums = np.zeros(len(rows))
        if len(rows) and len(columns):
            for piece in split_range(len(rows), 1 + len(rows) * len(columns) // _BLOCK_ENTRIES):
                checkpoint()
                sums[piece] = self.block(rows[piece], columns) @ coef
        return sums
