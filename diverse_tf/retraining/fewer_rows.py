"""Measure what a retraining changes in models that have only a part of the training rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from diverse_tf.data.prepared import Data
from diverse_tf.errors import DiverseError
from diverse_tf.models.retrainer import Fold, Retrainer, Training, Trial
from diverse_tf.models.row_draws import RowDraw
from diverse_tf.models.rows import Advance, Predicted
from diverse_tf.tasks.task import Task, differing

# A deal splits the rows into quarters. Each is a subset, and so is each of two halves.
_QUARTERS = 4
_SUBSETS = ((0,), (1,), (2,), (3,), (0, 1), (2, 3))
FITS_OF_A_DEAL = 2 * len(_SUBSETS)

_MOST_JUDGING_ROWS = 2000
_MOST_GROWTH = 1.6  # of a subset, by the rows that it needs for rare categories
_FIRST_NUMBER = 50_000  # of these fits, clear of all others


class Change(NamedTuple):
    """Holds what a retraining changes. Without decisions, `churn` is the same as `of_scores`."""

    churn: float
    of_scores: float


class _Subset(NamedTuple):
    """Holds a subset's number of rows, the fit on all of them, and the retraining of that."""

    size: int
    model: Trial
    retraining: Trial


@dataclass(frozen=True, eq=False)
class FewerRows:
    """Fits a model to each of some subsets, and retrains it as `training` does the user's model.

    The `retrainer` makes single fits, and must have been loaded.
    """

    retrainer: Retrainer
    data: Data
    training: Training
    rng: np.random.Generator

    def changes(self, deals: int, advance: Advance) -> dict[int, list[Change]]:
        """Return what the retraining changes on each quarter and half, by their mean size.

        `advance` is told of each fit.
        """
        trainings = [training for _ in range(deals) for training in self._deal()]
        try:
            return self._changes(trainings, advance, is_careful=False)
        except DiverseError:
            # A fit may need a rare category. Then all fits keep those, so that they compare.
            return self._changes(trainings, advance, is_careful=True)

    def _deal(self) -> Iterator[Training]:
        """Yield a training for each subset. They have whole clusters, and every class."""
        quarters = self._row_draw.folds(_QUARTERS, int(self.rng.integers(2**32)))
        for kept in _SUBSETS:
            others = [part.rows for position, part in enumerate(quarters) if position not in kept]
            left_out = Fold(np.sort(np.concatenate(others)))
            yield self.training._replace(fold=left_out, row_share=len(kept) / _QUARTERS)

    def _changes(
        self, trainings: list[Training], advance: Advance, is_careful: bool
    ) -> dict[int, list[Change]]:
        subsets = [
            self._subset(training, _FIRST_NUMBER + 2 * position, is_careful)
            for position, training in enumerate(trainings)
        ]
        trials = [trial for subset in subsets for trial in (subset.model, subset.retraining)]
        predicted = {}
        for number, result in self.retrainer.trial_fits(trials):
            predicted[number] = result
            advance(1)
        changes = {}
        for share in {training.row_share for training in trainings}:
            alike = [subset for subset in subsets if subset.model.training.row_share == share]
            size = round(np.mean([subset.size for subset in alike]))
            changes[size] = [
                _change(self.data.task, predicted[model.number], predicted[retraining.number])
                for _, model, retraining in alike
            ]
        return changes

    def _subset(self, training: Training, number: int, is_careful: bool) -> _Subset:
        """Plan a subset's two fits. With one table, they are judged on other clusters."""
        on_all = training.on_the_same_rows()
        seen = np.asarray(self._row_draw.rows(on_all, number, is_careful))
        if len(seen) > _MOST_GROWTH * training.row_share * self._row_draw.count:
            raise DiverseError(
                "The rows cannot be split into quarters that can each be fitted: some clusters are "
                "too large, or the fit needs too many rare categories."
            )
        rows = np.arange(len(self.data.splits["test"]))
        if self.data.is_one_table:
            clusters = rows if self._row_draw.clusters is None else self._row_draw.clusters
            rows = rows[~np.isin(clusters, clusters[seen])]
        rows = np.sort(self.rng.permutation(rows)[:_MOST_JUDGING_ROWS])
        model = Trial(number, on_all, rows, is_careful)
        return _Subset(len(seen), model, Trial(number + 1, training, rows, is_careful))

    @cached_property
    def _row_draw(self) -> RowDraw:
        return RowDraw.of(self.data)


def score_change(task: Task, first: np.ndarray, second: np.ndarray) -> float:
    """Return the mean distance between two models' predictions."""
    return float(task.distances(first, second, np).mean())


def _change(task: Task, first: Predicted, second: Predicted) -> Change:
    of_scores = score_change(task, first.predictions, second.predictions)
    if not task.decides:
        return Change(of_scores, of_scores)
    decisions = (
        task.decide(predictions) if own is None else own for predictions, own in (first, second)
    )
    return Change(float(differing(*decisions).mean()), of_scores)
