"""Importances that spend their passes where the order is in doubt.

A few members, the *scouts*, see every row of every feature. The others see a sample of the rows,
mostly those on which the scouts differ; the rest follows from how they track the scouts there.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from diverse_tf.data.splits import evenly_spaced
from diverse_tf.models.members import Advance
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
    """One feature. Its rows are in the `order` of a priority sample (Duffield, Lund and Thorup,
    2007), so that any number of the first ones stand for all.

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
        spread = scouted.std(axis=0, dtype=float)
        sizes = spread + (_FLOOR * spread.mean() or 1)
        order = np.argsort(-(priorities := sizes / draws), kind="stable")
        in_order = sizes[order], priorities[order], scouted[:, order]
        return cls(order, *in_order, np.zeros((others, 0), scouted.dtype))

    def next_rows(self, count: int) -> np.ndarray:
        return self.order[self.sampled.shape[1] :][:count]

    def estimate(self) -> tuple[np.ndarray, float]:
        """The other members' mean rises, by regression on the scouts', and their standard error."""
        seen, rows = self.sampled.shape[1], len(self.order)
        if not (np.isfinite(self.scouted).all() and np.isfinite(self.sampled).all()):
            return self.sampled.mean(axis=1) + self.scouted.mean(), 0.0  # as unbounded as they are
        threshold = self.priorities[seen] if seen < rows else 0.0
        stand_for = np.maximum(threshold / self.sizes[:seen], 1)
        usual = self.scouted.mean(axis=0, dtype=float)
        known, wanted = self.scouted[:, :seen] - usual[:seen], self.sampled - usual[:seen]
        mix = np.linalg.lstsq((known * stand_for).T, (wanted * stand_for).T, rcond=1e-3)[0].T
        left = wanted - mix @ known
        totals = usual.sum() + mix @ (self.scouted - usual).sum(axis=1) + left @ stand_for
        variance = np.mean(np.square(left) @ (stand_for * (stand_for - 1)))
        return totals / rows, math.sqrt(variance * seen / (seen - len(known))) / rows


def share_of_the_work(members: int, features: int, rows: int) -> float:
    """The most that a race takes, against measuring everything. Both begin with a plain pass."""
    return (1 + features * _SCOUTS / members + sum(_rounds(features, rows))) / (1 + features)


def raced(rises: Rises, seed: int, advance: Advance) -> tuple[np.ndarray, np.ndarray]:
    """The importances, (members, features), and each feature's standard error for one member."""
    members, features, rows = rises.shape
    scouts = evenly_spaced(members, _SCOUTS)
    others = np.delete(np.arange(members), scouts)
    draws, lanes = 1 - np.random.default_rng([seed, _STREAM]).random(rows), []
    for feature in range(features):
        lanes.append(_Lane.of(rises.of(scouts, feature), len(others), draws))
        advance(1)
    found, errors = np.empty((members, features)), np.empty(features)
    found[scouts] = np.transpose([lane.scouted.mean(axis=1, dtype=float) for lane in lanes])

    def share_a_pass(among: Sequence[int]) -> None:
        wanted = {feature: lanes[feature].next_rows(rows // len(among)) for feature in among}
        for feature, more in zip(wanted, rises.of_samples(others, wanted), strict=True):
            lanes[feature].sampled = np.hstack([lanes[feature].sampled, more])
            found[others, feature], errors[feature] = lanes[feature].estimate()

    first, further = _rounds(features, rows)
    for among in np.array_split(np.arange(features), first):
        share_a_pass(among.tolist())
    for _ in range(further):
        if doubtful := _in_doubt(found.mean(axis=0), errors):
            share_a_pass(doubtful)
    return found, errors


def _rounds(features: int, rows: int) -> tuple[int, int]:
    """The passes that all features share, and the most that go to those in doubt."""
    return math.ceil(features * _FIRST_ROWS / rows), math.ceil(features / _FEATURES_PER_ROUND)


def _in_doubt(levels: np.ndarray, errors: np.ndarray) -> list[int]:
    """Those that may be among the leaders, and may change places with another."""
    order = np.argsort(-levels, kind="stable")[: 2 * _LEADERS]
    low, high = (levels[order] + sign * _STANDARD_ERRORS * errors[order] for sign in (-1, 1))
    overlaps = (low[:, None] <= high) & (low <= high[:, None])
    may_lead = high >= low[:_LEADERS].min()
    return order[may_lead & (overlaps.sum(axis=1) > 1) & (errors[order] > 0)].tolist()
