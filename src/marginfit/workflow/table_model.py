"""A fitted encoding and estimator, which take rows of a table as they come."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from marginfit.core.design import merge
from marginfit.core.errors import InputError
from marginfit.core.types import Array
from marginfit.io.options import ColumnType, ReadOptions
from marginfit.io.paths import PathLike
from marginfit.stats.render import Heading, Part, Rendered, Table, number, plain
from marginfit.workflow.coefficients import Coefficients, coefficients_of
from marginfit.workflow.encoding import Encoding
from marginfit.workflow.metrics import METRICS, ClassTally
from marginfit.workflow.model_file import load
from marginfit.workflow.options import TableOptions, as_texts, require_columns
from marginfit.workflow.predictor import Oddities, Predictor, Request, describe_oddities
from marginfit.workflow.registry import MODELS
from marginfit.workflow.rows import Rows
from marginfit.workflow.sources import new_rows, with_parts
from marginfit.workflow.target import ClassTarget
from marginfit.workflow.wording import count, section

_MOST_CLASSES_SHOWN = 12


class Predictions:
    """The output for each row of a table, computed batch by batch as it is iterated."""

    def __init__(self, rows: Rows, predictor: Predictor, request: Request) -> None:
        self.rows, self.predictor, self.request = rows, predictor, request
        self.n_rows = 0
        self.oddities: Oddities = {}

    def __iter__(self) -> Iterator[pa.Table]:
        self.n_rows, self.oddities = 0, {}
        for tables, odd in self.rows.map(self.predictor.predict, self.request):
            output = pa.concat_tables(tables)
            self.n_rows += output.num_rows
            self.oddities = merge(self.oddities, odd)
            yield output
        if not self.n_rows:
            yield from self.predictor.predict(self.rows.schema.empty_table(), 0, self.request)[0]

    def to_arrow(self) -> pa.Table:
        """All the output, which pandas and Polars also accept."""
        return pa.concat_tables(self)

    @property
    def notes(self) -> list[str]:
        """What was odd about the rows, once they have been predicted."""
        return [*self.rows.notes, *describe_oddities(self.oddities)]


@dataclass(frozen=True, repr=False, eq=False)
class Scores(Rendered):
    """How well a model predicts some rows.

    Attributes
    ----------
    metrics : dict
        "rmse", "mae" and "r2" in the target's units, or "accuracy", "balanced-accuracy" and "auc".
    confusion : ndarray, optional
        The weight of the rows of each of `classes` that were predicted as each.
    """

    n_rows: int
    metrics: dict[str, float]
    classes: tuple[str, ...] = ()
    confusion: Array | None = None
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, tally: Any, encoding: Encoding, notes: Iterable[str] = ()) -> "Scores":
        target = encoding.target
        if isinstance(tally, ClassTally) and isinstance(target, ClassTarget):
            return cls(tally.n_rows, tally.scores(), target.levels, tally.confusion[:-1], (*notes,))
        return cls(tally.n_rows, tally.scores(), notes=(*notes,))

    def sentence(self) -> str:
        return ", ".join(
            f"{METRICS[k].title} {number(v, 4 if abs(v) < 1 else 6)}"
            for k, v in self.metrics.items()
        )

    def parts(self) -> list[Part]:
        lines = [[METRICS[name].title, number(value)] for name, value in self.metrics.items()]
        parts: list[Part] = [
            Heading(f"Scores on {count(self.n_rows, 'row')}"),
            Table(["metric", "value"], lines),
        ]
        if self.confusion is not None and len(self.classes) <= _MOST_CLASSES_SHOWN:
            rows = zip(self.classes, self.confusion, strict=True)
            cells = [[name, *(f"{value:,.0f}" for value in row)] for name, row in rows]
            parts.append(Table(["actual \\ predicted", *self.classes], cells))
        return [*parts, *section("Notes", self.notes)]

    def to_dict(self) -> dict[str, Any]:
        """The scores as JSON can hold them."""
        classes = {"classes": self.classes, "confusion": self.confusion} if self.classes else {}
        return plain({"rows": self.n_rows, **self.metrics, **classes, "notes": self.notes})


@dataclass(repr=False, eq=False)
class TableModel(Rendered):
    """A model of one column of a table, as `fit_table` returns it. It prints its own report.

    Its methods take a data frame, or the name of a file with optional `ReadOptions`. Columns are
    matched by name, and others are ignored.

    Attributes
    ----------
    model : str
        The name that `--model` gives it.
    options : TableOptions
    encoding : Encoding
        From rows of a table to the estimator's X and y.
    estimator
        The fitted estimator, which sees encoded rows and classes coded 0, 1, ...
    n_rows : int
        The rows that it was fitted on.
    left_out : dict
        The other rows, by reason.
    settings : dict
        The hyperparameters that were chosen.
    search : dict, optional
        The `cv_results_` of an SVM's search, or the errors of each degree of a polynomial.
    summary : optional
        The inference for least squares.
    temperature : float
        The probabilities of classes are the softmax of their scores divided by this.
    training_scores : Scores, optional
        On the training rows, or a sample of them.
    findings, notes : list of str
        What needs attention, and what was done to the data.
    """

    model: str
    options: TableOptions
    encoding: Encoding
    estimator: Any
    n_rows: int
    left_out: dict[str, int] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    search: dict[str, Any] | None = None
    summary: Any = None
    temperature: float = 1.0
    training_scores: Scores | None = None
    findings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def classes(self) -> tuple[Any, ...] | None:
        """The classes, in the order of `predict_proba`; None for a numeric target."""
        target = self.encoding.target
        return target.values if isinstance(target, ClassTarget) else None

    @property
    def task(self) -> str:
        return "regression" if self.classes is None else "classification"

    @property
    def title(self) -> str:
        degree = f" of degree {self.settings['degree']}" if "degree" in self.settings else ""
        return f"{MODELS[self.model].title}{degree} for {self.encoding.target.label}"

    def linear_terms(self) -> Coefficients | None:
        """The names, slopes and intercepts in the table's units; None for a kernel model."""
        return coefficients_of(self.encoding, self.estimator, self.summary)

    @property
    def coefficients(self) -> dict[str, Any] | None:
        """The slopes by name, NaN if not estimable. Three classes or more each have a dict."""
        return None if (terms := self.linear_terms()) is None else terms.slopes_by_name()

    @property
    def intercept(self) -> Any:
        """The intercept, or one for each of three classes or more."""
        return None if (terms := self.linear_terms()) is None else terms.intercept_by_name()

    def _open(
        self, data: Any, also: dict[str, ColumnType], read: ReadOptions | None
    ) -> tuple[Rows, Predictor]:
        rows, known_as = new_rows(data, self.encoding, also, read)
        return rows, Predictor(self.encoding, self.estimator, self.temperature, known_as)

    def _check(self, request: Request) -> None:
        if request.interval is not None:
            if self.summary is None:
                raise InputError(f"Intervals need --model ols, and this model is {self.model}.")
            if not 0 < request.interval < 1:
                raise InputError(f"The level must lie between 0 and 1. Got {request.interval}.")
        if self.classes is None and (request.proba or request.threshold is not None):
            raise InputError("--proba and --threshold are for classes; this model gives amounts.")
        if request.threshold is not None:
            if len(self.classes or ()) != 2:
                raise InputError("--threshold needs a model of exactly two classes.")
            if not 0 <= request.threshold <= 1:
                raise InputError(f"--threshold must lie from 0 to 1. Got {request.threshold}.")

    def predictions(
        self,
        data: Any,
        *,
        interval: float | None = None,
        proba: bool = False,
        threshold: float | None = None,
        keep: Iterable[str] = (),
        read: ReadOptions | None = None,
    ) -> Predictions:
        """A `prediction` for every row, in order, with notes on what was odd about the rows.

        Parameters
        ----------
        interval : float, optional
            Add `lower` and `upper`, the prediction interval of least squares at this level.
        proba : bool
            Add `probability_<class>` for each class.
        threshold : float, optional
            Predict the second of two classes from this probability up.
        keep : list of str
            Columns of the data to copy to the output.
        """
        request, keep = Request(interval, proba, threshold), as_texts(keep)
        self._check(request)
        rows, predictor = self._open(data, dict.fromkeys(with_parts(keep), "text"), read)
        kept = [predictor.known_as[name] for name in require_columns(keep, rows.names, "keep")]
        return Predictions(rows, predictor, request._replace(keep=tuple(kept)))

    def _columns(self, data: Any, **request: Any) -> list[Array]:
        output = self.predictions(data, **request)
        columns = [column.to_numpy() for column in output.to_arrow().columns]
        for note in describe_oddities(output.oddities):
            warnings.warn(note, stacklevel=3)
        return columns

    def predict(self, data: Any, read: ReadOptions | None = None) -> Array:
        """The prediction for each row; NaN or None for a row that can have none."""
        return self._columns(data, read=read)[0]

    def predict_proba(self, data: Any, read: ReadOptions | None = None) -> Array:
        """The calibrated probability of each of `classes`, for each row."""
        return np.column_stack(self._columns(data, proba=True, read=read)[1:])

    def score(self, data: Any, read: ReadOptions | None = None) -> Scores:
        """Score the predictions for rows that have the target, by their weights if present."""
        target, weights = self.encoding.target, self.encoding.weights
        also: dict[str, ColumnType] = {} if weights is None else {weights: "number"}
        also[target.name] = "number" if self.classes is None else "text"
        rows, predictor = self._open(data, also, read)
        if target.name not in predictor.known_as.values():
            raise InputError(f"Scoring needs the target {target.name!r}, which the data lacks.")
        tally, oddities = rows.reduce(predictor.tally) or (None, None)
        notes = [*rows.notes, *describe_oddities(oddities)]
        if tally is None:
            raise InputError(" ".join(["There is no row to score.", *notes]))
        if weights is not None:
            used = weights in predictor.known_as.values()
            notes.append(f"Rows are {'weighted by' if used else 'equal, for lack of'} {weights!r}.")
        return Scores.of(tally, self.encoding, notes)

    def _fit_sentences(self) -> list[str]:
        sentences = []
        if self.settings:
            chosen = (f"{name} = {number(value, 4)}" for name, value in self.settings.items())
            sentences.append(f"Settings: {', '.join(chosen)}.")
        if len(support := getattr(self.estimator, "support_", ())):
            sentences.append(f"Support vectors: {len(support):,}.")
        if (scores := self.training_scores) is not None:
            rows = "the" if scores.n_rows == self.n_rows else f"{scores.n_rows:,} of the"
            sentences.append(
                f"On {rows} training rows: {scores.sentence()}. For held-out scores, use compare."
            )
        if (proof := getattr(self.estimator, "certificate_", None)) is not None:
            gap = "no bound on the gap" if proof.gap is None else f"gap {proof.gap:.1e}"
            state = "" if proof.converged else ", not converged"
            sentences.append(f"Certificate: {gap}, by {proof.solver}{state}.")
        return sentences

    def result_parts(self) -> list[Part]:
        """The coefficients or the summary, and the sentences on the fit."""
        if self.summary is not None:
            return [*self.summary.parts(), *self._fit_sentences()]
        terms = self.linear_terms()
        return [
            Heading(f"{self.title}, {count(self.n_rows, 'row')}"),
            *([] if terms is None else terms.parts()),
            *self._fit_sentences(),
        ]

    def parts(self) -> list[Part]:
        return [
            *self.result_parts(),
            *section("What was done to the data", self.notes),
            *section("Findings", self.findings),
        ]

    def to_dict(self) -> dict[str, Any]:
        """The report as JSON can hold it."""
        terms, proof = self.linear_terms(), getattr(self.estimator, "certificate_", None)
        report = {
            "model": self.model,
            "task": self.task,
            "target": self.encoding.target.name,
            "classes": self.classes,
            "rows": self.n_rows,
            "rows_left_out": self.left_out,
            "coefficients": None if terms is None else terms.slopes_by_name(),
            "intercept": None if terms is None else terms.intercept_by_name(),
            **({} if terms is None else terms.selection()),
            "settings": self.settings,
            "certificate": None if proof is None else asdict(proof),
            "summary": None if self.summary is None else self.summary.to_dict(),
            "training_scores": self.training_scores and self.training_scores.metrics,
            "findings": self.findings,
            "notes": self.notes,
        }
        return plain(report)


def load_table_model(path: PathLike) -> TableModel:
    """`marginfit.load`, for a file that must hold a `TableModel`."""
    model = load(path)
    if not isinstance(model, TableModel):
        raise InputError(
            f"{path} holds a bare {type(model).__name__}, which knows no table. Use it from "
            "Python, or save a model with `marginfit fit --out`."
        )
    return model
