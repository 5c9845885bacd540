"""Make a forecast's refits, and check whether their recipe reproduces the model."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from diverse_tf.models.refitting import Refitting
from diverse_tf.models.retrainer import (
    FIRST_CHECK,
    LEAST_FULL_RUNS,
    NetworkTrainer,
    Refit,
    Training,
)
from diverse_tf.models.rows import Advance, Rows
from diverse_tf.retraining.store import RefitStore
from diverse_tf.retraining.traits import (
    DISTANCE,
    MOST_RUNS,
    are_identical,
    distances,
    stands_apart,
    traits_of,
    unlike,
)
from diverse_tf.tasks import Task

_MOST_CHECKS = 8  # refits on all the rows, which only test the recipe
_FARTHER = "it is far from a refit on all the rows, although all such refits are the same"


class Checked(NamedTuple):
    """Holds some refits, and in words how the user's model differs from them."""

    refits: list[Refit]
    differences: list[str]


@dataclass(frozen=True, eq=False)
class RecipeCheck:
    """Makes refits from a `store`, and compares them with the model, whose results are `rows`.

    Attributes:
        progress: opens a progress bar for a number of refits.
        tolerance: where nothing in the training is random, how far the model may be from a refit on
            all the rows, as a multiple of what new rows change. 1 raises the churn by 40%.
    """

    store: RefitStore
    task: Task
    rows: Mapping[str, Rows]
    progress: Callable[[int], AbstractContextManager[Advance]]
    tolerance: float = 1.0

    def checked_refits(self, count: int, training: Training) -> Checked:
        """Return a forecast's `count` refits, and the model's differences from such refits.

        If a training of ours fails the check ahead of them, there are no refits.
        """
        if not training.changes_rows:
            refits, differences = self._compared(range(count), training)
            is_ours = not self.store.retrainer.is_user_supplied
            if differences and is_ours and self._reproduces_exactly(training):
                differences = []  # the model's seed was an unusual one
            return Checked(refits, differences)
        # The model saw each row, so refits on other rows are no measure of it.
        differences, only_refit = self._on_the_same_rows(count, training)
        if differences and not self.store.retrainer.is_user_supplied:
            return Checked([], differences)
        refits = self._fit(range(count), training)
        if only_refit:
            apart = self._distances([only_refit, *refits])
            if apart[0, 1] > self.tolerance * apart[1, 2:].mean():
                differences.append(_FARTHER)
        return Checked(refits, differences)

    def _on_the_same_rows(self, count: int, training: Training) -> tuple[list[str], Refit | None]:
        """Return the model's differences from a few refits on all the rows.

        If those are identical, also return one. The model's distance from it is still to be tested.
        """
        training = training.on_the_same_rows()
        if self._reproduces_exactly(training):
            return [], None
        retrainer = self.store.retrainer
        numbers = range(FIRST_CHECK, FIRST_CHECK + _MOST_CHECKS)
        is_a_full_fit = isinstance(retrainer, Refitting)  # and not the cheap compiled trainer
        first = numbers[: min(count, LEAST_FULL_RUNS) if is_a_full_fit else count]
        refits, differences = self._compared(first, training)
        if differences and is_a_full_fit and not retrainer.is_user_supplied:
            refits, differences = self._compared(numbers, training)  # so few may agree by chance
        # Refits that do not vary make the least distance look large.
        if not are_identical(self._distances(refits)[1:, 1:]):
            return differences, None
        return [difference for difference in differences if DISTANCE not in difference], refits[0]

    def _reproduces_exactly(self, training: Training) -> bool:
        """Tell whether one refit on all the rows is the model again, as an estimator's may be."""
        if not isinstance(self.store.retrainer, Refitting):
            return False
        refit = self._fit(range(FIRST_CHECK, FIRST_CHECK + 1), training)
        return are_identical(self._distances(refit))

    def _compared(self, numbers: range, training: Training) -> Checked:
        """Make these refits, and compare the model with them.

        They first see the rows in the order that Keras's `fit` gives arrays. If the model differs
        from those, it may only have had another order, so all are made again, reshuffled.
        """
        if self._may_use_fit_order(training):
            in_fit_order = training._replace(in_fit_order=True)
            first_few = self._fit(numbers[:LEAST_FULL_RUNS], in_fit_order)
            if not stands_apart(self._distances(first_few)):
                refits = self._fit(numbers, in_fit_order)
                if not self._differences(refits, training):
                    return Checked(refits, [])
        refits = self._fit(numbers, training)
        return Checked(refits, self._differences(refits, training))

    def _may_use_fit_order(self, training: Training) -> bool:
        retrainer = self.store.retrainer
        is_full = training.share == 1
        return is_full and isinstance(retrainer, NetworkTrainer) and retrainer.has_fit_order()

    def _differences(self, refits: list[Refit], training: Training) -> list[str]:
        if training.continued:  # refits that start from the model are like it, whatever its recipe
            return []
        traits = traits_of(self.store.retrainer, self.task, self.rows, refits[:MOST_RUNS])
        return list(unlike(traits, training.share == 1))

    def _fit(self, numbers: range, training: Training) -> list[Refit]:
        with self.progress(len(numbers)) as advance:
            return self.store.refits(numbers, training, advance, numbers.start < FIRST_CHECK)

    def _distances(self, refits: list[Refit]) -> np.ndarray:
        on_val = self.store.retrainer.evaluate("val", refits[:MOST_RUNS])
        return distances(self.task, self.rows["val"], on_val)
