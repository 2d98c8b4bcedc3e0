"""The rows of a design, one batch after another, as sequential steps need them."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from marginfit.core.design import (
    BLOCK_VALUES,
    ArrayDesign,
    BatchDesign,
    Block,
    Design,
    MappedDesign,
)
from marginfit.core.errors import InputError
from marginfit.core.jit import jit
from marginfit.core.memory import require_memory
from marginfit.core.threads import map_tasks, split_range
from marginfit.core.types import Array
from marginfit.solvers.descent.problem import Plan


def whole_block(batch: ArrayDesign, start: int = 0) -> Block:
    return Block(batch.by_rows, batch.y, batch.weight, start)


def in_row_order(design: ArrayDesign) -> ArrayDesign:
    """The design with each row's values adjacent, which random access needs."""
    if design.is_sparse or design.X.flags.c_contiguous:
        return design
    require_memory(design.X.nbytes, "A copy of X in row order", "Pass a C-ordered array.")
    X = np.empty(design.X.shape, design.X.dtype)
    pieces = split_range(len(X), X.size >> 17)
    map_tasks(lambda rows: np.copyto(X[rows], design.X[rows]), pieces)
    return ArrayDesign(X, design.y, design.weight, design.column_names)


def batches_of(design: Design) -> Iterator[ArrayDesign]:
    """One pass over the batches that have rows, in order."""
    if isinstance(design, ArrayDesign):
        yield design
    elif isinstance(design, BatchDesign):
        yield from (batch for batch in design.batches() if batch.n_rows)
    elif isinstance(design, MappedDesign):
        start = 0
        for batch in batches_of(design.source):
            for piece in whole_block(batch, start).pieces(BLOCK_VALUES // design.n_columns):
                yield ArrayDesign(*design.transform(piece)[:3])
            start += batch.n_rows
    else:
        raise InputError(
            "Gradient descent takes its steps one after another, so it cannot run on a cluster. "
            "Use Ridge, Lasso or a linear SVM, or stream the files."
        )


def stored_as(batch: ArrayDesign, is_sparse: bool) -> ArrayDesign:
    """A dense batch made sparse, or a sparse one made dense."""
    if not is_sparse:
        require_memory(8 * batch.n_rows * batch.n_columns, "A dense batch", "Pass fewer rows.")
    X = sparse.csr_array(batch.X) if is_sparse else batch.X.toarray(order="C")
    return ArrayDesign(X, batch.y, batch.weight, batch.column_names)


def weighty_batches(design: Design) -> Iterator[ArrayDesign]:
    """The batches that have any weight, in row order, and all dense or all sparse."""
    is_sparse = None
    for batch in batches_of(design):
        if batch.weight is None or batch.weight.any():
            is_sparse = batch.is_sparse if is_sparse is None else is_sparse
            yield in_row_order(
                batch if batch.is_sparse == is_sparse else stored_as(batch, is_sparse)
            )


@jit
def draw_order(seed: int, n_rows: int, passes: int, replace: bool) -> Array:
    """Random rows for some passes: several times faster than NumPy's shuffle (SplitMix64)."""
    order = np.empty(n_rows * passes, np.int64)
    state = np.uint64(seed) * np.uint64(0xD1342543DE82EF95)
    for start in range(0, len(order), n_rows):
        for i in range(n_rows):
            state += np.uint64(0x9E3779B97F4A7C15)
            bits = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            uniform = np.int64(bits >> np.uint64(12)) * 2.0**-52
            if replace:
                order[start + i] = int(uniform * n_rows)
            else:
                other = start + int(uniform * (i + 1))
                order[start + i] = order[other]
                order[other] = i
    return order


def row_order(batch: ArrayDesign, plan: Plan, seed: int, passes: int) -> Array:
    """The rows of positive weight, in the order in which some passes meet them."""
    rows = None if batch.weight is None else np.flatnonzero(batch.weight)
    n_rows = batch.n_rows if rows is None else len(rows)
    if plan.shuffle or plan.replace:
        order = draw_order(seed, n_rows, passes, plan.replace)
    else:
        order = np.tile(np.arange(n_rows), passes)
    return order if rows is None else rows[order]


def hold_out(design: Design, fraction: float, seed: int, by_class: bool) -> tuple[Design, Design]:
    """The design with a random share of its rows weighing nothing, and those rows."""

    def split() -> Iterator[tuple[ArrayDesign, ArrayDesign]]:
        met = 0
        for batch in weighty_batches(design):
            weight = np.ones(batch.n_rows) if batch.weight is None else batch.weight.copy()
            rows = np.flatnonzero(weight)
            rows = rows[draw_order(seed + met, len(rows), 1, False)]
            if by_class:
                rows = rows[np.argsort(batch.y[rows, 0], kind="stable")]
            quota = np.floor(fraction * np.arange(met, met + len(rows) + 1) + 0.5)
            held = np.sort(rows[np.diff(quota) > 0])
            met += len(rows)
            weight[held] = 0
            yield ArrayDesign(batch.by_rows, batch.y, weight, batch.column_names), batch.take(held)
        if not 0 < np.floor(fraction * met + 0.5) < met:
            raise InputError(
                f"validation_fraction={fraction} of {met} rows leaves no rows on one side. "
                "Change it, or set early_stopping=False."
            )

    if isinstance(design, ArrayDesign):
        [halves] = split()
        return halves
    shape = design.n_rows, design.n_columns, 1, design.column_names
    return (
        BatchDesign(lambda: (halves[0] for halves in split()), *shape),
        BatchDesign(lambda: (halves[1] for halves in split()), *shape),
    )
