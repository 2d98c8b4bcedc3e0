"""What gradient descent minimises, how it is told to go about it, and what it reports."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from marginfit.core.design import ArrayDesign, Block, Design
from marginfit.core.errors import InputError
from marginfit.core.losses import REGRESSION, Loss, sum_losses
from marginfit.core.products import linear_predictions
from marginfit.core.types import Array

SCHEDULES = ("auto", "constant", "invscaling", "optimal", "adaptive", "pa1", "pa2")
OVERFLOW = "The data is so large that its squares overflow. Use larger units."
_NEAR_VALUES = 2**19
_NO_SLOPES = np.empty((0, 0))
_NO_WEIGHTS, _NO_SIZES = np.empty(0), np.empty(0)


def frozen(values: Array | None) -> Array:
    """A read-only vector, empty for None: kernels then compile once for all input."""
    view = _NO_WEIGHTS.view() if values is None else values.ravel()
    view.setflags(write=False)
    return view


class Problem(NamedTuple):
    """Minimise Σ s·loss / Σ s + l1·‖w‖₁ + ½·l2·‖w‖², once for each model.

    Model k counts the class with code `first_positive + k` as +1, and all others as -1.
    """

    loss: Loss
    l1: float
    l2: float
    fit_intercept: bool
    n_models: int = 1
    first_positive: int = REGRESSION

    @property
    def positives(self) -> Array:
        return np.arange(self.first_positive, self.first_positive + self.n_models)

    def penalty(self, coef: Array) -> Array:
        """The penalty of each row of `coef`."""
        ridge = 0.5 * self.l2 * np.vecdot(coef, coef)
        return ridge + self.l1 * np.abs(coef).sum(axis=1) if self.l1 else ridge


class Plan(NamedTuple):
    """How to step and when to stop; the estimators document each setting."""

    schedule: str | Callable[[int], float]
    eta0: float
    power_t: float
    alpha: float
    batch_size: int | None
    shuffle: bool
    replace: bool
    average_from: float  # The first step in the average; infinity for none.
    random_start: bool
    max_iter: int | None
    tol: float | None
    patience: int
    record_path: bool

    @property
    def is_auto(self) -> bool:
        return self.schedule == "auto"

    @property
    def formula(self) -> tuple[float, float, float, float]:
        """A named schedule for `steps.scheduled`; "auto" and "adaptive" add a factor."""
        if self.schedule == "optimal":
            return 1.0, 1 / self.eta0 - self.alpha, self.alpha, 1.0
        power = self.power_t if self.schedule == "invscaling" else 0.0
        return 1.0 if self.is_auto else self.eta0, 0.0, 1.0, power

    def called_sizes(self, done: int, count: int) -> Array:
        """The sizes of the next steps if the schedule is a callable; otherwise none."""
        if isinstance(self.schedule, str):
            return _NO_SIZES
        sizes = np.array([self.schedule(t) for t in range(done + 1, done + count + 1)], float)
        if sizes.shape != (count,) or not (np.isfinite(sizes) & (sizes >= 0)).all():
            raise InputError("learning_rate must return one finite number, at least 0, for a step.")
        return sizes


@dataclass(frozen=True, eq=False)
class DescentHistory:
    """The course of a fit, for plots.

    Attributes
    ----------
    loss : ndarray of shape (epochs,)
        The objective, summed over classes. A named schedule with stochastic steps averages the
        loss over the epoch, as the rows are met.
    step_size : ndarray of shape (epochs,)
        The last step size of each epoch, the largest over classes.
    validation_loss : ndarray of shape (epochs,) or None
        The mean loss of the held-out rows, with `early_stopping`.
    coef, intercept : ndarray or None
        With `record_path`, the model at the start and after each step, along the first axis.
    """

    loss: Array
    step_size: Array
    validation_loss: Array | None = None
    coef: Array | None = None
    intercept: Array | None = None


class DivergenceError(InputError):
    """The steps were too long for the data. `history` shows it; `step_size` is one to try."""

    def __init__(self, message: str, step_size: float, history: DescentHistory) -> None:
        super().__init__(message)
        self.step_size, self.history = step_size, history

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.step_size, self.history)


def block_losses(
    block: Block, loss: Loss, scores: Array, positives: Array, slopes: Array = _NO_SLOPES
) -> Array:
    """Σ s·loss over a block, for each column of scores."""
    scores = np.ascontiguousarray(scores)
    return sum_losses(tuple(loss), scores, frozen(block.y), frozen(block.weight), positives, slopes)


def block_weight(block: Block) -> float:
    return float(len(block.y) if block.weight is None else block.weight.sum())


@np.errstate(all="ignore")
def _losses(
    block: Block, loss: Loss, coef: Array, intercept: Array, positives: Array, is_start: bool
) -> Any:
    if coef.any() or not is_start:
        scores = linear_predictions(block.X, coef, intercept)
    else:
        scores = np.tile(intercept, (len(block.y), 1))
    return block_losses(block, loss, scores, positives), block_weight(block)


def mean_losses(
    design: Design,
    loss: Loss,
    coef: Array,
    intercept: Array,
    positives: Array,
    is_start: bool = False,
) -> Array:
    """The weighted mean loss of each row of `coef`. A zero start need not read X."""
    # Rows that the steps have just drawn into this core's cache are best read there.
    if isinstance(design, ArrayDesign) and design.X.size * len(coef) <= _NEAR_VALUES:
        X = design.by_rows
        scores = X @ coef.T + intercept
        block = Block(X, design.y, design.weight, 0)
        return block_losses(block, loss, scores, positives) / block_weight(block)
    totals, weight = design.reduce(_losses, loss, coef, intercept, positives, is_start)
    return totals / weight


def _largest_norm(block: Block) -> list[float]:
    X = block.X.astype(np.float64)
    norms = (np.vecdot(X, X) if isinstance(X, np.ndarray) else X.power(2).sum(axis=1)) + 1
    relative = 1 if block.weight is None else block.weight / (block.weight.mean() or 1)
    return [float((np.ravel(norms) * relative).max())]


def divergence(design: Design, problem: Problem, plan: Plan, history: DescentHistory) -> InputError:
    """The error for a fit that blew up, unless a value in the data is to blame."""
    design.require_finite()
    # No row's own loss rises under a step of up to twice this size.
    safe = (problem.loss.softness or 1.0) / (max(design.reduce(_largest_norm)) + problem.l2)
    if plan.is_auto or not safe > 0:
        return InputError(OVERFLOW)
    safe = float(f"{safe:.1g}")
    return DivergenceError(
        f"Gradient descent diverged in epoch {len(history.loss)}, at a step size of "
        f'{history.step_size[-1]:.2g}. Use learning_rate="auto", or learning_rate="constant" '
        f"with eta0={safe:g}, or scale the columns. This error's .history has the losses.",
        safe,
        history,
    )
