"""Estimate the churn between two builds of a model that share no run.

A *run* is one retraining, and a *build* is a model that is made from some runs, such as their
ensemble. *Churn* is the share of decisions in which two builds differ.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, softmax

from diverse_tf.analysis.clusters import design_effect
from diverse_tf.analysis.differences import Z
from diverse_tf.improving.goals import Paired
from diverse_tf.tasks import Task
from diverse_tf.tasks.classification import both_classes

_DRAWS = 64
_LEAST_PROBABILITY = 1e-37


@dataclass(frozen=True, eq=False)
class Averaged:
    """This holds some runs' predictions, in the form in which their ensemble averages them."""

    task: Task
    terms: np.ndarray
    are_logits: bool

    @classmethod
    def of(cls, task: Task, predictions: np.ndarray, averages_logits: bool) -> Self:
        """Wrap the runs' predictions, as logits if the ensemble averages logits."""
        if not (averages_logits and task.shape):
            return cls(task, predictions, False)
        logs = np.log(np.maximum(predictions, _LEAST_PROBABILITY))
        return cls(task, logs[..., 1] - logs[..., 0] if task.width == 2 else logs, True)

    def predictions(self, runs: Sequence[int] | np.ndarray) -> np.ndarray:
        """Return the predictions of the ensemble of `runs`."""
        mean = sum(self.terms[run] for run in runs) / np.float32(len(runs))
        if not self.are_logits:
            return np.asarray(mean)
        # NumPy sums a short last axis slowly, so two classes go by their log-odds.
        return both_classes(expit(mean)) if self.task.width == 2 else softmax(mean, axis=-1)

    def differing(self, size: int, is_in_halves: bool, rng: np.random.Generator) -> np.ndarray:
        """Draw pairs of ensembles, and return where each pair disagrees, shaped (pairs, rows).

        Each has `size` runs, and the two share none. With `is_in_halves`, one comes from the first
        half of the runs and one from the second. Otherwise the halves are drawn anew for each pair.
        """
        count = len(self.terms)
        disagreements = []
        for _ in range(_DRAWS):
            order = np.arange(count) if is_in_halves else rng.permutation(count)
            ensembles = (rng.choice(half, size, replace=False) for half in np.array_split(order, 2))
            disagreements.append(
                np.not_equal(*(self.task.decide(self.predictions(runs)) for runs in ensembles))
            )
        return np.array(disagreements)


class Rebuilt(NamedTuple):
    """Holds the churn of plain retraining and of a candidate: `paired`, and for each row."""

    paired: Paired
    before: np.ndarray
    after: np.ndarray


class Churn(NamedTuple):
    """Churn is the share of pairs of builds that disagree, for each row.

    `error` is the part of its mean's standard error that is due to the draw of the runs.
    """

    by_row: np.ndarray
    error: float

    @classmethod
    def among(cls, differing: np.ndarray, disjoint: int) -> "Churn":
        """Return the churn over many pairs, from where each disagrees, (pairs, rows).

        The pairs share runs. Their mean errs by no more than that of `disjoint` independent pairs,
        which is how many the runs could make without sharing any.
        """
        return cls(differing.mean(axis=0), differing.mean(axis=1).std(ddof=1) / math.sqrt(disjoint))

    @classmethod
    def of_one_pair(cls, differing: np.ndarray, plain: np.ndarray) -> "Churn":
        """Return the churn of a single pair.

        One pair has no spread, so it takes that of the `plain` retrainings' pairs, in proportion.
        """
        churn_by_pair = plain.mean(axis=1)
        spread = churn_by_pair.std(ddof=1) / churn_by_pair.mean() if churn_by_pair.any() else 0.0
        return cls(differing.mean(axis=0), spread * differing.mean())

    def to(
        self, after: "Churn", clusters: np.ndarray | None = None, shares_its_luck: bool = False
    ) -> Rebuilt:
        """Return this churn, `after` and the change between them, each with its 95% interval.

        `clusters` are those of the rows. With `shares_its_luck`, both come from the same two sets
        of training rows, so their errors partly cancel, and only their difference counts.
        """
        errors = self.error, after.error
        error = float(np.ptp(errors)) if shares_its_luck else math.hypot(*errors)
        return self.beside(after, error, clusters)

    def beside(self, after: "Churn", error: float, clusters: np.ndarray | None) -> Rebuilt:
        """Return what `to` does, given the part of the change's `error` that is due to the runs."""
        change = Churn(after.by_row - self.by_row, error)
        shares = np.clip([*self._interval(clusters), *after._interval(clusters)], 0, 1)
        of_the_change = *change._interval(clusters), change._whole_error(clusters)
        return Rebuilt(Paired(*map(float, (*shares, *of_the_change))), self.by_row, after.by_row)

    def _whole_error(self, clusters: np.ndarray | None) -> float:
        """Return the standard error from both runs and rows.

        Half a row is added, in case none differed.
        """
        rows = len(self.by_row)
        variance = (self.by_row.var() + 0.25 / rows) * design_effect(self.by_row, clusters)
        return math.sqrt(self.error**2 + variance / rows)

    def _interval(self, clusters: np.ndarray | None) -> tuple[float, float, float]:
        mean = self.by_row.mean()
        half_width = Z * self._whole_error(clusters)
        return mean, mean - half_width, mean + half_width


def paired_churn(before: np.ndarray, after: np.ndarray, clusters: np.ndarray | None) -> Rebuilt:
    """Compare two models by where their refits differ from them, each as (refits, rows).

    The refits at one position had the same training rows, so their luck cancels.
    """
    count = len(before)
    error = Churn.among(1.0 * after - before, count).error
    return Churn.among(before, count).beside(Churn.among(after, count), error, clusters)
