"""Derive decisions from the predictions of a reference and some members."""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from diverse_tf.data.files import spill
from diverse_tf.data.files.spill import each
from diverse_tf.errors import DiverseError
from diverse_tf.sets.dissent import Dissent
from diverse_tf.tasks import Task


class Predictions:
    """This base class turns predictions into decisions. `RashomonSet` describes the attributes."""

    reference: np.ndarray
    predictions: np.ndarray
    labels: np.ndarray | None
    task: Task
    own_decisions: np.ndarray | None

    def __len__(self) -> int:
        return len(self.predictions)

    @property
    def classifies(self) -> bool:
        return self.reference.ndim == 2

    @property
    def probabilities(self) -> np.ndarray:
        """The members' predictions, (members, rows, classes)."""
        if not self.classifies:
            raise DiverseError("A set of regressors has predictions, but no probabilities.")
        return self.predictions

    def decide(self, probs: np.ndarray) -> np.ndarray:
        """Return the decisions that these predictions mean, under the set's threshold or top k."""
        if not self.task.decides:
            raise DiverseError("A quantity is no decision. Audit it with a threshold or top_k.")
        return self.task.decide(probs)

    def votes(self) -> np.ndarray:
        """Count the members that decide each class, (rows, classes).

        With several labels per row, count those that give each label, (rows, labels).
        """
        votes = np.zeros((len(self.reference_decisions), max(self.task.width, 2)), np.int64)
        for decisions in self.member_decisions():
            if decisions.ndim > 1:
                votes += decisions
            else:
                votes[np.arange(len(votes)), decisions] += 1
        return votes

    @property
    def truth(self) -> np.ndarray | None:
        """The right decisions, if there are labels."""
        return None if self.labels is None else self.task.truth(self.labels)

    @cached_property
    def reference_decisions(self) -> np.ndarray:
        if self.own_decisions is not None:
            # These are stored if some model has a rule of its own. The reference's come first.
            return self.own_decisions[0].astype(np.int64)
        return self.decide(self.reference)

    @cached_property
    def dissent(self) -> Dissent:
        return Dissent(self.reference_decisions).after(self.member_decisions())

    def member_decisions(self) -> Iterable[np.ndarray]:
        """Return each member's decisions. Many metrics read them, so small ones are cached."""
        is_small = len(self) * self.reference_decisions.size <= spill.IN_MEMORY_BYTES // 4
        return self._kept_decisions if is_small else self._decide_each()

    @cached_property
    def _kept_decisions(self) -> list[np.ndarray]:
        return list(self._decide_each())

    def _decide_each(self) -> Iterator[np.ndarray]:
        return map(self.decisions_of, range(len(self)), each(self.predictions))

    def decisions_of(self, member: int, predictions: np.ndarray) -> np.ndarray:
        """Return a member's decisions: its own if they are stored, else from its `predictions`.

        The stored ones begin with the reference's, so the member's are one further on.
        """
        decisions = self.own_decisions
        return (
            self.task.compact_decisions(predictions) if decisions is None else decisions[1 + member]
        )
