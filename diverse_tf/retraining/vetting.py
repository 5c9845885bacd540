"""Making a forecast's runs, and finding out how the model differs from them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from diverse_tf.models.refitting import Refitting
from diverse_tf.models.retrainer import Retrainer
from diverse_tf.retraining.likeness import (
    DISTANCE,
    MOST_RUNS,
    are_identical,
    distances,
    stands_apart,
    traits_of,
    unlike,
)
from diverse_tf.retraining.runs import IN_FIT_ORDER, Retraining
from diverse_tf.search.checkpoint import Checkpoint
from diverse_tf.search.trial import Trial

_FIRST_CHECK = 10_000  # the number of the first run that only tests the recipe
_FARTHER = "it is farther from the runs than they are from each other"

# Runs a trial's search. If it is told so, the runs are the forecast's own, and are kept.
Make = Callable[[Trial, bool], Checkpoint]


@dataclass(frozen=True)
class Vetting:
    """Its methods give the runs, and the differences in words."""

    trial: Trial
    make: Make

    def runs(self) -> tuple[Checkpoint, list[str]]:
        own, start = self._retraining, self.trial.start
        if not own.resample:
            return self._compared(is_kept=True)
        # The model saw each row, so resampled runs are no measure of it.
        plain = replace(own, resample=False, first=_FIRST_CHECK)
        differences, is_fixed = self._with(plain, start)._checked()
        if differences and not self._retrainer.is_the_users:
            return start, differences
        tried = self.make(self.trial, True)
        return tried, differences + [_FARTHER] * (is_fixed and stands_apart(self._apart(tried)))

    def _checked(self) -> tuple[list[str], bool]:
        """The differences, and whether nothing in the training is random."""
        own, start = self._retraining, self.trial.start
        if isinstance(self._retrainer, Refitting):  # one may make the model itself again
            one = self.make(self._with(replace(own, candidates=1), start).trial, False)
            if are_identical(self._apart(one)):
                return [], False
        few = replace(own, candidates=min(own.candidates, self._retrainer.check_runs))
        tried, differences = self._with(few, start)._compared(is_kept=False)
        # Runs that do not vary make the least distance look large.
        is_fixed = are_identical(self._apart(tried)[1:, 1:])
        return [k for k in differences if not (is_fixed and DISTANCE in k)], is_fixed

    def _compared(self, is_kept: bool) -> tuple[Checkpoint, list[str]]:
        """The model may differ from runs in the order of `fit` only by its own order, so
        reshuffled ones then get their turn."""
        tried, own, rows = self.make(self.trial, is_kept), self._retraining, self.trial.rows
        if own.budget.continued:  # runs onward from the model are like it, whatever its recipe
            return tried, []
        traits = traits_of(self._retrainer, rows["train"], rows["val"], self._models(tried))
        differences = list(unlike(traits, own.budget.share == 1))
        if differences and tried.columns[IN_FIT_ORDER].all():
            return self._with(replace(own, reshuffles=True), tried)._compared(is_kept)
        return tried, differences

    def _with(self, retraining: Retraining, so_far: Checkpoint) -> "Vetting":
        settings, start = (
            replace(self.trial.settings, search=retraining),
            replace(so_far, columns={}),
        )
        return replace(self, trial=replace(self.trial, settings=settings, start=start))

    def _apart(self, tried: Checkpoint) -> np.ndarray:
        return distances(self._retrainer, self.trial.rows["val"], self._models(tried))

    def _models(self, tried: Checkpoint) -> np.ndarray:
        return np.array([self._retrainer.identity, *tried.columns["modulation"][:MOST_RUNS]])

    @property
    def _retrainer(self) -> Retrainer:
        return cast(Retrainer, self.trial.variants)

    @property
    def _retraining(self) -> Retraining:
        return cast(Retraining, self.trial.settings.search)
