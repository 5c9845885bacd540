"""Estimate importances, spending the passes where the order is in doubt.

A few members, the *scouts*, see every row of every feature. The others see a sample of the rows,
mostly those on which the scouts differ; the rest follows from how they track the scouts there.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from diverse_tf.data.splits import evenly_spaced
from diverse_tf.models.rows import Advance
from diverse_tf.ranking.rises import Rises

_SCOUTS = 10  # enough to span the members of a search at its usual d = 8
_FIRST_ROWS = 96
_FEATURES_PER_ROUND = 50
_LEADERS = 10
_STANDARD_ERRORS = 2
_FLOOR = 0.1  # of the mean weight, so that any row may be drawn
_STREAM = 13


@dataclass
class _Lane:
    """Hold the loss increases measured for one feature.

    Its rows are in the `order` of a priority sample (Duffield, Lund and Thorup, 2007), so that any
    number of the first ones stand for all.

    Attributes:
        scouted: (scouts, rows).
        sampled: (other members, the first rows).
    """

    order: np.ndarray
    sizes: np.ndarray
    priorities: np.ndarray
    scouted: np.ndarray
    sampled: np.ndarray

    @classmethod
    def of(cls, scouted: np.ndarray, others: int, draws: np.ndarray) -> "_Lane":
        """Return the lane of the scouts' rises, in which the `others` members have seen no row.

        `draws` has a uniform number in (0, 1] for each row. A row's size is how much the scouts
        differ on it, and the larger that is, the earlier the row tends to come.
        """
        spread = scouted.std(axis=0, dtype=float)
        sizes = spread + (_FLOOR * spread.mean() or 1)
        priorities = sizes / draws
        order = np.argsort(-priorities, kind="stable")
        in_order = sizes[order], priorities[order], scouted[:, order]
        return cls(order, *in_order, np.zeros((others, 0), scouted.dtype))

    def next_rows(self, count: int) -> np.ndarray:
        """Return the next `count` rows that the other members have not seen."""
        return self.order[self.sampled.shape[1] :][:count]

    def estimate(self) -> tuple[np.ndarray, float]:
        """Estimate each other member's mean rise over all rows, and a standard error for any one.

        On the rows seen so far, a member's departures from the scouts' mean are regressed on the
        scouts' own. That predicts its rises on all rows, and the weighted residuals correct the
        prediction.
        """
        seen = self.sampled.shape[1]
        rows = len(self.order)
        if not (np.isfinite(self.scouted).all() and np.isfinite(self.sampled).all()):
            return self.sampled.mean(axis=1) + self.scouted.mean(), 0.0  # as unbounded as they are
        # In a priority sample, the first priority that was left out sets how many rows each seen
        # row stands for.
        threshold = self.priorities[seen] if seen < rows else 0.0
        weights = np.maximum(threshold / self.sizes[:seen], 1)
        scout_mean = self.scouted.mean(axis=0, dtype=float)
        predictors = self.scouted[:, :seen] - scout_mean[:seen]
        responses = self.sampled - scout_mean[:seen]
        coefficients = np.linalg.lstsq(
            (predictors * weights).T, (responses * weights).T, rcond=1e-3
        )[0].T
        residuals = responses - coefficients @ predictors
        totals = (
            scout_mean.sum()
            + coefficients @ (self.scouted - scout_mean).sum(axis=1)
            + residuals @ weights
        )
        variance = np.mean(np.square(residuals) @ (weights * (weights - 1)))
        return totals / rows, math.sqrt(variance * seen / (seen - len(predictors))) / rows


def share_of_the_work(members: int, features: int, rows: int) -> float:
    """Return the most work that `raced` takes, as a share of measuring everything.

    The unit is a pass of all members over the rows. Both ways begin with one over the unshuffled
    rows. Measuring everything then takes one for each feature; a race takes the scouts' part of
    those, and its rounds of sampling.
    """
    return (1 + features * _SCOUTS / members + sum(_rounds(features, rows))) / (1 + features)


def raced(rises: Rises, seed: int, advance: Advance) -> tuple[np.ndarray, np.ndarray]:
    """Estimate the importances, (members, features), and each feature's standard error.

    The scouts are measured in full. The other members then see a first sample for every feature,
    and further rows only for features whose rank is in doubt. The error is that of one member's
    importance. `advance` moves the progress bar by a feature.
    """
    members, features, rows = rises.shape
    scouts = evenly_spaced(members, _SCOUTS)
    others = np.delete(np.arange(members), scouts)
    draws = 1 - np.random.default_rng([seed, _STREAM]).random(rows)
    lanes = []
    for feature in range(features):
        lanes.append(_Lane.of(rises.of(scouts, feature), len(others), draws))
        advance(1)
    importances = np.empty((members, features))
    errors = np.empty(features)
    importances[scouts] = np.transpose([lane.scouted.mean(axis=1, dtype=float) for lane in lanes])

    def share_a_pass(batch: Sequence[int]) -> None:
        # The features in `batch` split one pass's worth of rows, and their estimates are renewed.
        next_rows = {feature: lanes[feature].next_rows(rows // len(batch)) for feature in batch}
        for feature, new_rises in zip(next_rows, rises.of_samples(others, next_rows), strict=True):
            lanes[feature].sampled = np.hstack([lanes[feature].sampled, new_rises])
            importances[others, feature], errors[feature] = lanes[feature].estimate()

    first_passes, further_passes = _rounds(features, rows)
    for batch in np.array_split(np.arange(features), first_passes):
        share_a_pass(batch.tolist())
    for _ in range(further_passes):
        if doubtful := _in_doubt(importances.mean(axis=0), errors):
            share_a_pass(doubtful)
    return importances, errors


def _rounds(features: int, rows: int) -> tuple[int, int]:
    """Return how many passes all features share, and the most that go to those in doubt."""
    return math.ceil(features * _FIRST_ROWS / rows), math.ceil(features / _FEATURES_PER_ROUND)


def _in_doubt(importances: np.ndarray, errors: np.ndarray) -> list[int]:
    """Return the features that may be among the leaders, and may change places with another."""
    order = np.argsort(-importances, kind="stable")[: 2 * _LEADERS]
    low, high = (importances[order] + sign * _STANDARD_ERRORS * errors[order] for sign in (-1, 1))
    overlaps = (low[:, None] <= high) & (low <= high[:, None])
    may_lead = high >= low[:_LEADERS].min()
    return order[may_lead & (overlaps.sum(axis=1) > 1) & (errors[order] > 0)].tolist()
