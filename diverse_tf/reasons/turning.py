"""How far each model is from giving a case another decision."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from diverse_tf.errors import DiverseError
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.tasks import MultiLabel, Task


@dataclass(frozen=True, eq=False)
class Turning:
    """`cuts` are the model's and each member's, where the test rows or its own rule set them."""

    task: Task
    cuts: np.ndarray | None

    @classmethod
    def of(cls, found: RashomonSet) -> Self:
        task = found.task
        if not task.decides or isinstance(task, MultiLabel):
            raise DiverseError(
                "A change needs one decision per row. For a quantity, pass a threshold."
            )
        if task.top_share is None and found.own_decisions is None:
            return cls(task, None)
        if not task.is_binary:
            raise DiverseError("These models decide by rules of their own, which no score shows.")
        every = zip(
            [found.reference, *found.predictions],
            [found.reference_decisions, *found.member_decisions()],
            strict=True,
        )
        cuts = [np.quantile(task.ranking_scores(own), 1 - made.mean()) for own, made in every]
        return cls(task, np.array(cuts))

    def rival(self, prediction: np.ndarray, decision: int) -> int:
        """The other decision; or of several, the likeliest."""
        if self.task.is_binary:
            return 1 - decision
        return int(np.argmax(np.where(np.arange(len(prediction)) == decision, -1, prediction)))

    def margins(self, predictions: np.ndarray, members: Sequence[int], wanted: int) -> np.ndarray:
        """(members, rows). The model itself is member -1."""
        if self.cuts is not None:
            above = self.task.ranking_scores(predictions) - self.cuts[np.add(members, 1), None]
            return above if wanted else -above
        decisions = np.full(predictions.shape[1], wanted)
        return np.array([self.task.margins(own, decisions)[:, 0] for own in predictions])
