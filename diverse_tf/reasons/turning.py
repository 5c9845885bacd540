"""Measure how far each model is from giving a case another decision."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from diverse_tf.errors import DiverseError
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.tasks import MultiLabel, Task


@dataclass(frozen=True, eq=False)
class Turning:
    """Measures the models' margins toward another decision.

    `cuts` are the score thresholds of the model and of each member, where the test rows or a
    model's own rule set them.
    """

    task: Task
    cuts: np.ndarray | None

    @classmethod
    def of(cls, rashomon_set: RashomonSet) -> Self:
        """Build it for a set of models, or refuse one whose scores show no single decision per row.

        Under top k, or if a model decides by a rule of its own, the task has no fixed threshold.
        Each model then gets a cut: the score above which lie as many test rows as it decides 1.
        """
        task = rashomon_set.task
        if not task.decides or isinstance(task, MultiLabel):
            raise DiverseError(
                "A change needs one decision per row. For a quantity, pass a threshold."
            )
        if task.top_share is None and rashomon_set.own_decisions is None:
            return cls(task, None)
        if not task.is_binary:
            raise DiverseError("These models decide by rules of their own, which no score shows.")
        by_model = zip(
            [rashomon_set.reference, *rashomon_set.predictions],
            [rashomon_set.reference_decisions, *rashomon_set.member_decisions()],
            strict=True,
        )
        cuts = [
            np.quantile(task.ranking_scores(predictions), 1 - decisions.mean())
            for predictions, decisions in by_model
        ]
        return cls(task, np.array(cuts))

    def rival(self, prediction: np.ndarray, decision: int) -> int:
        """Return the other decision or, if there are several, the likeliest of them."""
        if self.task.is_binary:
            return 1 - decision
        return int(np.argmax(np.where(np.arange(len(prediction)) == decision, -1, prediction)))

    def margins(self, predictions: np.ndarray, members: Sequence[int], wanted: int) -> np.ndarray:
        """Return by how much each member gives the `wanted` decision, (members, rows).

        A margin is positive where it does. `predictions` has an entry for each of `members`, in
        which the user's model is member -1.
        """
        if self.cuts is not None:
            # The user's model has the first cut, so a member's is one further on.
            above = self.task.ranking_scores(predictions) - self.cuts[np.add(members, 1), None]
            return above if wanted else -above
        decisions = np.full(predictions.shape[1], wanted)
        return np.array(
            [self.task.margins(prediction, decisions)[:, 0] for prediction in predictions]
        )
