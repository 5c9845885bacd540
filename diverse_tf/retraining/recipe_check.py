"""Make a forecast's runs, and check whether their recipe reproduces the model."""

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

# Runs a trial's search. If the flag is true, the runs are the forecast's own, and are kept.
Make = Callable[[Trial, bool], Checkpoint]


@dataclass(frozen=True)
class RecipeCheck:
    """The recipe check makes a forecast's runs, and says how the model differs from them."""

    trial: Trial
    make: Make

    def runs(self) -> tuple[Checkpoint, list[str]]:
        """Return the checkpoint of the runs, and the model's differences from them in words."""
        retraining = self._retraining
        start = self.trial.start
        if not retraining.resample:
            return self._compared(is_kept=True)
        # The model saw each row, so resampled runs are no measure of it.
        unresampled = replace(retraining, resample=False, first=_FIRST_CHECK)
        differences, is_deterministic = self._with(unresampled, start)._checked()
        if differences and not self._retrainer.is_the_users:
            return start, differences
        checkpoint = self.make(self.trial, True)
        if is_deterministic and stands_apart(self._apart(checkpoint)):
            return checkpoint, [*differences, _FARTHER]
        return checkpoint, differences

    def _checked(self) -> tuple[list[str], bool]:
        """Return the differences from a few runs, and whether the training is deterministic."""
        retraining = self._retraining
        start = self.trial.start
        if isinstance(self._retrainer, Refitting):  # one refit may reproduce the model exactly
            one_run = self.make(self._with(replace(retraining, candidates=1), start).trial, False)
            if are_identical(self._apart(one_run)):
                return [], False
        few_runs = replace(
            retraining, candidates=min(retraining.candidates, self._retrainer.check_runs)
        )
        checkpoint, differences = self._with(few_runs, start)._compared(is_kept=False)
        # Runs that do not vary make the least distance look large.
        is_deterministic = are_identical(self._apart(checkpoint)[1:, 1:])
        if is_deterministic:
            differences = [difference for difference in differences if DISTANCE not in difference]
        return differences, is_deterministic

    def _compared(self, is_kept: bool) -> tuple[Checkpoint, list[str]]:
        """Make the runs, and return them with the model's differences from them.

        The model may differ from runs in the order of `fit` only by its own order of rows, so
        reshuffled runs are then tried.
        """
        checkpoint = self.make(self.trial, is_kept)
        retraining = self._retraining
        rows = self.trial.rows
        if retraining.budget.continued:
            # Runs that continue from the model are like it, whatever its recipe.
            return checkpoint, []
        traits = traits_of(self._retrainer, rows["train"], rows["val"], self._models(checkpoint))
        differences = list(unlike(traits, retraining.budget.share == 1))
        if differences and checkpoint.columns[IN_FIT_ORDER].all():
            return self._with(replace(retraining, reshuffles=True), checkpoint)._compared(is_kept)
        return checkpoint, differences

    def _with(self, retraining: Retraining, so_far: Checkpoint) -> "RecipeCheck":
        settings = replace(self.trial.settings, search=retraining)
        start = replace(so_far, columns={})
        return replace(self, trial=replace(self.trial, settings=settings, start=start))

    def _apart(self, checkpoint: Checkpoint) -> np.ndarray:
        return distances(self._retrainer, self.trial.rows["val"], self._models(checkpoint))

    def _models(self, checkpoint: Checkpoint) -> np.ndarray:
        return np.array([self._retrainer.identity, *checkpoint.columns["modulation"][:MOST_RUNS]])

    @property
    def _retrainer(self) -> Retrainer:
        return cast(Retrainer, self.trial.variants)

    @property
    def _retraining(self) -> Retraining:
        return cast(Retraining, self.trial.settings.search)
