"""What `compare` returns, and the rule that recommends a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from marginfit.stats.render import Heading, Part, Rendered, Table, number, plain
from marginfit.workflow.metrics import METRICS
from marginfit.workflow.table_model import TableModel
from marginfit.workflow.wording import count, section


class ModelScores(NamedTuple):
    """One model's score in each fold, by metric, and its seconds of tuning and fitting in all."""

    name: str
    folds: dict[str, list[float]]
    seconds: float

    def _known(self, metric: str) -> list[float]:
        return [score for score in self.folds[metric] if not np.isnan(score)]

    def mean(self, metric: str) -> float:
        """The mean over the folds that have a score: one of a single class has no AUC."""
        return float(np.mean(known)) if (known := self._known(metric)) else np.nan

    def error(self, metric: str) -> float:
        """The standard error of that mean."""
        known = self._known(metric)
        if len(known) < 2 or not np.isfinite(known).all():
            return np.nan
        return float(np.std(known, ddof=1) / np.sqrt(len(known)))


def best_and_simplest(results: Sequence[ModelScores], metric: str) -> tuple[str, str]:
    """The best model, and the first that is within one of its standard errors."""
    merits = np.nan_to_num(
        [METRICS[metric].sign * each.mean(metric) for each in results], nan=-np.inf
    )
    best = results[int(merits.argmax())]
    good_enough = merits >= merits.max() - np.nan_to_num(best.error(metric))
    return best.name, results[int(good_enough.argmax())].name


@dataclass(repr=False, eq=False)
class Comparison(Rendered):
    """Models scored on the same held-out folds.

    Attributes
    ----------
    metric : str
        The one that decides.
    results : list of ModelScores
        From the simplest model to the most flexible.
    best, recommended : str
        The model with the best mean score, and the simplest within one standard error of it.
    verdict : str
        The recommendation and its reason.
    findings, notes : list of str
        What needs attention, and what was done to the data.
    model : TableModel, optional
        The recommended model, tuned and fitted on all rows.
    """

    target: str
    task: str
    n_rows: int
    n_folds: int
    metric: str
    results: list[ModelScores]
    best: str
    recommended: str
    verdict: str
    findings: list[str]
    notes: list[str]
    model: TableModel | None = None

    @property
    def metrics(self) -> list[str]:
        """The metrics of this task."""
        return [name for name, metric in METRICS.items() if metric.task == self.task]

    def table(self) -> Table:
        """The mean scores with their standard errors, and the times."""

        def cell(result: ModelScores, metric: str) -> str:
            mean, error = result.mean(metric), result.error(metric)
            if METRICS[metric].sign > 0 and abs(mean) < 100:
                return f"{mean:z.4f} ± {error:.4f}"
            return f"{number(mean)} ± {number(error, 3)}"

        marks = {self.best: "best", self.recommended: "recommended"}
        lines = [
            [
                each.name,
                marks.get(each.name, ""),
                *(cell(each, metric) for metric in self.metrics),
                f"{each.seconds:.2f}",
            ]
            for each in self.results
        ]
        return Table(["model", "", *(METRICS[m].title for m in self.metrics), "seconds"], lines, 2)

    @property
    def title(self) -> str:
        return f"Models for {self.target}, {count(self.n_rows, 'row')}, {self.n_folds} folds"

    def parts(self) -> list[Part]:
        return [
            Heading(self.title),
            self.table(),
            "Each score is the mean over held-out folds ± its standard error.",
            self.verdict,
            *section("What was done to the data", self.notes),
            *section("Findings", self.findings),
        ]

    def to_dict(self) -> dict[str, Any]:
        """The comparison as JSON can hold it."""
        models = {
            each.name: {
                **{metric: each.mean(metric) for metric in self.metrics},
                "standard_errors": {metric: each.error(metric) for metric in self.metrics},
                "folds": each.folds,
                "seconds": each.seconds,
            }
            for each in self.results
        }
        head = {"target": self.target, "task": self.task, "rows": self.n_rows}
        choice = {"metric": self.metric, "best": self.best, "recommended": self.recommended}
        words = {"verdict": self.verdict, "findings": self.findings, "notes": self.notes}
        return plain({**head, "folds": self.n_folds, **choice, "models": models, **words})
