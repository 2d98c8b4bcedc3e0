"""Surveying a table for a fit: the task, and which rows and columns to use."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from marginfit.core.errors import InputError
from marginfit.io.names import find_name
from marginfit.workflow import roles
from marginfit.workflow.cells import kind_of
from marginfit.workflow.column_stats import MOST_LEVELS, LevelStats, count_levels
from marginfit.workflow.options import TASKS, TableOptions
from marginfit.workflow.row_filter import RowFilter
from marginfit.workflow.rows import Rows
from marginfit.workflow.sample import Sampling
from marginfit.workflow.survey import Questions, Survey, survey
from marginfit.workflow.target import FEW_VALUES, MOST_CLASSES, infer_task
from marginfit.workflow.term_moments import MOST_TERMS, TermRequest
from marginfit.workflow.wording import count, quoted, series, tally


class Profile(NamedTuple):
    """What the training rows hold: all that any encoding of them is learned from."""

    options: TableOptions
    schema: pa.Schema
    task: str
    missing: str
    names: list[str]  # The columns that become features.
    row_filter: RowFilter
    found: Survey
    left_out: dict[str, int]  # Rows, by reason.
    notes: list[str]


def _target_name(rows: Rows, options: TableOptions) -> str:
    if options.target is None:
        raise InputError(f"Name the column to predict with --target: {quoted(rows.names, 30)}.")
    if kind_of(rows.schema.field(options.target).type) not in ("number", "text"):
        raise InputError(f"The target {options.target!r} must hold numbers or classes, not dates.")
    return options.target


def _few_levels(piece: pa.Table, first_row: int, name: str, na: tuple[str, ...]) -> LevelStats:
    return count_levels(piece, name, na, FEW_VALUES)


def task_of(rows: Rows, options: TableOptions) -> str:
    """The task, from no more rows than it takes to tell: a numeric target shows itself at once."""
    target = _target_name(rows, options)
    type_, seen = rows.schema.field(target).type, LevelStats(most=FEW_VALUES)
    if options.task is None and kind_of(type_) == "number":
        for levels in rows.map(_few_levels, target, options.na, only=[target]):
            seen += levels
            if seen.levels is None:
                break
    return infer_task(target, type_, seen, options, TASKS)


def profile_rows(
    rows: Rows, options: TableOptions, missing: str, tasks: Sequence[str], n_folds: int = 0
) -> Profile:
    """Survey the rows, and decide the task and which rows and columns to use.

    This is one pass; a second follows only if incomplete rows are dropped. A stream gives its
    sample meanwhile and, if a model can use them, the moments of `n_folds` interleaved folds.
    """
    target, schema = _target_name(rows, options), rows.schema
    names, notes = roles.candidates(schema, options)
    questions = _questions(schema, names, target, options)
    required = (target, options.weights, options.cluster_by, options.group, options.time)
    row_filter = RowFilter(
        tuple(dict.fromkeys(name for name in required if name is not None)),
        options.weights,
        options.na,
    )
    dense = [name for name in names if name not in questions.sparse]
    if rows.table is None:
        questions = questions._replace(sampling=Sampling.of(rows, options.tune_rows))

    def look() -> Survey:
        terms = _term_request(questions, dense, options, missing, n_folds)
        return survey(rows, row_filter, questions._replace(terms=terms))

    found = look()
    for is_final in (False, True):
        _require_rows(found, target)
        for reason, columns in roles.useless(dense, found, options, missing).items():
            notes.append(f"Left out {quoted(columns)}: {reason}.")
            unwanted = set(columns)
            dense = [name for name in dense if name not in unwanted]
        gaps = {n: lacking for n in dense if (lacking := found.n_rows - roles.present(n, found))}
        if gaps and missing == "error":
            raise InputError(
                f"Cells are missing in {tally(gaps)}. Choose --missing drop or --missing impute."
            )
        if is_final or not gaps or missing == "impute":
            break
        worst_first = sorted(gaps, key=gaps.__getitem__, reverse=True)
        row_filter = RowFilter((*row_filter.required, *worst_first), options.weights, options.na)
        found = look()

    _check_values(found, dense, target, options)
    task = infer_task(target, schema.field(target).type, found.levels[target], options, tasks)
    left_out = _left_out(rows, found, target)
    notes = [*rows.notes, *_row_notes(found, left_out, row_filter, dense), *notes]
    names = [*dense, *questions.sparse]
    return Profile(options, schema, task, missing, names, row_filter, found, left_out, notes)


def _questions(
    schema: pa.Schema, names: list[str], target: str, options: TableOptions
) -> Questions:
    kinds = {name: kind_of(schema.field(name).type) for name in (*names, target)}
    kinds |= {name: "text" for name in options.categorical if name in names}
    for name in options.log:
        if kinds.get(name) != "number":
            raise InputError(f"--log names {name!r}, which is not a numeric column of the model.")
    for name in options.reference:
        if kinds.get(name) != "text" or name == target:
            raise InputError(
                f"--reference names {name!r}, which is not a category of the model. "
                "For a column of numbers, add --categorical."
            )
    numeric = [name for name, kind in kinds.items() if kind in ("number", "date")]
    logged = {name: name in options.log for name in numeric}
    if options.weights is not None:
        logged.setdefault(options.weights, False)
    levels = {
        name: MOST_LEVELS
        for name in names
        if kinds[name] == "text" or roles.may_identify(schema.field(name))
    }
    are_classes = kinds[target] == "text" or options.task == "classification"
    levels[target] = MOST_CLASSES if are_classes else FEW_VALUES
    return Questions(logged, levels, tuple(name for name in names if kinds[name] == "sparse"))


def _term_request(
    questions: Questions, names: list[str], options: TableOptions, missing: str, n_folds: int
) -> TermRequest | None:
    """The moments to take, if the encoding will be linear in their terms."""
    target = str(options.target)
    if not n_folds or options.interact or questions.sparse or target not in questions.numbers:
        return None
    logged = {n: questions.numbers[n] for n in (*names, target) if n in questions.numbers}
    texts = [name for name in names if name not in logged]
    if len(logged) > MOST_TERMS:
        return None
    imputes = missing == "impute"
    return TermRequest(logged, texts, options.weights, options.max_levels, n_folds, imputes)


def _require_rows(found: Survey, target: str) -> None:
    if found.n_rows >= 2:
        return
    lacking = {name: rows for name, rows in found.left_out.items() if rows and name is not None}
    message = f"A fit needs two rows or more, and the table has {found.n_rows} that it can use."
    if lacking:
        message += f" Cells are missing in {tally(lacking)}."
    if lacking.keys() - {target}:
        message += " Leave such columns out with --drop, or choose --missing impute."
    raise InputError(message)


def _check_values(found: Survey, names: list[str], target: str, options: TableOptions) -> None:
    for name in (*names, target, options.weights):
        if name is None or (stats := found.numbers.get(name)) is None:
            continue
        if np.isinf(stats.low) or np.isinf(stats.high):
            value = stats.low if np.isinf(stats.low) else stats.high
            raise InputError(
                f"The column {name!r} holds {value}. Correct it, or read it as missing "
                f"with --na={value}."
            )
        if name in options.log and stats.low <= 0:
            raise InputError(
                f"--log needs positive values, but {name!r} holds {stats.low:g}. "
                f"If that marks a missing value, name it with --na={stats.low:g}."
            )
        if name == options.weights and stats.low < 0:
            raise InputError(f"Weights cannot be negative, but {name!r} holds {stats.low:g}.")
    if (levels := found.levels[target].levels) is not None and len(levels) == 1:
        raise InputError(
            f"The target {target!r} is {next(iter(levels))!r} in every row used, "
            "so there is nothing to learn. Check --target."
        )


def _left_out(rows: Rows, found: Survey, target: str) -> dict[str, int]:
    reasons = {"that the reader skipped": rows.skipped_rows}
    for name, lacking in found.left_out.items():
        if name is None:
            reasons["with zero weight"] = lacking
        else:
            reasons[f"without {'the target ' if name == target else ''}{name!r}"] = lacking
    return {reason: lacking for reason, lacking in reasons.items() if lacking}


def _row_notes(
    found: Survey, left_out: dict[str, int], row_filter: RowFilter, names: list[str]
) -> list[str]:
    if not left_out:
        return []
    lost = sum(left_out.values())
    reasons = series(f"{rows:,} {reason}" for reason, rows in left_out.items())
    note = f"Left out {lost:,} of {count(found.n_rows + lost, 'row')}: {reasons}."
    if any(name in names for name in row_filter.required):
        note += " --missing impute keeps the rows that lack a feature."
    return [note]


def require_references(profile: Profile) -> None:
    """Raise if a named reference level is not in the rows. A fold may lack it; a fit may not."""
    for name, level in profile.options.reference.items():
        levels = list(profile.found.levels[name].levels or ())
        if find_name(level, levels) is None:
            raise InputError(
                f"--reference names {level!r}, but the levels of {name!r} are "
                f"{quoted(sorted(levels, key=roles.natural_order), 20)}."
            )
