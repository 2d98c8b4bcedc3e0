"""From the decision values of pairs of classes to labels, class scores and probabilities."""

import numpy as np
from scipy.optimize import brentq

from marginfit.core.jit import jit
from marginfit.core.products import highest_columns
from marginfit.core.types import Array
from marginfit.solvers.kernel.dual import Stopping
from marginfit.solvers.kernel.machine import Machine, Task, Trainer

_FOLDS = 5
_LOG_TEMPERATURES = (-14.0, 14.0)


@jit
def _tally(scores: Array, votes: Array, confidence: Array, worst: Array) -> None:
    """For each class: the duels won, the sum of its decision values, and the least of them."""
    for row in range(len(scores)):
        pair = 0
        for first in range(votes.shape[1]):
            for second in range(first + 1, votes.shape[1]):
                score, pair = scores[row, pair], pair + 1
                votes[row, first] += score > 0
                votes[row, second] += score <= 0
                confidence[row, first] += score
                confidence[row, second] -= score
                worst[row, first] = min(worst[row, first], score)
                worst[row, second] = min(worst[row, second], -score)


class Votes:
    """The outcome of all duels, given their decision values: a row of them for each row."""

    def __init__(self, scores: Array, n_classes: int, break_ties: bool = False) -> None:
        self.scores, self.break_ties = scores, break_ties
        if n_classes == 2:
            self.votes = self.confidence = self.worst = scores * np.array([-1.0, 1.0])
            return
        self.votes, self.confidence = np.zeros((2, len(scores), n_classes))
        self.worst = np.full(self.votes.shape, np.inf)
        _tally(np.ascontiguousarray(scores), self.votes, self.confidence, self.worst)

    def class_scores(self) -> Array:
        """The votes, plus under a third of one for confidence; for two classes, the one score."""
        if self.scores.shape[1] == 1:
            return self.scores[:, 0]
        return self.votes + self.confidence / (3 * (np.abs(self.confidence) + 1))

    def winners(self) -> Array:
        """The class with most votes. A tie goes to the first, or with `break_ties` the surest."""
        if self.scores.shape[1] == 1:
            return (self.scores[:, 0] > 0).astype(np.intp)
        return highest_columns(self.class_scores() if self.break_ties else self.votes)

    def logits(self) -> Array:
        """Half of each class's worst decision value, measured down from the winner's.

        A class that wins all its duels is alone in having a positive one. Where duels go round in
        a circle, no class is allowed above the winner.
        """
        best = self.worst[np.arange(len(self.worst)), self.winners()][:, None]
        return np.minimum(self.worst - best, 0) / 2

    def log_probabilities(self, temperature: float) -> Array:
        """The logarithm of the softmax of the logits. The winner's is strictly the largest."""
        scaled = np.minimum(self.logits() / temperature, -1e-12)
        scaled[np.arange(len(scaled)), self.winners()] = 0
        return scaled - np.log(np.exp(scaled).sum(axis=1, keepdims=True))


def fit_temperature(
    trainer: Trainer, task: Task, machine: Machine, stopping: Stopping, break_ties: bool, seed: int
) -> float:
    """The temperature with the least log loss on the decision values of five stratified folds."""
    assert task.starts is not None
    sizes = np.diff(task.starts)
    codes = np.repeat(np.arange(len(sizes)), sizes)
    folds = np.empty(len(codes), np.intp)
    shuffled = np.lexsort((np.random.default_rng(seed).random(len(codes)), codes))
    folds[shuffled] = np.arange(len(codes)) % _FOLDS
    held_out = sizes[codes] > 1  # A class's only row must stay in every fold.
    if not held_out.any():
        return 1.0
    logits = np.zeros((len(codes), len(sizes)))
    for fold in np.unique(folds[held_out]):
        test = held_out & (folds == fold)
        fitted = trainer.solve(task.subset(~test), machine.C, stopping, machine)
        scores = trainer.scores(fitted, task.rows[test])
        logits[test] = Votes(scores, len(sizes), break_ties).logits()
    return best_temperature(logits[held_out], codes[held_out], task.weight[held_out])


def best_temperature(logits: Array, codes: Array, weight: Array) -> float:
    """The T at which softmax(logits / T) has the least log loss. No logit may be positive."""
    # As if one more row were of no known class, so that separable data has a finite answer.
    doubt = 1 / (len(codes) + 1)
    observed = (1 - doubt) * logits[np.arange(len(codes)), codes] + doubt * logits.mean(axis=1)

    def excess(log_temperature: float) -> float:
        odds = np.exp(logits * np.exp(-log_temperature))
        expected = np.einsum("ij,ij->i", odds, logits) / odds.sum(axis=1)
        return float(weight @ (expected - observed))

    coldest, hottest = _LOG_TEMPERATURES
    if excess(hottest) >= 0:
        return float(np.exp(hottest))
    return float(
        np.exp(coldest if excess(coldest) <= 0 else brentq(excess, coldest, hottest, xtol=1e-9))
    )
