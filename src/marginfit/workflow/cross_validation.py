"""Tuning and fitting models inside each fold, and scoring them on the rows held out."""

import sys
import time
import warnings
from typing import Any, NamedTuple

import pyarrow as pa

from marginfit.core.errors import DependentColumnsWarning, InputError
from marginfit.core.progress import progress
from marginfit.workflow.comparison_result import ModelScores
from marginfit.workflow.fitting import without_features
from marginfit.workflow.learning import Style
from marginfit.workflow.metrics import ErrorTally
from marginfit.workflow.options import TableOptions
from marginfit.workflow.predictor import Predictor
from marginfit.workflow.profile import Profile, profile_rows
from marginfit.workflow.registry import MODELS
from marginfit.workflow.rows import Rows
from marginfit.workflow.splits import Splits
from marginfit.workflow.training import Training
from marginfit.workflow.tuning import forget_names

# The kernel machine takes most of the time, which the estimate of what is left must know.
_COST = {"svm": 20}
_WORTH_TELLING_SECONDS = 5


class Candidate(NamedTuple):
    """A model of the registry with its options, under the name that the comparison shows."""

    name: str
    model: str
    options: TableOptions


def cross_validate(
    whole: Training, table: pa.Table, candidates: list[Candidate], splits: Splits, verbose: bool
) -> tuple[list[ModelScores], list[str]]:
    """The scores of the candidates that ran in every fold, and why the others did not."""
    outcomes: dict[str, list[tuple[Any, float]]] = {each.name: [] for each in candidates}
    failed: dict[str, str] = {}
    steps = len(splits) * sum(_COST.get(each.name, 1) for each in candidates)
    has_bar, start = verbose and sys.stderr.isatty(), time.perf_counter()
    with progress(has_bar, "Comparing models", steps) as advance:
        for done, (train, test) in enumerate(splits, 1):
            fold = _Fold(whole, table.take(train), table.take(test))
            for each in candidates:
                if each.name not in failed:
                    try:
                        outcomes[each.name].append(fold.try_model(each))
                    except InputError as error:
                        if each.name == "baseline":
                            raise InputError(f"In fold {done}: {error}") from None
                        failed[each.name] = f"{each.name} failed in fold {done}. {error}"
                advance(_COST.get(each.name, 1))
            left = (time.perf_counter() - start) * (len(splits) - done) / done
            if verbose and not has_bar and left > _WORTH_TELLING_SECONDS:
                print(
                    f"Fold {done} of {len(splits)} done; about {left:.0f} s left.", file=sys.stderr
                )
    # Against one variance, R² ranks models as RMSE does, and a small fold cannot upset it.
    against = () if whole.has_classes else (_variance(whole, table),)
    results = []
    for name in (name for name in outcomes if name not in failed):
        tallies, seconds = zip(*outcomes[name], strict=True)
        scores = [tally.scores(*against) for tally in tallies if tally is not None]
        results.append(
            ModelScores(name, {k: [s[k] for s in scores] for k in scores[0]}, sum(seconds))
        )
    return results, list(failed.values())


def _variance(whole: Training, table: pa.Table) -> float:
    y = whole.encoding.target.read(table, whole.options.na)
    return ErrorTally.of(y, y, whole.encoding.weight(table), y.mean()).variance


class _Fold:
    """The two sides of a fold. Models of one style share the encoding of its training rows."""

    def __init__(self, whole: Training, train: pa.Table, test: pa.Table) -> None:
        self.train, self.test = whole.rows.holding(train), Rows.of(test)
        self.whole = whole.profile
        self.profile: Profile | None = None
        self.encoded: dict[Style, Training] = {}

    def _training(self, candidate: Candidate) -> Training:
        if self.profile is None:
            self.profile = profile_rows(self.train, self.whole.options, self.whole.missing, ())
        profile = self.profile._replace(options=candidate.options)
        style = MODELS[candidate.model].style_for(candidate.options)
        if candidate.name == "baseline" or not profile.names:
            return Training.prepare(self.train, without_features(profile), style)
        if style not in self.encoded:
            self.encoded[style] = Training.prepare(self.train, profile, style)
        self.encoded[style].profile = profile
        return self.encoded[style]

    def try_model(self, candidate: Candidate) -> tuple[Any, float]:
        """The tally of the held-out rows, and the seconds that the fit took."""
        training = self._training(candidate)
        model = candidate.model if self.profile and self.profile.names else "baseline"
        start = time.perf_counter()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DependentColumnsWarning)
            estimator = MODELS[model].fit(training, False).estimator
        seconds = time.perf_counter() - start
        forget_names(estimator)
        predictor = Predictor(training.encoding, estimator, 1.0, {})
        return self.test.reduce(predictor.tally)[0], seconds
