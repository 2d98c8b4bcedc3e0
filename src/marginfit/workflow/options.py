"""What a user can say about a table model, and the matching of names to columns."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from difflib import get_close_matches
from typing import Any

from marginfit.core.errors import InputError
from marginfit.io.names import find_name
from marginfit.workflow.wording import quoted

TASKS = ("regression", "classification")
_CHOICES = {
    "task": TASKS,
    "missing": ("drop", "impute", "error"),
    "weight_kind": ("precision", "frequency"),
    "cov": ("classical", "HC0", "HC1", "HC2", "HC3", "cluster"),
}
_LEAST = {"max_levels": 2, "tune_rows": 50, "landmarks": 1, "batch_size": 0, "seed": 0}
_COLUMN_LISTS = ("features", "drop", "keep", "categorical", "log")
_SINGLE_COLUMNS = ("target", "weights", "cluster_by", "group", "time")


@dataclass(frozen=True)
class TableOptions:
    """The keywords of `fit_table` and `compare`, which the command line spells with dashes.

    Column names match in any letter case. A list may also be one string with commas.

    Parameters
    ----------
    target : str
        The column to predict. Samples and LIBSVM text have their own.
    task : {"regression", "classification"}, optional
        Needed only for a target of a few whole numbers.
    features : list of str, optional
        The only columns to use.
    drop : list of str
        Columns to leave out.
    keep : list of str
        Columns to use although they look like identifiers.
    categorical : list of str
        Columns of numbers to treat as categories.
    reference : dict
        The reference level of a category, in place of its commonest.
    max_levels : int
        The rarest levels of a category with more than this many are pooled.
    log : list of str
        Columns, the target among them, to replace by their natural logarithm.
    interact : list of "a:b" or of pairs
        Products of two columns to add.
    na : list
        Values that mean "missing".
    missing : {"drop", "impute", "error"}, optional
        By default least squares drops incomplete rows, and other models impute.
    weights : str, optional
        The column of row weights.
    weight_kind : {"precision", "frequency"}
        Whether least squares reads the weights as repeat counts.
    class_weight : "balanced" or dict, optional
        A factor for the rows of each class.
    cov : {"classical", "HC0", "HC1", "HC2", "HC3", "cluster"}, optional
        The standard errors of least squares.
    cluster_by : str, optional
        The column of clusters for clustered standard errors.
    group : str, optional
        Cross-validation keeps rows with the same value of this column together.
    time : str, optional
        Cross-validation trains only on rows that are earlier in this column.
    degree : int or "auto", optional
        Fit a polynomial in the numeric columns.
    batch_size : int, optional
        The rows in a step of gradient descent; 0 takes them all.
    landmarks : int, optional
        Approximate the kernel of an SVM by a Nyström map of this many rows.
    tune_rows : int
        SVMs are tuned on at most this many rows.
    seed : int
        Seeds the folds and gradient descent.
    """

    target: str | None = None
    task: str | None = None
    features: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    reference: dict[str, str] = field(default_factory=dict)
    max_levels: int = 200
    log: tuple[str, ...] = ()
    interact: tuple[Any, ...] = ()
    na: tuple[str, ...] = ()
    missing: str | None = None
    weights: str | None = None
    weight_kind: str = "precision"
    class_weight: Any = None
    cov: str | None = None
    cluster_by: str | None = None
    group: str | None = None
    time: str | None = None
    degree: int | str | None = None
    batch_size: int | None = None
    landmarks: int | None = None
    tune_rows: int = 3000
    seed: int = 0


def flag(name: str) -> str:
    """An option as the command line spells it."""
    return "--" + name.replace("_", "-")


def choose(name: str, value: object, choices: Iterable[str]) -> str:
    """The choice that `value` spells, in any letter case."""
    allowed = list(choices)
    for choice in allowed:
        if str(value).casefold() == choice.casefold():
            return choice
    raise InputError(f"{flag(name)} must be one of {', '.join(allowed)}. Got {value!r}.")


def as_texts(values: Any) -> tuple[str, ...]:
    """One value or several, as strings."""
    several = isinstance(values, Iterable) and not isinstance(values, str)
    return tuple(map(str, values if several else [values]))


def _class_weights(setting: Any) -> str | dict[Any, float]:
    if setting == "balanced":
        return "balanced"
    try:
        if isinstance(setting, str):
            setting = dict(item.rsplit("=", 1) for item in setting.split(","))
        weights = {label: float(weight) for label, weight in dict(setting).items()}
    except (TypeError, ValueError):
        weights = {}
    if not (weights and all(0 < weight < math.inf for weight in weights.values())):
        raise InputError("--class-weight takes balanced, or positive weights such as yes=3,no=1.")
    return weights


def make_options(settings: Mapping[str, Any]) -> TableOptions:
    """Checked options from keywords, in which None stands for the default."""
    if unknown := settings.keys() - {each.name for each in fields(TableOptions)}:
        raise TypeError(f"Unknown options: {quoted(sorted(unknown))}. See TableOptions.")
    given = {name: value for name, value in settings.items() if value is not None}
    for name, value in given.items():
        if name in _CHOICES:
            given[name] = choose(name, value, _CHOICES[name])
        elif name in (*_COLUMN_LISTS, "na"):
            given[name] = as_texts(value)
        elif name in _SINGLE_COLUMNS:
            given[name] = str(value)
        elif name == "class_weight":
            given[name] = _class_weights(value)
        elif name == "interact":
            given[name] = (value,) if isinstance(value, str) else tuple(value)
        elif name in _LEAST or (name == "degree" and value != "auto"):
            least = _LEAST.get(name, 1)
            if not (str(value).isdecimal() and int(value) >= least):
                other = " or auto" if name == "degree" else ""
                raise InputError(
                    f"{flag(name)} must be a whole number from {least}{other}. Got {value!r}."
                )
            given[name] = int(value)
    if "cluster_by" in given and given.setdefault("cov", "cluster") != "cluster":
        raise InputError("--cluster-by sets the standard errors, so leave out --cov.")
    if given.get("cov") == "cluster" and "cluster_by" not in given:
        raise InputError("Clustered errors need the column of clusters: name it with --cluster-by.")
    if "group" in given and "time" in given:
        raise InputError("Folds follow either --group or --time: give only one.")
    return TableOptions(**given)


def require_column(name: str, columns: Sequence[str], option: str) -> str:
    """`find_name`, or an error that suggests what was meant."""
    if (column := find_name(name, columns)) is not None:
        return column
    close = get_close_matches(name, columns, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"The columns are {quoted(columns, 30)}."
    raise InputError(f"{flag(option)} names {name!r}, but there is no such column. {hint}")


def split_names(items: Iterable[str], columns: Sequence[str]) -> list[str]:
    """Names from items that may be lists with commas, unless a column has that very name."""
    whole = ([item] if find_name(item, columns) is not None else item.split(",") for item in items)
    return [name for names in whole for name in names if name or name in columns]


def require_columns(items: Iterable[str], columns: Sequence[str], option: str) -> tuple[str, ...]:
    """The columns that a list of names refers to, each once."""
    names = split_names(items, columns)
    return tuple(dict.fromkeys(require_column(name, columns, option) for name in names))


def _pairs(items: Iterable[Any], columns: Sequence[str]) -> tuple[tuple[str, str], ...]:
    pairs = {}
    for item in items:
        for pair in _split_pairs(item, columns) if isinstance(item, str) else [item]:
            if len(pair) != 2:
                raise InputError(f"--interact takes two columns, as a:b. Got {item!r}.")
            first, second = (require_column(str(name), columns, "interact") for name in pair)
            pairs[frozenset((first, second))] = first, second
    return tuple(pairs.values())


def _split_pairs(item: str, columns: Sequence[str]) -> list[list[str]]:
    # Names may hold colons and commas themselves.
    for position in (index for index, letter in enumerate(item) if letter == ":"):
        pair = [item[:position], item[position + 1 :]]
        if all(find_name(name, columns) is not None for name in pair):
            return [pair]
    return [pair.split(":") for pair in item.split(",")]


def match_columns(options: TableOptions, columns: Sequence[str]) -> TableOptions:
    """The options, with every name spelt as the table spells it."""
    exact: dict[str, Any] = {
        option: require_columns(getattr(options, option), columns, option)
        for option in _COLUMN_LISTS
    }
    for option in _SINGLE_COLUMNS:
        if (name := getattr(options, option)) is not None:
            exact[option] = require_column(name, columns, option)
    exact["interact"] = _pairs(options.interact, columns)
    exact["reference"] = {
        require_column(str(name), columns, "reference"): str(level)
        for name, level in options.reference.items()
    }
    for option in _SINGLE_COLUMNS:
        if exact.get(option) in exact["drop"]:
            raise InputError(f"{exact[option]!r} is named by both {flag(option)} and --drop.")
    return replace(options, **exact)
