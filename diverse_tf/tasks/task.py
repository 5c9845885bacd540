"""What every kind of task offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from diverse_tf.errors import check_choice

Measure = Callable[[np.ndarray, np.ndarray], float]  # of (targets, predictions)


class Task(ABC):
    """A frozen value. `metrics` names the figures of multiplicity that apply to it."""

    kind: ClassVar[str]
    metrics: ClassVar[tuple[str, ...]]

    @property
    @abstractmethod
    def losses(self) -> Mapping[str, Measure]:
        """Lower is better. The first is the task's own."""

    @property
    @abstractmethod
    def scores(self) -> Mapping[str, Measure]:
        """Higher is better. The first is the default."""

    @abstractmethod
    def targets(self, y: Any, name: str) -> np.ndarray:
        """A user's `y`, checked, as the measures take it."""

    @abstractmethod
    def deciding_at(self, threshold: Any) -> Self:
        """The same task under a user's threshold, or under its own rule for None."""

    def loss(self, choice: Any = None) -> Measure:
        return _chosen(f"{self.kind} loss", choice, self.losses)

    def score(self, choice: Any = None) -> Measure:
        return _chosen(f"{self.kind} score", choice, self.scores)


def _chosen(name: str, choice: Any, known: Mapping[str, Measure]) -> Measure:
    if callable(choice):
        return choice
    return known[check_choice(name, choice or next(iter(known)), known)]
