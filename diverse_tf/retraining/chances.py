"""Estimate from a few retrained models how likely the next is to change each decision.

A *run* is one retrained model, and the *reference* is the user's model. A *margin* is how firmly a
model keeps the reference's decision on a row: below 0, it decides otherwise.
"""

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
from diverse_tf.tasks import Regression
from diverse_tf.tasks.task import differing

BANDS = (0.0, 0.05, 0.2, 0.5, 0.7, 1.0)

_NEAR_SHARE = 0.2
_POOLED_RUNS = 6  # how many runs' worth the pooled variance counts in a row's own
_LOG_SCALES = (-12.0, 6.0)
_BAND_RUNS = 32
_HIGHEST_FLOOR = 0.01


@dataclass(frozen=True)
class Calibration:
    """Turns a few runs into each row's probability of changing.

    A run's margin on a row is taken to be normal, around the mean of the runs. Where that fits
    badly, as for trees, the share of the runs that did change the row counts for more.

    Attributes:
        variance: between the runs, pooled over the rows that are nearest to changing.
        scale: on each row's deviation, such that the probabilities add up to the runs' churn.
        counts_the_model: as one more run, which it is if it looks like them.
        cuts: if models decide at thresholds of their own: the model's and each run's, in log-odds.
        floor: what a probability of 0 counts as, since its log-odds would swamp all the others.
        frequency_weight: the weight of that share of the runs, against the normal probability.
    """

    variance: float = 0.0
    scale: float = 1.0
    counts_the_model: bool = True
    cuts: list[float] | None = None
    floor: float = 0.0
    frequency_weight: float = 0.0

    @classmethod
    def of(cls, runs: RashomonSet, counts_the_model: bool = True) -> "Calibration":
        """Fit the calibration to a forecast's runs, without reading any label."""
        calibration = cls(counts_the_model=counts_the_model, floor=_floor(runs))
        calibration = replace(calibration, cuts=calibration._cuts(runs))
        calibration = calibration._with_spread(runs)
        return replace(calibration, frequency_weight=calibration._best_frequency_weight(runs))

    def probabilities(self, runs: RashomonSet) -> np.ndarray:
        """Return the probability that one more retraining changes each row's decision."""
        normal = self._chances(*self._sums(runs).moments(), len(runs))
        return self._blended(normal, changes_of(runs).mean(axis=0))

    def bands(self, runs: RashomonSet) -> list[dict[str, float]]:
        """Test the probabilities, by comparing each run with a forecast from the other runs.

        Each of the `BANDS` of probability that has any rows gets its `share` of the rows, their
        mean `forecast`, and the share of them that the runs really `changed`.
        """
        # For each band: its rows, their expected changes, and their observed changes.
        totals = np.zeros((3, len(BANDS) - 1))
        for changed, normal, frequency in self._leave_one_out(runs):
            chances = self._blended(normal, frequency)
            codes = np.digitize(chances, BANDS[1:-1])
            totals += [
                np.bincount(codes, weights, len(BANDS) - 1) for weights in (None, chances, changed)
            ]
        shares = totals[0] / max(totals[0].sum(), 1)
        return [
            {
                "from": low,
                "to": high,
                "share": share,
                "forecast": expected / rows,
                "changed": observed / rows,
            }
            for (low, high), share, (rows, expected, observed) in zip(
                pairwise(BANDS), shares, totals.T, strict=True
            )
            if rows
        ]

    def _with_spread(self, runs: RashomonSet) -> "Calibration":
        """Return a copy with the `variance` and the `scale` of these runs.

        The variance is pooled over the rows with the smallest margins. The scale is then solved
        for, so that the mean probability of a change equals the churn that the runs show.
        """
        mean, variance = self._sums(runs).moments()
        nearest = np.argsort(mean, axis=None)[: math.ceil(_NEAR_SHARE * mean.size)]
        unscaled = replace(self, variance=float(max(variance.flat[nearest].mean(), 1e-30)))
        churn = changes_of(runs).mean()

        def excess(log_scale: float) -> float:
            scaled = replace(unscaled, scale=math.exp(log_scale))
            return scaled._chances(mean, variance, len(runs)).mean() - churn

        low, high = _LOG_SCALES
        if excess(low) * excess(high) < 0:
            return replace(unscaled, scale=math.exp(scipy.optimize.brentq(excess, low, high)))
        return unscaled  # no run changes a decision, or they change most

    def _best_frequency_weight(self, runs: RashomonSet) -> float:
        """Return the `frequency_weight` that best forecasts each run from the others.

        It is the least-squares slope of what the normal probability misses, on the step from that
        probability to the frequency. It is clipped so that the blend lies between the two.
        """
        covariance = variance = 0.0
        for changed, normal, frequency in self._leave_one_out(runs):
            covariance += np.dot(changed - normal, frequency - normal)
            variance += np.square(frequency - normal).sum()
        return float(np.clip(covariance / variance, 0, 1)) if variance else 0.0

    def _leave_one_out(self, runs: RashomonSet) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield, for each run, the rows that it changes and two forecasts of that from the others.

        The forecasts are the normal probability, and the share of the other runs that change the
        row. Only the first `_BAND_RUNS` runs take a turn, and none if there are fewer than three.
        """
        others = len(runs) - 1
        if others < 2:
            return
        sums = self._sums(runs)
        changes = changes_of(runs)
        counts = changes.sum(axis=0)
        # The first margins are the model's, and not a run's.
        all_margins = islice(self._margins(runs), 1, 1 + _BAND_RUNS)
        for margins, changed in zip(all_margins, changes, strict=False):
            normal = self._chances(*sums.adding(margins, -1).moments(), others)
            yield changed, normal, (counts - changed) / others

    def _blended(self, normal: np.ndarray, frequency: np.ndarray) -> np.ndarray:
        return normal + self.frequency_weight * (frequency - normal)

    def _predictions(self, runs: RashomonSet) -> Iterator[np.ndarray]:
        """Yield the model's predictions and then each run's, kept off 0 and 1 by the `floor`."""
        for predictions in chain([runs.reference], each(runs.predictions)):
            yield np.clip(predictions, self.floor, 1 - self.floor) if self.floor else predictions

    def _cuts(self, runs: RashomonSet) -> list[float] | None:
        """Return the score above which each model makes as many positive decisions as it does.

        This recovers the thresholds of binary models that decide by rules of their own, with the
        user's model first. It is None for other models.
        """
        if runs.own_decisions is None or not runs.task.is_binary:
            return None
        by_model = zip(self._predictions(runs), runs.own_decisions, strict=True)
        return [
            float(np.quantile(runs.task.ranking_scores(predictions), 1 - decisions.mean()))
            for predictions, decisions in by_model
        ]

    def _margins(self, runs: RashomonSet) -> Iterator[np.ndarray]:
        """Yield the model's margins, and then each run's."""
        task = runs.task
        decisions = runs.reference_decisions
        for number, predictions in enumerate(self._predictions(runs)):
            if self.cuts is None:
                yield task.margins(predictions, decisions)
            else:
                above_cut = task.ranking_scores(predictions) - self.cuts[number]
                # The factor is 1 where the model decides 1, and -1 where it decides 0.
                yield (above_cut * (2 * decisions - 1))[:, None]

    def _sums(self, runs: RashomonSet) -> "_Sums":
        """Sum up the runs' margins, from which each row's mean and variance follow."""
        margins = self._margins(runs)
        reference = next(margins)
        # The sums are of differences from the model, so it adds only to the count, if it counts.
        sums = _Sums(
            reference,
            np.zeros(reference.shape),
            np.zeros(reference.shape),
            int(self.counts_the_model),
        )
        return reduce(_Sums.adding, margins, sums)

    def _chances(self, mean: np.ndarray, variance: np.ndarray, runs: int) -> np.ndarray:
        """Return each row's probability that a normal margin falls below 0, for any of its labels.

        `mean` and `variance` are those of the margins, (rows, labels), as measured on `runs` runs.
        The variance is first shrunk toward the pooled one.
        """
        blended = (_POOLED_RUNS * self.variance + runs * variance) / (_POOLED_RUNS + runs)
        of_each_label = ndtr(-mean / (self.scale * np.sqrt(blended)))
        # This is 1 - prod(1 - p) over the labels, in a form that keeps a tiny p exact.
        with np.errstate(divide="ignore"):
            return np.abs(np.expm1(np.log1p(-of_each_label).sum(axis=1)))


class _Sums(NamedTuple):
    """These sums run over the margins of `models` models, each less the `reference`'s."""

    reference: np.ndarray
    total: np.ndarray
    square: np.ndarray
    models: int

    def adding(self, margins: np.ndarray, sign: int = 1) -> "_Sums":
        """Return the sums with one more model's `margins`, or without them if `sign` is -1."""
        shift = margins - self.reference
        sums = self.total + sign * shift, self.square + sign * shift**2
        return _Sums(self.reference, *sums, self.models + sign)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the sample variance of the margins."""
        spread = np.maximum(self.square - self.total**2 / self.models, 0)
        return self.reference + self.total / self.models, spread / (self.models - 1)


def _floor(runs: RashomonSet) -> float:
    """Return how far to keep probabilities from 0 and 1, so that their log-odds stay moderate.

    It is half the model's least probability above 0, up to a cap, and never reaches a decision
    threshold. A regression has no probabilities, and gets 0.
    """
    if isinstance(runs.task, Regression):
        return 0.0
    least = runs.reference[runs.reference > 0].min(initial=_HIGHEST_FLOOR)
    threshold = np.asarray(0.5 if runs.task.threshold is None else runs.task.threshold)
    return float(min(least, threshold.min(), 1 - threshold.max())) / 2


def changes_of(runs: RashomonSet) -> np.ndarray:
    """Return whether each run changes each decision, as (runs, rows).

    For a task without decisions, return by how much it changes the prediction.
    """
    if not runs.task.decides:
        return np.abs(runs.predictions - runs.reference)
    return np.array(
        [differing(decisions, runs.reference_decisions) for decisions in runs.member_decisions()]
    )
