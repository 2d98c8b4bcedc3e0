"""The one pass over a table from which an encoding is learned."""

from collections.abc import Mapping
from typing import NamedTuple

import pyarrow as pa

from marginfit.core.types import Array
from marginfit.io.parts import Names
from marginfit.workflow.cells import sparse_matrix
from marginfit.workflow.column_stats import (
    LevelStats,
    NumberStats,
    NumberTable,
    count_levels,
    describe_numbers,
)
from marginfit.workflow.row_filter import RowFilter
from marginfit.workflow.rows import Rows
from marginfit.workflow.sample import Draw, Sampling, draw
from marginfit.workflow.term_moments import TermMoments, TermRequest, term_moments


class Questions(NamedTuple):
    """What a survey gathers."""

    numbers: Mapping[str, bool]  # Whether each is logged.
    levels: Mapping[str, int]  # The most levels to count in each.
    sparse: tuple[str, ...] = ()
    # What would otherwise take passes of their own.
    sampling: Sampling | None = None
    terms: TermRequest | None = None


class Survey(NamedTuple):
    """The statistics of the rows that pass a filter."""

    n_rows: int
    left_out: dict[str | None, int]
    pieces: list[tuple[int, int]]  # The first row of each piece, and how many of its rows pass.
    numbers: dict[str, NumberStats]
    levels: dict[str, LevelStats]
    sparse_widths: dict[str, list[int]]
    drawn: Draw | None = None
    moments: TermMoments | None = None


def survey(rows: Rows, row_filter: RowFilter, questions: Questions, only: Names = None) -> Survey:
    """Answer the questions in one pass, which may be told the `only` columns that they need."""
    outcome = rows.reduce(_survey_piece, row_filter, questions, only=only)
    found, table = outcome or (Survey(0, {}, [], {}, {}, {}), None)
    if table is None:
        return found
    return found._replace(numbers=dict(zip(questions.numbers, table.stats(), strict=True)))


def _survey_piece(
    piece: pa.Table, first_row: int, row_filter: RowFilter, questions: Questions
) -> tuple[Survey, NumberTable | None]:
    table, left_out = row_filter.apply(piece)
    if not table.num_rows:
        return Survey(0, left_out, [], {}, {}, {}), None
    na, sampling = row_filter.na, questions.sampling
    levels = {name: count_levels(table, name, na, most) for name, most in questions.levels.items()}
    moments = None
    known: dict[str, Array] = {}
    if questions.terms is not None:
        counts = {name: stats.levels for name, stats in levels.items()}
        moments, known = term_moments(table, questions.terms, na, counts)
    found = Survey(
        table.num_rows,
        left_out,
        [(first_row, table.num_rows)],
        {},
        levels,
        {name: [sparse_matrix(table, name).shape[1]] for name in questions.sparse},
        None if sampling is None else draw(piece, first_row, row_filter, sampling),
        moments,
    )
    return found, describe_numbers(table, questions.numbers, na, known)
