"""From a few retrained models: how likely the next one is to change each decision."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain, islice, pairwise
from typing import NamedTuple

import numpy as np
import scipy
from scipy.special import ndtr

from diverse_tf.data.files.spill import each
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.tasks.task import differing

BANDS = (0.0, 0.05, 0.2, 0.5, 0.7, 1.0)

_NEAR_SHARE = 0.2
_POOLED_RUNS = 6  # how many runs' worth the pooled variance counts in a row's own
_LOG_SCALES = (-12.0, 6.0)
_BAND_RUNS = 32


@dataclass(frozen=True)
class Calibration:
    """A run's margin on a row is taken to be normal, around the mean of the runs.

    Attributes:
        variance: between the runs, pooled over the rows that are nearest to changing.
        scale: on each row's deviation, such that the probabilities add up to the runs' churn.
        counts_the_model: as one more run, which it is if it looks like them.
        cuts: if models decide at thresholds of their own: the model's and each run's, in log-odds.
    """

    variance: float = 0.0
    scale: float = 1.0
    counts_the_model: bool = True
    cuts: list[float] | None = None

    @classmethod
    def of(cls, found: RashomonSet, counts_the_model: bool = True) -> "Calibration":
        """It reads no label."""
        raw = cls(counts_the_model=counts_the_model, cuts=_cuts(found))
        mean, variance = raw._sums(found).moments()
        nearest = np.argsort(mean, axis=None)[: math.ceil(_NEAR_SHARE * mean.size)]
        raw = replace(raw, variance=float(max(variance.flat[nearest].mean(), 1e-30)))
        churn = changes_of(found).mean()

        def excess(log_scale: float) -> float:
            scaled = replace(raw, scale=math.exp(log_scale))
            return scaled._chances(mean, variance, len(found)).mean() - churn

        low, high = _LOG_SCALES
        if excess(low) * excess(high) < 0:
            return replace(raw, scale=math.exp(scipy.optimize.brentq(excess, low, high)))
        return raw  # no run changes a decision, or they change most

    def probabilities(self, found: RashomonSet) -> np.ndarray:
        return self._chances(*self._sums(found).moments(), len(found))

    def bands(self, found: RashomonSet) -> list[dict[str, float]]:
        """How well the chances hold: each run's changes, against a forecast from the others."""
        whole, totals = self._sums(found), np.zeros((3, len(BANDS) - 1))
        runs = zip(islice(self._margins(found), 1, 1 + _BAND_RUNS), changes_of(found), strict=False)
        for margins, changed in runs if len(found) > 2 else ():
            chances = self._chances(*whole.adding(margins, -1).moments(), len(found) - 1)
            codes = np.digitize(chances, BANDS[1:-1])
            totals += [np.bincount(codes, own, len(BANDS) - 1) for own in (None, chances, changed)]
        share, pairs = totals[0] / max(totals[0].sum(), 1), pairwise(BANDS)
        return [
            {"from": low, "to": high, "share": own, "forecast": said / rows, "changed": seen / rows}
            for (low, high), own, (rows, said, seen) in zip(pairs, share, totals.T, strict=True)
            if rows
        ]

    def _margins(self, found: RashomonSet) -> Iterator[np.ndarray]:
        """The model's, and then each run's."""
        task, decisions = found.task, found.reference_decisions
        for number, own in enumerate(chain([found.reference], each(found.predictions))):
            if self.cuts is None:
                yield task.margins(own, decisions)
            else:
                yield ((task.ranking_scores(own) - self.cuts[number]) * (2 * decisions - 1))[
                    :, None
                ]

    def _sums(self, found: RashomonSet) -> "_Sums":
        own = next(margins := self._margins(found))
        sums = _Sums(own, np.zeros(own.shape), np.zeros(own.shape), int(self.counts_the_model))
        return reduce(_Sums.adding, margins, sums)

    def _chances(self, mean: np.ndarray, variance: np.ndarray, runs: int) -> np.ndarray:
        blended = (_POOLED_RUNS * self.variance + runs * variance) / (_POOLED_RUNS + runs)
        of_each_label = ndtr(-mean / (self.scale * np.sqrt(blended)))
        with np.errstate(divide="ignore"):
            return np.abs(np.expm1(np.log1p(-of_each_label).sum(axis=1)))


class _Sums(NamedTuple):
    """Of so many `models`' margins, less the reference's `own`."""

    own: np.ndarray
    total: np.ndarray
    square: np.ndarray
    models: int

    def adding(self, margins: np.ndarray, sign: int = 1) -> "_Sums":
        shift = margins - self.own
        sums = self.total + sign * shift, self.square + sign * shift**2
        return _Sums(self.own, *sums, self.models + sign)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        spread = np.maximum(self.square - self.total**2 / self.models, 0)
        return self.own + self.total / self.models, spread / (self.models - 1)


def _cuts(found: RashomonSet) -> list[float] | None:
    if found.own_decisions is None or not found.task.is_binary:
        return None
    every = chain([found.reference], each(found.predictions))
    return [
        float(np.quantile(found.task.ranking_scores(own), 1 - decisions.mean()))
        for own, decisions in zip(every, found.own_decisions, strict=True)
    ]


def changes_of(found: RashomonSet) -> np.ndarray:
    """(runs, rows): whether a run changes the decision, or by how much it changes the quantity."""
    if not found.task.decides:
        return np.abs(found.predictions - found.reference)
    return np.array([differing(own, found.reference_decisions) for own in found.member_decisions()])
