"""The churn between two builds of a model that share no run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, softmax

from diverse_tf.analysis.differences import Z
from diverse_tf.improving.goals import Paired
from diverse_tf.tasks import Task
from diverse_tf.tasks.classification import both_classes

_DRAWS = 64
_LEAST_PROBABILITY = 1e-37


@dataclass(frozen=True, eq=False)
class Averaged:
    """The predictions of some runs, in the form in which their ensemble averages them."""

    task: Task
    terms: np.ndarray
    are_logits: bool

    @classmethod
    def of(cls, task: Task, predictions: np.ndarray, averages_logits: bool) -> Self:
        if not (averages_logits and task.shape):
            return cls(task, predictions, False)
        logs = np.log(np.maximum(predictions, _LEAST_PROBABILITY))
        return cls(task, logs[..., 1] - logs[..., 0] if task.width == 2 else logs, True)

    def predictions(self, runs: Sequence[int] | np.ndarray) -> np.ndarray:
        mean = sum(self.terms[run] for run in runs) / np.float32(len(runs))
        if not self.are_logits:
            return np.asarray(mean)
        # NumPy sums a short last axis slowly, so two classes go by their log-odds.
        return both_classes(expit(mean)) if self.task.width == 2 else softmax(mean, axis=-1)

    def differing(self, size: int, is_in_halves: bool, rng: np.random.Generator) -> np.ndarray:
        """For many pairs of ensembles, the rows that they decide otherwise, (pairs, rows).
        If the runs come `is_in_halves`, one ensemble is from each half."""
        count, found = len(self.terms), []
        for _ in range(_DRAWS):
            order = np.arange(count) if is_in_halves else rng.permutation(count)
            halves = (rng.choice(own, size, replace=False) for own in np.array_split(order, 2))
            found.append(np.not_equal(*(self.task.decide(self.predictions(own)) for own in halves)))
        return np.array(found)


class Churn(NamedTuple):
    """Each row's share of the pairs that differ on it, and the standard error of the mean of those
    that is owed to the draw of the runs."""

    by_row: np.ndarray
    error: float

    @classmethod
    def among(cls, differing: np.ndarray, disjoint: int) -> "Churn":
        """The mean of all pairs errs by no more than that of so many `disjoint` ones."""
        return cls(differing.mean(axis=0), differing.mean(axis=1).std(ddof=1) / math.sqrt(disjoint))

    @classmethod
    def of_one_pair(cls, differing: np.ndarray, plain: np.ndarray) -> "Churn":
        """It has no spread of its own, so it takes that of the `plain` pairs, in proportion."""
        each = plain.mean(axis=1)
        spread = each.std(ddof=1) / each.mean() if each.any() else 0.0
        return cls(differing.mean(axis=0), spread * differing.mean())

    def to(self, after: "Churn", shares_its_luck: bool = False) -> Paired:
        errors = self.error, after.error
        error = float(np.ptp(errors)) if shares_its_luck else math.hypot(*errors)
        change = Churn(after.by_row - self.by_row, error)
        shares = np.clip([*self._interval(), *after._interval()], 0, 1)
        return Paired(*map(float, (*shares, *change._interval(), change._whole_error)))

    @property
    def _whole_error(self) -> float:
        """With that of the rows. Where none differed, half a row more is counted."""
        rows = len(self.by_row)
        return math.sqrt(self.error**2 + (self.by_row.var() + 0.25 / rows) / rows)

    def _interval(self) -> tuple[float, float, float]:
        mean, half = self.by_row.mean(), Z * self._whole_error
        return mean, mean - half, mean + half
