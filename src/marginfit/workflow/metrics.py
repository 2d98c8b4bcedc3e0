"""Scores of predictions, from tallies that merge across batches."""

from typing import NamedTuple

import numpy as np

from marginfit.core.types import Array


class Metric(NamedTuple):
    """A way to score predictions."""

    title: str
    task: str
    sign: int  # 1 if more is better, and -1 if less is.


METRICS = {
    "rmse": Metric("RMSE", "regression", -1),
    "mae": Metric("MAE", "regression", -1),
    "r2": Metric("R²", "regression", 1),
    "accuracy": Metric("accuracy", "classification", 1),
    "balanced-accuracy": Metric("balanced accuracy", "classification", 1),
    "auc": Metric("AUC", "classification", 1),
}


class ErrorTally(NamedTuple):
    """Weighted sums over rows with a numeric target, which is taken from a fixed origin."""

    n_rows: int
    weight: float
    squared: float
    absolute: float
    target: float
    target_squared: float

    @classmethod
    def of(cls, y: Array, predicted: Array, weight: Array | None, origin: float) -> "ErrorTally":
        weight = np.ones(len(y)) if weight is None else weight
        with np.errstate(over="ignore"):
            error, y = y - predicted, y - origin
            sums = [(weight * values).sum() for values in (error**2, np.abs(error), y, y**2)]
        return cls(len(y), float(weight.sum()), *map(float, sums))

    @property
    def variance(self) -> float:
        """The variance of the target."""
        return self.target_squared / self.weight - (self.target / self.weight) ** 2

    def scores(self, variance: float | None = None) -> dict[str, float]:
        """RMSE, MAE and R², the last against `variance` or else that of these rows."""
        variance = self.variance if variance is None else variance
        mean_square = self.squared / self.weight
        r2 = 1 - mean_square / variance if variance > 0 else np.nan
        return {"rmse": mean_square**0.5, "mae": self.absolute / self.weight, "r2": r2}


def _area_under_curve(is_positive: Array, scores: Array, weight: Array) -> float:
    """The chance that a positive row scores above a negative one, with ties counting half."""
    _, ranks = np.unique(scores, return_inverse=True)
    positive, negative = (np.bincount(ranks, weight * side) for side in (is_positive, ~is_positive))
    beaten = np.cumsum(negative) - negative / 2
    return float((positive * beaten).sum() / (positive.sum() * negative.sum()))


class ClassTally(NamedTuple):
    """Rows with a target of classes."""

    n_rows: int
    # The weight of each actual (row) and predicted (column) class. The last row is for new ones.
    confusion: Array
    # Codes, class scores and weights, for the AUC.
    ranked: list[tuple[Array, Array, Array]]

    @classmethod
    def of(cls, codes: Array, scores: Array, weight: Array | None) -> "ClassTally":
        weight = np.ones(len(codes)) if weight is None else weight
        confusion = np.zeros((scores.shape[1] + 1, scores.shape[1]))
        np.add.at(confusion, (codes, scores.argmax(axis=1)), weight)
        return cls(len(codes), confusion, [(codes, scores, weight)])

    def scores(self) -> dict[str, float]:
        """Accuracy, the mean recall of the classes present, and their mean AUC against the rest."""
        totals, right = self.confusion.sum(axis=1), np.append(np.diag(self.confusion), 0)
        present = totals > 0
        codes, scores, weight = (np.concatenate(part) for part in zip(*self.ranked, strict=True))
        judged = np.flatnonzero(present[:-1] & (present.sum() > 1))
        areas = [_area_under_curve(codes == code, scores[:, code], weight) for code in judged]
        return {
            "accuracy": float(right.sum() / totals.sum()),
            "balanced-accuracy": float(np.mean(right[present] / totals[present])),
            "auc": float(np.mean(areas)) if areas else np.nan,
        }
